//! A settlement is an operator's guess, so it destroys nothing and can be undone.

use std::fs;

use super::scene::*;
use crate::support::*;

const W: &str = "widgets.example.com";

/// `old` has been moved from one cluster to the other, which then got `young`.
async fn moved(scene: &Scene, from: &str, to: &str) {
    scene.seed(from, &["old"]).await;
    let replica = scene.serve(to);
    replica.move_widgets().await;
    replica.add(&["young"]).await;
}

#[tokio::test]
async fn a_wrong_accept_keeps_the_old_copy_and_can_be_reverted() {
    for (from, to, target) in [("", IN_B, "b"), (IN_B, "", "a")] {
        let scene = Scene::embedded();
        moved(&scene, from, to).await;
        fs::remove_file(scene.file_of(target)).unwrap();
        let replica = scene.serve(from);
        if target == "a" {
            replica.objects(ZONES).list().await.refused("ServiceUnavailable").mentions("placement accept --all");
        }
        replica.run(&format!("placement accept {W}")).success();
        assert!(replica.items().await.is_empty());
        for request in [moving(), cleaning()] {
            replica.try_move(request).await.refused("Conflict").mentions("--discard-changes");
        }
        replica.run(&format!("placement revert {W}")).success();
        assert_eq!(names(&replica.items().await), ["old"], "{target}");
    }
}

#[tokio::test]
async fn a_target_that_comes_back_after_a_revert_is_not_overwritten_unasked() {
    let scene = Scene::embedded();
    moved(&scene, "", IN_B).await;
    fs::rename(scene.file_of("b"), scene.file_of("unmounted")).unwrap();
    scene.serve(IN_B).run(&format!("placement revert {W}")).success();
    fs::rename(scene.file_of("unmounted"), scene.file_of("b")).unwrap();
    let replica = scene.serve(IN_B);
    for request in [moving(), cleaning()] {
        replica.try_move(request).await.refused("Conflict").mentions("--discard-changes");
    }
    replica.run(&format!("placement revert {W}")).success();
    assert_eq!(names(&replica.items().await), ["old", "young"]);
}

#[tokio::test]
async fn an_old_copy_outlives_the_abandoning_of_its_target() {
    let scene = Scene::embedded();
    let scene = scene.clone().in_file("c", &scene.file_of("c"));
    moved(&scene, IN_B, "overrides: [{resource: widgets.example.com, cluster: c}]").await;
    let replica = scene.without("c").serve_with("", &["--abandon", "c"]);
    assert!(replica.items().await.is_empty());
    replica.run(&format!("placement revert {W}")).success();
    assert_eq!(names(&replica.items().await), ["old"]);
}

#[tokio::test]
async fn a_flag_that_finds_its_cluster_gone_counts_as_used() {
    let scene = Scene::embedded();
    drop(scene.without("b").serve_with("", &["--abandon", "b"]));
    scene.seed(IN_B, &["w"]).await;
    let refusal = scene.without("b").setup("").arg("--abandon=b").fail_to_start().stderr;
    assert!(refusal.contains("--abandon b@"), "{refusal}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_default_cluster_that_comes_back_blank_under_a_replica_is_not_served_as_empty() {
    let mut a = Direct::start().await;
    let replica = Scene::embedded().without("b").with("a", &a.url()).serve("");
    replica.add(&["w"]).await;
    a.etcd.wipe(0);
    a.etcd.restart(0);
    let is_blocked = async || {
        let refusal = replica.widgets().list().await.expect_err("it must never be empty");
        refusal.message().contains("placement accept --all").then_some(())
    };
    eventually("it is blocked", is_blocked).await;
    replica.run("placement accept --all").success();
    replica.add(&["fresh"]).await;
}
