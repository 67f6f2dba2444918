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
    let mut etcd = Etcd::start();
    let configuration = storage_configuration(&[etcd_cluster("main", &etcd)], "");
    let servers = ["--watch-cache=true", "--watch-cache=false"]
        .map(|flag| Setup::default().config(&configuration).test_kinds().arg(flag).start());
    let widgets = servers[0].objects(WIDGETS);
    let mut client = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    for _ in 0..20 {
        client.put("elsewhere", "", None).await.unwrap();
    }
    let kept = widgets.add("kept", json!({"size": 1})).await;
    let snapshot = EtcdSnapshot::take(&etcd).await;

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
    snapshot.restore(&mut etcd);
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
        assert_eq!((names(&cached.items), &cached.items[0]["spec"]), (vec!["kept"], &kept["spec"]));
        assert!(number_of(&cached.items[0]) > number_of(&lost));
        let others = widgets.namespace(&format!("n{index}"));
        let mut watch = others.watch(&others.list().await.unwrap().resource_version).await.unwrap();
        others.add("new", json!({})).await;
        watch.expect(Added, "new").await;
    }
}
