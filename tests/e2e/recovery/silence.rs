//! A cluster that may have a resource's objects does not answer at the start.

use super::*;

/// Nothing is read or written while `silent` hangs, and afterwards the widgets are those that it holds.
async fn assert_waits_for(silent: &Direct, name: &str, scene: &Scene, rules: &str) {
    silent.etcd.freeze(0);
    let replica = scene.serve(rules);
    let widgets = replica.widgets();
    let early = WIDGETS.object("early", json!({}));
    let (created, listed) = tokio::join!(widgets.create(&early), widgets.list());
    created.refused("ServiceUnavailable").mentions(&format!("cluster {name}"));
    listed.refused("ServiceUnavailable").mentions(&format!("cluster {name}"));
    silent.etcd.thaw(0);
    let page = eventually("the cluster answers", async || widgets.list().await.ok()).await;
    assert_eq!((names(&page.items), replica.place().await), (vec!["old"], pending_in(name)));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_third_cluster_is_waited_for() {
    let c = Direct::start().await;
    c.plant("old").await;
    let rules = "overrides: [{resource: widgets.example.com, cluster: b}, {resource: zones.example.org, cluster: c}]";
    assert_waits_for(&c, "c", &Scene::embedded().with("c", &c.url()), rules).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_former_default_cluster_is_waited_for_though_an_override_names_it() {
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    scene.seed("", &["old"]).await;
    let rules = "default: {cluster: b}\noverrides: [{resource: zones.example.org, cluster: a}]";
    assert_waits_for(&a, "a", &scene, rules).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_cluster_that_has_answered_once_holds_up_only_what_it_has() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let first = scene.serve(IN_B);
    first.add(&["old"]).await;
    eventually("the scan is recorded", async || a.get("/registry/_stowage/clusters/b").await).await;
    drop(first);

    b.etcd.freeze(0);
    let replica = scene.serve(IN_B);
    assert!(replica.objects(GADGETS).list().await.unwrap().items.is_empty());
    replica.objects(ZONES).add("z", json!({})).await;
    let table = replica.run("placement").success();
    assert!(row(&table, WIDGETS).contains(&"Unavailable") && row(&table, ZONES).contains(&"Serving"), "{table}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_slow_default_cluster_does_not_skip_the_checks_of_the_start() {
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    let objects = scene.seed(IN_B, &["old"]).await;
    a.etcd.freeze(0);
    let replica = scene.without("b").serve("");
    a.etcd.thaw(0);
    let early = WIDGETS.object("early", json!({}));
    eventually("the missing cluster is named", async || {
        replica.widgets().create(&early).await.unwrap_err();
        replica.widgets().list().await.unwrap_err().message().contains("--abandon b").then_some(())
    })
    .await;
    assert_blocked(&replica, &["--abandon b"]).await;
    drop(replica);
    assert_eq!(scene.serve(IN_B).items().await, objects);
}
