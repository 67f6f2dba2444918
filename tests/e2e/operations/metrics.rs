//! What `/metrics` says of calls.

use std::process::Command;

use super::*;
use crate::support::proxy::Proxy;

const OF_WIDGETS: &str = r#"resource="widgets.example.com",cluster="main""#;

async fn await_requests(server: &Server, verb: &str, code: &str, count: u32) {
    let line = format!(r#"stowage_requests_total{{verb="{verb}",{OF_WIDGETS},code="{code}"}} {count}"#);
    await_line(server, "/metrics", &line).await;
}

#[tokio::test]
async fn calls_are_counted_by_verb_resource_cluster_and_code() {
    let server = with_admin(Backend::Embedded.setup("")).test_kinds().start();
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({})).await;
    widgets.get("a").await.unwrap();
    widgets.get("a").await.unwrap();
    widgets.get("b").await.refused("NotFound");
    widgets.stream_list_with(|_| ()).await.unwrap();
    // Its headers say that all is well, and only its trailers do not.
    widgets.update_stream("b", |_| (), async |current| current).await.refused("NotFound");
    let propose = async |current| {
        await_line(&server, "/metrics", r#"stowage_requests_in_flight{verb="update"} 1"#).await;
        current
    };
    widgets.update_stream("a", |_| (), propose).await.unwrap();
    let watcher = widgets.watch("").await.unwrap();
    await_line(&server, "/metrics", &format!("stowage_watchers{{{OF_WIDGETS}}} 1")).await;
    drop(watcher);

    for (verb, code, count) in [
        ("create", "OK", 1),
        ("get", "OK", 2),
        ("get", "NotFound", 1),
        ("list", "OK", 1),
        ("update", "NotFound", 1),
        ("watch", "Canceled", 1),
    ] {
        await_requests(&server, verb, code, count).await;
    }
    // The placement before and after its fence is opened, the fence and the object.
    let writes = 4;
    for line in [
        &format!("stowage_watchers{{{OF_WIDGETS}}} 0"),
        &format!(r#"stowage_request_duration_seconds_count{{verb="get",{OF_WIDGETS}}} 3"#),
        r#"stowage_requests_in_flight{verb="update"} 0"#,
        &format!(r#"stowage_backend_requests_total{{cluster="main",operation="write",result="ok"}} {writes}"#),
        &format!(r#"stowage_backend_request_duration_seconds_count{{cluster="main",operation="write"}} {writes}"#),
        r#"stowage_unknown_outcomes_total{cluster="main"} 0"#,
        r#"stowage_cluster_up{cluster="main"} 1"#,
        "stowage_ready 1",
    ] {
        await_line(&server, "/metrics", line).await;
    }
    let text = http(&server, "/metrics").1;
    let value = |name| sample(&text, name);
    assert!(value("stowage_watch_cache_bytes") > Some(0.0), "{text}");
    if cfg!(target_os = "linux") {
        assert!(value("process_resident_memory_bytes") > Some(1e6) && value("process_cpu_seconds_total").is_some());
    }
}

#[tokio::test]
async fn a_caller_who_keeps_the_server_waiting_is_not_counted_as_its_failure_or_its_time() {
    let limits = "apiVersion: server.stowage.dev/v1\nkind: ServerConfiguration\nlimits: {updateStreamIdleTimeout: 1s}";
    let server = with_admin(Backend::Embedded.setup("")).config(limits).test_kinds().start();
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({})).await;
    let dawdle = async |current| {
        await_requests(&server, "update", "CallerTimeout", 1).await;
        current
    };
    widgets.update_stream("a", |_| (), dawdle).await.refused("Timeout");
    let series = format!(r#"stowage_request_duration_seconds_sum{{verb="update",{OF_WIDGETS}}}"#);
    let seconds = sample(&http(&server, "/metrics").1, &series).unwrap();
    assert!(seconds < 0.9, "{seconds}");
}

#[tokio::test]
async fn only_names_in_the_catalog_are_labels() {
    let directory = tempfile::TempDir::new().unwrap();
    let file = directory.path().join("crd.json");
    std::fs::write(&file, WIDGETS.crd().to_string()).unwrap();
    let server = with_admin(Backend::Embedded.setup("")).arg("-c").arg(&file).start();
    let widgets = server.objects(WIDGETS);
    for resource in ["invented.example.com", "invented\"}\n", ""] {
        widgets.get_with("a", |request| request.resource = resource.to_owned()).await.unwrap_err();
    }
    await_line(&server, "/metrics", r#"stowage_requests_total{verb="get",resource="",cluster="",code="NotFound"} 2"#)
        .await;
    assert!(!http(&server, "/metrics").1.contains("invented"));

    widgets.get("a").await.refused("NotFound");
    await_requests(&server, "get", "NotFound", 1).await;
    std::fs::write(&file, GADGETS.crd().to_string()).unwrap();
    server.signal("HUP");
    eventually("its series have gone", async || (!http(&server, "/metrics").1.contains("widgets")).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_write_whose_answer_is_lost_is_an_unknown_outcome() {
    let etcd = Etcd::start();
    let proxy = Proxy::to(&etcd.urls()[0]);
    let cluster = format!("{{name: main, etcd: {{servers: [{:?}]}}}}", proxy.url());
    let server = with_admin(Setup::default().config(&storage_configuration(&[cluster], ""))).test_kinds().start();
    proxy.lose_answers_after(b"in-doubt");
    let error = server.objects(WIDGETS).create(&WIDGETS.object("w", json!({"color": "in-doubt"}))).await.unwrap_err();
    assert!(api::ApiStatus::of(&error).unwrap().outcome_unknown);
    // A write of the server's own records may have been on the same connection.
    let counted = sample(&http(&server, "/metrics").1, r#"stowage_unknown_outcomes_total{cluster="main"}"#);
    assert!(counted >= Some(1.0), "{counted:?}");
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics() {
    let Some(promtool) = programs::promtool() else { return };
    let server = with_admin(Backend::Embedded.setup("")).test_kinds().start();
    let file = server.setup().data_dir().with_file_name("metrics.txt");
    for name in ["before-any-call", "after-some"] {
        std::fs::write(&file, http(&server, "/metrics").1).unwrap();
        let input = std::fs::File::open(&file).unwrap();
        let output = Command::new(&promtool).args(["check", "metrics"]).stdin(input).output().unwrap();
        assert!(output.status.success(), "{name}: {output:?}");
        server.objects(WIDGETS).add(name, json!({})).await;
        server.objects(WIDGETS).watch("").await.unwrap();
    }
}
