//! `top`, `backends`, `Stats` and `compact`.

use super::*;
use crate::placement::scene::*;
use crate::support::kube::Kube;

on_every_backend!(history_that_one_writer_made_comes_first, a_few_large_objects_count_in_the_average);

async fn history_that_one_writer_made_comes_first(backend: &Backend) {
    let server = backend.serve();
    let (widgets, gadgets) = (server.objects(WIDGETS).namespace("ops"), server.objects(GADGETS));
    for index in 0..9 {
        gadgets.add(&format!("g{index}"), json!({"filler": "x".repeat(100_000)})).await;
    }
    widgets.add("state", json!({"filler": "x".repeat(100_000)})).await;
    for turn in 0..35 {
        patch_as(&widgets, "busy-operator", "state", json!({"spec": {"turn": turn}})).await;
    }
    patch_as(&widgets, "bystander", "state", json!({"spec": {"note": 1}})).await;

    let rows = ask(&server, "top --window 0");
    let summary = |row: &Value| json!([row["resource"], row["objects"], row["revisions"], row["writer"]]);
    assert_eq!(summary(&rows[0]), json!(["widgets.example.com", 1, 36, "busy-operator"]));
    assert_eq!(summary(&rows[1]), json!(["gadgets.example.com", 9, 0, ""]));
    assert_eq!(rows[0]["historyBytes"].as_u64().unwrap() / 100_000, 36);
    assert_eq!(rows[1]["liveBytes"].as_u64().unwrap() / 100_000, 9);
    for (by, member, first) in
        [("namespace", "namespace", "ops"), ("object", "name", "state"), ("manager", "manager", "busy-operator")]
    {
        assert_eq!(
            column(&ask(&server, &format!("top --window 0 --limit 1 --by={by}")), &format!("/{member}")),
            json!([first])
        );
    }
    assert_eq!(column(&ask(&server, "top gadgets --window 0"), "/objects"), json!([9]));

    let top = tokio::task::spawn_blocking({
        let words = format!("top -n ops -o json --server {}", server.address());
        move || json_of(offline(&words))
    });
    for turn in 100.. {
        patch_as(&widgets, "busy-operator", "state", json!({"spec": {"turn": turn}})).await;
        if top.is_finished() {
            break;
        }
    }
    assert!(top.await.unwrap()[0]["writesPerSecond"].as_f64() > Some(0.0));

    assert!(run(&server, "compact --dry-run").success().contains("will forget its history of"));
    assert!(ask(&server, "top --window 0")[0]["revisions"].as_u64() > Some(36));
    assert_eq!(ask(&server, "compact --defragment")["compacted"], true);
    let rows = ask(&server, "top --window 0 --limit 2");
    assert_eq!(column(&rows, "/resource"), json!(["gadgets.example.com", "widgets.example.com"]));
    assert_eq!(column(&rows, "/historyBytes"), json!([0, 0]));
    assert!(ask(&server, "backends")[0]["sizeBytes"].as_u64() > Some(100_000));
}

