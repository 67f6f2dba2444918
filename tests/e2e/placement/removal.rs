//! A cluster that holds a resource stays in the configuration.

use super::PAIR;
use super::scene::*;
use crate::support::*;

const REFUSED: &str = "the reload is refused";

#[tokio::test]
async fn a_reload_without_a_cluster_is_refused_until_its_resource_has_moved() {
    let scene = Scene::embedded();
    let replica = scene.serve(IN_B);
    let objects = replica.add(&["w"]).await;
    replica.reload_as(&scene.without("b"), "", REFUSED).await;
    let why = replica.explain(WIDGETS).await.reload_error;
    assert!(why.contains("cluster b") && why.contains("widgets.example.com has 1 stored object"), "{why}");
    assert_eq!((replica.place().await, replica.items().await), (settled_in("b"), objects));

    replica.reload("").await;
    replica.move_widgets().await;
    replica.reload_as(&scene.without("b"), "", "reloaded the configuration").await;
    assert_eq!(names(&replica.items().await), ["w"]);
    let warnings = replica.try_move(cleaning()).await.unwrap().remove(0).warnings;
    assert!(warnings[0].contains("not declared"), "{warnings:?}");
}

#[tokio::test]
async fn a_cluster_whose_resources_are_empty_may_go_at_a_reload() {
    let scene = Scene::embedded();
    let replica = scene.serve(IN_B);
    replica.add(&["gone"]).await;
    replica.widgets().delete("gone").await.unwrap();
    replica.reload_as(&scene.without("b"), "", "reloaded the configuration").await;
    let objects = replica.add(&["w"]).await;
    drop(replica);
    let replica = scene.without("b").serve("");
    assert_eq!((replica.place().await, replica.items().await), (settled_in("a"), objects));
}

#[tokio::test]
async fn a_start_without_a_cluster_that_holds_a_resource_is_refused_unless_it_is_read_only() {
    let scene = Scene::embedded();
    let objects = scene.seed(IN_B, &["w"]).await;
    let refusal = scene.without("b").setup("").fail_to_start().stderr;
    assert!(refusal.contains("widgets.example.com is stored at") && refusal.contains("--abandon b"), "{refusal}");

    let reader = scene.without("b").serve_with("", &["--read-only"]);
    reader.widgets().list().await.refused("ServiceUnavailable").mentions("cluster b");
    reader.objects(GADGETS).list().await.unwrap();
    drop(reader);
    assert_eq!(scene.serve("").items().await, objects);
}

#[tokio::test]
async fn abandon_gives_up_a_lost_cluster_and_no_other() {
    for name in ["b", "widgets.example.com"] {
        let scene = Scene::embedded();
        let lost = scene.seed(IN_B, &["lost"]).await;
        assert_eq!(scene.serve_with("", &["--abandon", name]).items().await, lost, "it is still declared");

        let scene = scene.without("b");
        assert_eq!(scene.setup("").arg("--abandon=gadgets.example.com").fail_to_start().code, Some(1));
        let replica = scene.serve_with("", &["--abandon", name]);
        replica.logged("has given up its objects").await;
        let fresh = replica.add(&["fresh"]).await;
        assert!(number_of(&fresh[0]) > number_of(&lost[0]));
        drop(replica);
        assert_eq!(scene.serve("").items().await, fresh);
    }
}

#[tokio::test]
async fn a_former_cohabitant_shares_the_objects_until_it_abandons_them() {
    let scene = Scene::embedded();
    let objects = scene.seed(PAIR, &["w"]).await;
    let replica = scene.serve("");
    assert_eq!(names(&replica.objects(LEGACY_WIDGETS).list().await.unwrap().items), ["w"]);
    let request = api::MoveRequest { resource: LEGACY_WIDGETS.resource(), ..Default::default() };
    replica.try_move(request).await.refused("Conflict").mentions("--abandon widgets.legacy.example.com");
    drop(replica);

    let replica = scene.serve_with("", &["--abandon", "widgets.legacy.example.com"]);
    replica.objects(LEGACY_WIDGETS).add("own", json!({})).await;
    assert_eq!(names(&replica.objects(LEGACY_WIDGETS).list().await.unwrap().items), ["own"]);
    assert_eq!(replica.items().await, objects);
}

#[tokio::test]
async fn a_name_that_is_given_to_another_cluster_does_not_hide_the_objects() {
    let scene = Scene::embedded();
    scene.seed(IN_B, &["w"]).await;
    let other = tempfile::tempdir().unwrap();
    let refusal = scene.in_file("b", &other.path().join("b")).setup(IN_B).fail_to_start().stderr;
    assert!(refusal.contains("widgets.example.com is stored at"), "{refusal}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_running_replica_leaves_a_place_that_another_has_abandoned() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let running = scene.serve(IN_B);
    running.add(&["lost"]).await;
    let restarted = scene.without("b").serve_with("", &["--abandon", "b"]);
    restarted.add(&["fresh"]).await;
    eventually("it is heard of", async || (names(&running.items().await) == ["fresh"]).then_some(())).await;
    running.add(&["later"]).await;
    assert_eq!(names(&restarted.items().await), ["fresh", "later"]);
    assert_eq!(b.names(KEYS).await, ["lost"]);
}

#[tokio::test]
async fn a_deleted_crd_leaves_nothing_behind_in_a_cluster_that_goes() {
    let (scene, stored) = (Scene::embedded(), Kind { group: "stored.io", ..WIDGETS });
    let replica = scene.serve("");
    let crds = replica.objects(crate::stored_crds::CRDS);
    crds.create(&stored.crd()).await.unwrap();
    replica.objects(stored).add("dead", json!({})).await;
    replica.reload("overrides: [{resource: widgets.stored.io, cluster: b}]").await;
    replica.run("move widgets.stored.io").success();
    let before = replica.objects(stored).get("dead").await.unwrap();
    replica.objects(stored).delete("dead").await.unwrap();
    crds.delete(&stored.resource()).await.unwrap();

    replica.reload_as(&scene.without("b"), "", REFUSED).await;
    assert!(replica.explain(WIDGETS).await.reload_error.contains("`stowage move widgets.stored.io --cleanup`"));
    for words in ["move widgets.stored.io --cleanup --dry-run", "move --all --cleanup"] {
        assert!(replica.run(words).success().contains(" 1 object at"), "{words}");
    }
    replica.reload_as(&scene.without("b"), "# again", "reloaded the configuration").await;
    replica.logged("moved widgets.stored.io to /registry/stored.io/widgets/ in cluster a").await;
    drop(replica);

    let replica = scene.without("b").serve("");
    replica.objects(crate::stored_crds::CRDS).create(&stored.crd()).await.unwrap();
    let young = replica.objects(stored).add("young", json!({})).await;
    assert!(number_of(&young) > number_of(&before));
    assert_eq!(replica.objects(stored).list().await.unwrap().items, [young]);
}
