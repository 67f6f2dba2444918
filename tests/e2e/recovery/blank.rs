//! A cluster comes back with nothing in it.

use super::*;

#[tokio::test]
async fn its_resource_is_blocked_until_the_data_is_back_or_the_loss_is_accepted() {
    let scene = Scene::embedded();
    let had = scene.seed(IN_B, &["old"]).await;
    let file = fs::read(scene.file_of("b")).unwrap();
    fs::remove_file(scene.file_of("b")).unwrap();
    // An empty resource would follow the second configuration by itself.
    for rules in [IN_B, ""] {
        assert_blocked(&scene.serve(rules), &[ACCEPT]).await;
    }

    fs::write(scene.file_of("b"), file).unwrap();
    assert_eq!(scene.serve(IN_B).items().await, had);

    fs::remove_file(scene.file_of("b")).unwrap();
    settle(&scene.serve(IN_B), ACCEPT, &[], &had).await;
    assert!(scene.serve(IN_B).items().await.is_empty());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_etcd_that_is_wiped_under_a_running_replica_is_not_served() {
    let mut b = Direct::start().await;
    let replica = Scene::embedded().with("b", &b.url()).serve(IN_B);
    let had = replica.add(&["old"]).await;
    assert_eq!(replica.items().await, had);
    b.etcd.wipe(0);
    b.etcd.restart(0);
    let is_blocked = async || replica.widgets().list().await.unwrap_err().message().contains(ACCEPT).then_some(());
    eventually("the loss is noticed", is_blocked).await;
    assert_blocked(&replica, &[ACCEPT]).await;
    settle(&replica, ACCEPT, &[], &had).await;
}

#[tokio::test]
async fn a_blank_default_cluster_blocks_what_it_may_have_held_and_serves_the_rest() {
    let scene = Scene::embedded();
    let replica = scene.serve(IN_B);
    let objects = replica.add(&["old"]).await;
    replica.objects(ZONES).add("lost", json!({})).await;
    drop(replica);
    fs::remove_file(scene.file_of("a")).unwrap();

    // The first start writes records, which must not make the second forget the loss.
    for _ in 0..2 {
        let replica = scene.serve(IN_B);
        assert_eq!(replica.items().await, objects);
        let zones = replica.objects(ZONES);
        zones.list().await.refused("ServiceUnavailable").mentions("placement accept --all");
        zones.create(&ZONES.object("early", json!({}))).await.refused("ServiceUnavailable");
    }
    let replica = scene.serve(IN_B);
    replica.run("placement accept --all").success();
    assert!(replica.objects(ZONES).list().await.unwrap().items.is_empty());
    drop(replica);
    let replica = scene.serve(IN_B);
    replica.objects(GADGETS).add("g", json!({})).await;
    assert_eq!(replica.items().await, objects);
}