async fn a_few_large_objects_count_in_the_average(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    for index in 0..200 {
        widgets
            .add(&format!("w{index:03}"), json!({"filler": "x".repeat(if index == 177 { 1_000_000 } else { 1 })}))
            .await;
    }
    let stats = widgets.stats().await.unwrap();
    assert!((5000..6000).contains(&stats.estimated_average_bytes) && stats.object_count == 200, "{stats:?}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_full_etcd_is_named_and_freed_one_member_at_a_time() {
    let backend = Backend::Etcd(Etcd::builder().members(3).flag("--quota-backend-bytes=8388608").start());
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    widgets.add("state", json!({"filler": "x".repeat(200_000)})).await;
    let mut turn = 0;
    while widgets.patch("state", json!({"spec": {"turn": turn}})).await.is_ok() {
        turn += 1;
    }
    let members = eventually("every member knows of the alarm", async || {
        let members: Value = serde_json::from_str(&run(&server, "backends -o json").stdout).unwrap();
        (column(&members, "/alarms") == json!([["NOSPACE"], ["NOSPACE"], ["NOSPACE"]])).then_some(members)
    })
    .await;
    assert_eq!(column(&members, "/quotaBytes"), json!([8_388_608, 8_388_608, 8_388_608]));
    run(&server, "backends").fails("3 of 3 backends are unhealthy");
    assert_eq!(ask(&server, "top --by object --window 0")[0]["name"], "state");

    assert!(run(&server, "compact").stderr.contains("still has its alarm"));
    let report = ask(&server, "compact --defragment");
    let sizes = column(&report["defragmented"], "/bytesAfter");
    assert!(sizes.as_array().unwrap().iter().filter(|it| it.as_u64() < Some(2_000_000)).count() == 3, "{report}");
    assert_eq!(report["alarmCleared"], true);
    eventually("the alarm has gone", async || (run(&server, "backends").code == Some(0)).then_some(())).await;
    widgets.patch("state", json!({"spec": {"turn": "again"}})).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn no_member_is_paused_while_another_is_down() {
    let mut etcd = Etcd::cluster(3);
    let server =
        Setup::default().config(&storage_configuration(&[etcd_cluster("main", &etcd)], "")).test_kinds().start();
    server.objects(WIDGETS).add("a", json!({})).await;
    etcd.kill((etcd.leader() + 1) % 3);
    let refused = run(&server, "compact --defragment");
    assert!(!refused.stdout.contains("defragmented http"), "{refused:?}");
    refused.fails("is not healthy");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn the_commands_that_read_write_nothing_beside_a_kube_apiserver() {
    let etcd = Direct::start().await;
    let Some(kube) = Kube::stock(&etcd.etcd.urls(), &[]).await else { return };
    kube.kubectl(&["create", "configmap", "state", &format!("--from-literal=filler={}", "x".repeat(100_000))]);
    for turn in 0..5 {
        let patch = json!({"data": {"turn": turn.to_string()}}).to_string();
        kube.kubectl(&["patch", "configmap", "state", "--field-manager=busy-operator", "-p", &patch]);
    }
    let (snapshot, saved) =
        (EtcdSnapshot::take(&etcd.etcd).await, kube.get("/api/v1/namespaces/default/configmaps/state"));
    kube.kubectl(&["delete", "configmap", "state"]);

    let setup = || Setup::default().arg(format!("--etcd-servers={}", etcd.url()));
    let (server, file) = (setup().arg("--read-only").start(), snapshot.path().display());
    let first = &ask(&server, "top --by object")[0];
    assert_eq!(
        json!([first["resource"], first["name"], first["writer"]]),
        json!(["configmaps", "state", "busy-operator"])
    );
    assert_eq!(column(&ask(&server, "history cm state"), "/manager")[5], "busy-operator");
    assert_eq!(ask(&server, &format!("get cm state --at {}", version_of(&saved)))["data"], saved["data"]);
    assert_eq!(column(&ask(&server, &format!("diff --snapshot {file} -n default")), "/name"), json!(["state"]));
    let directory = tempfile::TempDir::new().unwrap();
    run(&server, &format!("backup {}/all", directory.path().display())).success();
    run(&server, "rewrite --check").success();
    for writing in ["undelete cm state", "compact"] {
        run(&server, writing).fails("read-only");
    }
    assert!(etcd.names("/registry/_stowage/").await.is_empty());

    let server = setup().arg("--share-with-kube-apiserver").start();
    run(&server, &format!("undelete cm state --snapshot {file}")).success();
    let back = eventually("kube-apiserver has it", async || {
        let (code, body) = kube.request("GET", "/api/v1/namespaces/default/configmaps/state", "");
        (code == 200).then(|| serde_json::from_str(&body).unwrap())
    });
    assert_eq!(unversioned(back.await), unversioned(saved));
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_server_under_a_kube_apiserver_compacts_without_a_flag() {
    let server = Setup::default().etcd_api().start();
    let Some(kube) = Kube::stock(&[server.etcd_url()], &[]).await else { return };
    kube.kubectl(&["create", "configmap", "a"]);
    kube.kubectl(&["delete", "configmap", "a"]);
    assert_eq!(column(&ask(&server, "history cm a"), "/change"), json!(["ADDED", "DELETED"]));
    run(&server, "compact").success();
    run(&server, "history cm a").fails("has not existed in the namespace default");
    kube.kubectl(&["create", "configmap", "a"]);
}
