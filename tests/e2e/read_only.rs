//! `--read-only` writes nothing at all.

use std::path::Path;

use api::admin_client::AdminClient;

use crate::support::*;

fn on_file(path: &Path) -> Setup {
    let cluster = format!("{{name: main, embedded: {{path: {path:?}}}}}");
    Setup::default().config(&storage_configuration(&[cluster], "")).test_kinds()
}

/// Each request is invalid too, and that is never what is said.
async fn every_write_is_refused(server: &Server) {
    let (widgets, mut admin) = (server.objects(WIDGETS), AdminClient::new(server.channel()));
    for outcome in [
        widgets.create(&json!([])).await.map(drop),
        widgets.patch("", json!({})).await.map(drop),
        widgets.update_stream("", |_| (), async |current| current).await.map(drop),
        widgets.delete("").await.map(drop),
        widgets.namespace("").delete_all().await.map(drop),
        admin.compact(api::CompactRequest::default()).await.map(drop),
        admin.rewrite(api::RewriteRequest::default()).await.map(drop),
    ] {
        outcome.refused("MethodNotAllowed").mentions("--read-only");
    }
}

#[tokio::test]
async fn a_file_is_read_and_never_changed_even_after_a_crash() {
    for signal in ["TERM", "KILL"] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("main.redb");
        let writer = on_file(&path).start();
        writer.objects(WIDGETS).add("lasting", json!({})).await;
        assert!(on_file(&path).arg("--read-only").fail_to_start().stderr.contains("in use"));
        let ttl = Some(prost_types::Duration { seconds: 1, nanos: 0 });
        let briefly = |it: &mut api::CreateRequest| it.options = Some(api::WriteOptions { ttl, ..Default::default() });
        writer.objects(WIDGETS).create_with(&WIDGETS.object("brief", json!({})), briefly).await.unwrap();
        writer.stop(signal);
        let before = std::fs::read(&path).unwrap();

        let reader = on_file(&path).arg("--read-only").start();
        every_write_is_refused(&reader).await;
        let is_hidden =
            async || (names(&reader.objects(WIDGETS).list().await.unwrap().items) == ["lasting"]).then_some(());
        eventually("the expired object is hidden", is_hidden).await;
        assert!(on_file(&path).fail_to_start().stderr.contains("in use"));
        reader.stop("TERM").success();
        assert!(std::fs::read(&path).unwrap() == before, "after {signal}");
    }
}

#[tokio::test]
async fn a_missing_file_is_not_created() {
    let server = Setup::default().test_kinds().arg("--read-only").start();
    assert!(server.objects(WIDGETS).list().await.unwrap().items.is_empty());
    assert!(!server.setup().data_dir().exists());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_gets_no_revision_and_no_lease() {
    let etcd = Etcd::start();
    let mut direct = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    let setup = |etcd: &Etcd| {
        let cluster = format!("{{name: main, etcd: {{compactionInterval: 1s, servers: {:?}}}}}", etcd.urls());
        let rules = "overrides: [{resource: widgets.example.com, ttl: 1h}]";
        Setup::default().config(&storage_configuration(&[cluster], rules)).test_kinds()
    };
    let value = WIDGETS.object("a", json!({})).to_string();
    let put = direct.put("/registry/example.com/widgets/default/a", value, None).await.unwrap();
    let reader = setup(&etcd).arg("--read-only").start();
    every_write_is_refused(&reader).await;
    reader.objects(WIDGETS).create(&WIDGETS.object("b", json!({}))).await.refused("MethodNotAllowed");
    reader.objects(WIDGETS).watch("").await.unwrap().expect(api::EventType::Added, "a").await;

    // By the time that a later server has compacted another etcd, this one would have too.
    let other = Etcd::start();
    let writer = setup(&other).start();
    writer.objects(WIDGETS).add("w", json!({})).await;
    let has_compacted =
        async || writer.objects(WIDGETS).stats().await.unwrap().compacted_resource_version.parse::<u64>().ok();
    eventually("a server that may write has compacted", has_compacted).await;
    let latest = direct.get("any", None).await.unwrap();
    assert_eq!(latest.header().unwrap().revision(), put.header().unwrap().revision());
    assert!(direct.leases().await.unwrap().leases().is_empty());
}
