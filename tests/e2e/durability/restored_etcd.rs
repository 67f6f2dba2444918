//! An etcd that is restored from an older snapshot, under running servers.

use api::EventType::Added;

use super::*;

#[tokio::test]
#[ignore = "needs etcd and etcdutl"]
async fn watchers_relist_when_etcd_is_behind() {
    restore_under_servers(0).await;
}

#[tokio::test]
#[ignore = "needs etcd and etcdutl"]
async fn watchers_relist_when_etcd_has_passed_its_old_revision() {
    for round in 0..rounds("STOWAGE_TEST_RESTORES", 1) {
        restore_under_servers(10 + round).await;
    }
}

async fn restore_under_servers(later_writes: usize) {
    let directory = tempfile::tempdir().unwrap();
    let (data, snapshot) = (directory.path().join("data"), directory.path().join("snapshot"));
    let mut etcd = Etcd::builder().flag(format!("--data-dir={}", data.display())).start();
    let configuration = storage_configuration(&[etcd_cluster("main", &etcd)], "");
    let servers = ["--watch-cache=true", "--watch-cache=false"]
        .map(|flag| Setup::default().config(&configuration).test_kinds().arg(flag).start());
    let widgets = servers[0].objects(WIDGETS);
    let mut client = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    for _ in 0..20 {
        client.put("elsewhere", "", None).await.unwrap();
    }
    let kept = widgets.add("kept", json!({"size": 1})).await;
    let peer = client.member_list().await.unwrap().members()[0].peer_urls()[0].clone();
    let (mut parts, mut bytes) = (client.snapshot().await.unwrap(), Vec::new());
    while let Some(part) = parts.message().await.unwrap() {
        bytes.extend(part.blob());
    }
    std::fs::write(&snapshot, bytes).unwrap();

    widgets.patch("kept", json!({"spec": {"size": 2}})).await.unwrap();
    let lost = widgets.add("lost", json!({})).await;
    let mut watches = Vec::new();
    for server in &servers {
        let widgets = server.objects(WIDGETS);
        assert_eq!(names(&widgets.list().await.unwrap().items), ["kept", "lost"]);
        watches.push(widgets.watch(version_of(&lost)).await.unwrap());
    }

    // The servers see nothing until the cluster is back, under its old ID.
    servers.iter().for_each(|server| server.signal("STOP"));
    etcd.kill(0);
    std::fs::remove_dir_all(&data).unwrap();
    let mut restore = Command::new(programs::etcdutl());
    restore.args(["snapshot", "restore", "--name=m0"]).arg(&snapshot).arg("--data-dir").arg(&data);
    restore.args([format!("--initial-cluster=m0={peer}"), format!("--initial-advertise-peer-urls={peer}")]);
    Finished::run(&mut restore).success();
    etcd.restart(0);
    let mut client = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    for _ in 0..later_writes {
        client.put("elsewhere", "", None).await.unwrap();
    }
    servers.iter().for_each(|server| server.signal("CONT"));

    for (index, (server, mut watch)) in servers.iter().zip(watches).enumerate() {
        let widgets = server.objects(WIDGETS);
        watch.next().await.refused("Expired").mentions("restored");
        if later_writes > 0 {
            async { widgets.watch(version_of(&lost)).await?.next().await }.await.refused("Expired");
        }
        let cached = widgets.list_with(|request| request.resource_version = "0".into()).await.unwrap();
        assert_eq!(cached.items, std::slice::from_ref(&kept));
        let others = widgets.namespace(&format!("n{index}"));
        let mut watch = others.watch(&others.list().await.unwrap().resource_version).await.unwrap();
        others.add("new", json!({})).await;
        watch.expect(Added, "new").await;
    }
}
