//! Another cluster becomes the default, and with that the directory.

use super::scene::*;
use crate::registrations::{FLUNDERS, register, registration};
use crate::support::*;

const DEFAULT_B: &str = "default: {cluster: b}";

#[tokio::test]
async fn registrations_come_along_once() {
    let scene = Scene::embedded();
    let replica = scene.serve("");
    register(&replica, registration(FLUNDERS, api::Scope::Namespaced)).await.unwrap();
    replica.objects(FLUNDERS).add("f", json!({})).await;
    drop(replica);

    let replica = scene.serve(DEFAULT_B);
    assert!(replica.run("move --all").success().contains("flunders.wardle.example.com: moved 1 object"));
    drop(replica);
    let alone = scene.without("a").serve(DEFAULT_B);
    alone.objects(FLUNDERS).delete("f").await.unwrap();
    let request = api::UnregisterResourceRequest { resource: FLUNDERS.resource() };
    alone.catalog().unregister_resource(request).await.unwrap();
    drop(alone);
    scene.serve(DEFAULT_B).objects(FLUNDERS).list().await.refused("NotFound");
}

#[tokio::test]
async fn keys_that_no_rule_names_any_more_are_found_and_an_empty_resource_keeps_its_versions() {
    let scene = Scene::embedded();
    let replica = scene.serve(ELSEWHERE);
    let objects = replica.add(&["w"]).await;
    let zones = replica.objects(ZONES);
    for name in 0..20 {
        zones.add(&format!("z{name}"), json!({})).await;
        zones.delete(&format!("z{name}")).await.unwrap();
    }
    let before = number(&zones.list().await.unwrap().resource_version);
    drop(replica);

    let replica = scene.serve(DEFAULT_B);
    assert_eq!(replica.items().await, objects);
    replica.run("move --all").success();
    drop(replica);
    let alone = scene.without("a").serve(DEFAULT_B);
    assert_eq!(names(&alone.items().await), ["w"]);
    assert!(number(&alone.objects(ZONES).list().await.unwrap().resource_version) > before);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn nothing_is_claimed_while_the_old_default_is_silent() {
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    let objects = scene.seed("", &["old"]).await;
    a.etcd.freeze(0);
    let replica = scene.serve(DEFAULT_B);
    let early = WIDGETS.object("early", json!({}));
    replica
        .widgets()
        .create(&early)
        .await
        .refused("ServiceUnavailable")
        .mentions("cluster a may have been the default");
    replica.widgets().list().await.refused("ServiceUnavailable");
    assert_eq!(replica.run("move --all").code, Some(1));
    a.etcd.thaw(0);
    assert_eq!(eventually("a answers", async || replica.widgets().list().await.ok()).await.items, objects);
}

#[tokio::test]
async fn the_earlier_configuration_does_not_reopen_the_old_copy() {
    for rules in [DEFAULT_B, "default: {cluster: b}\noverrides: [{resource: widgets.example.com, prefix: /new}]"] {
        let scene = Scene::embedded();
        let before = scene.seed("", &["deleted", "kept"]).await;
        drop(scene.serve(rules));
        assert_eq!(scene.without("b").serve("").items().await, before, "nothing has moved yet");

        let replica = scene.serve(rules);
        replica.move_widgets().await;
        replica.widgets().delete("deleted").await.unwrap();
        let objects = replica.items().await;
        drop(replica);
        let refusal = scene.without("b").setup("").fail_to_start().stderr;
        assert!(refusal.contains("widgets.example.com is stored at") && refusal.contains("--abandon b"), "{refusal}");
        scene.without("b").serve_with("", &["--read-only"]).widgets().list().await.refused("ServiceUnavailable");
        assert_eq!(scene.serve("").items().await, objects);
    }
}

#[tokio::test]
async fn the_latest_directory_counts_on_the_way_back_and_onward() {
    for rules in ["", "default: {cluster: c}"] {
        let scene = Scene::embedded();
        let scene = scene.clone().in_file("c", &scene.file_of("c")).in_file("lost", &scene.file_of("lost"));
        let replica = scene.serve("overrides: [{resource: widgets.example.com, cluster: lost}]");
        replica.add(&["lost"]).await;
        register(&replica, registration(FLUNDERS, api::Scope::Namespaced)).await.unwrap();
        drop(replica);

        let scene = scene.without("lost");
        let replica = scene.serve_with(DEFAULT_B, &["--abandon", "lost"]);
        let objects = replica.add(&["precious"]).await;
        let request = api::UnregisterResourceRequest { resource: FLUNDERS.resource() };
        replica.catalog().unregister_resource(request).await.unwrap();
        drop(replica);

        let replica = scene.serve(rules);
        assert_eq!((replica.items().await, replica.place().await), (objects, pending_in("b")), "{rules}");
        replica.objects(FLUNDERS).list().await.refused("NotFound");
    }
}

#[tokio::test]
async fn an_old_default_that_a_reload_declares_is_taken_over_too() {
    let scene = Scene::embedded();
    let objects = scene.seed(ELSEWHERE, &["w"]).await;
    let replica = scene.without("a").serve(DEFAULT_B);
    replica.objects(ZONES).add("z", json!({})).await;
    assert!(replica.items().await.is_empty());
    replica.reload_as(&scene, DEFAULT_B, "reloaded the configuration").await;
    replica.await_pending_moves(1).await;
    assert_eq!(replica.items().await, objects);
    replica.objects(ZONES).get("z").await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_former_default_waits_for_the_cluster_that_took_over() {
    let b = Direct::start().await;
    let scene = Scene::embedded().with("b", &b.url());
    scene.serve("").objects(ZONES).add("z", json!({})).await;
    let objects = scene.seed(DEFAULT_B, &["w"]).await;
    b.etcd.freeze(0);
    let replica = scene.serve("overrides: [{resource: gadgets.example.com, cluster: b}]");
    replica.widgets().create(&WIDGETS.object("early", json!({}))).await.refused("ServiceUnavailable");
    b.etcd.thaw(0);
    assert_eq!(eventually("b answers", async || replica.widgets().list().await.ok()).await.items, objects);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_default_cluster_at_a_second_address_does_not_supersede_itself() {
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url()).with("b", &a.url().replace("127.0.0.1", "localhost"));
    let objects = scene.seed("", &["w"]).await;
    assert_eq!(scene.serve("").items().await, objects);
    assert_eq!(a.json("/registry/_stowage/directory").await["heir"], Value::Null);
}
