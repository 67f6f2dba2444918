//! A restored etcd gives out its revisions a second time, and no resource version may mean two things.

use super::*;

#[tokio::test]
#[ignore = "needs etcd and etcdutl"]
async fn a_restore_is_noticed_though_no_replica_ran() {
    for (rules, cluster, later_writes) in [("", "a", 0), ("", "a", 30), (IN_B, "b", 30)] {
        restore(rules, cluster, later_writes, false).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd and etcdutl"]
async fn a_restore_under_a_running_replica_raises_the_versions_for_later_ones_too() {
    for (rules, cluster, later_writes) in [("", "a", 30), (IN_B, "b", 0)] {
        restore(rules, cluster, later_writes, true).await;
    }
}

async fn restore(rules: &str, cluster: &'static str, later_writes: usize, keeps_running: bool) {
    let mut direct = Direct::start().await;
    let scene = Scene::embedded().with(cluster, &direct.url());
    let replica = scene.serve(rules);
    replica.add(&["kept"]).await;
    let snapshot = EtcdSnapshot::take(&direct.etcd).await;
    let mut stale = replica.widgets().patch("kept", json!({"spec": {"size": 2}})).await.unwrap();
    stale["spec"]["size"] = json!(4);

    replica.signal("STOP");
    let replica = keeps_running.then_some(replica);
    snapshot.restore(&mut direct.etcd);
    let mut client = etcd_client::Client::connect(direct.etcd.urls(), None).await.unwrap();
    for _ in 0..later_writes {
        client.put("elsewhere", "", None).await.unwrap();
    }
    replica.iter().for_each(|replica| replica.signal("CONT"));
    let replica = replica.unwrap_or_else(|| scene.serve(rules));

    let patch = async || replica.widgets().patch("kept", json!({"spec": {"size": 3}})).await.ok();
    let newer = eventually("etcd is reached", patch).await;
    assert!(number_of(&newer) > number_of(&stale), "{newer} after {stale}");
    let assert_protected = async |replica: Replica| {
        let widgets = replica.widgets();
        async { widgets.watch(version_of(&stale)).await?.next().await }.await.refused("Expired");
        widgets.replace(&stale).await.refused("Conflict");
        assert_eq!(replica.items().await, std::slice::from_ref(&newer));
    };
    assert_protected(replica).await;
    assert_protected(scene.serve(rules)).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_restart_of_etcd_is_no_restore() {
    let mut a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    let objects = scene.seed("", &["1", "2"]).await;
    a.client().compact(a.revision().await - 1, None).await.unwrap();
    a.client().defragment().await.unwrap();
    a.etcd.restart(0);
    let replica = scene.serve("");
    assert_eq!(replica.items().await, objects);
    replica.widgets().watch(version_of(&objects[0])).await.unwrap().expect(api::EventType::Added, "2").await;
}
