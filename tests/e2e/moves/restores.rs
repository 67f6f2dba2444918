//! One cluster goes back to a state from before a move.

use std::fs;

use super::unversioned;
use crate::placement::scene::*;
use crate::support::*;

/// Moves `old` from `a` to `b`, adds `young`, and puts that cluster's file back as it was. Gives the objects.
async fn restored(scene: &Scene, cluster: &str) -> Vec<Value> {
    scene.seed("", &["old"]).await;
    let replica = scene.serve(IN_B);
    assert_eq!(replica.place().await, pending_in("a"));
    drop(replica);
    let before = fs::read(scene.file_of(cluster)).unwrap();
    let replica = scene.serve(IN_B);
    replica.move_widgets().await;
    replica.add(&["young"]).await;
    let objects = replica.items().await;
    drop(replica);
    fs::write(scene.file_of(cluster), before).unwrap();
    objects
}

#[tokio::test]
async fn a_source_that_has_forgotten_the_move_is_an_old_copy_again() {
    let scene = Scene::embedded();
    let objects = restored(&scene, "a").await;
    assert_eq!(scene.serve_with(IN_B, &["--read-only"]).items().await, objects);
    let replica = scene.serve(IN_B);
    assert_eq!((replica.items().await, replica.place().await), (objects.clone(), settled_in("b")));
    replica.logged("seems restored").await;
    eventually("the copy is deleted", async || {
        (replica.try_move(cleaning()).await.ok()?[0].objects == 1).then_some(())
    })
    .await;
    drop(replica);
    assert_eq!(scene.serve("").items().await, objects);
}

#[tokio::test]
async fn the_old_copy_can_be_taken_back_from_a_target_that_has_forgotten_the_move() {
    let scene = Scene::embedded();
    let mut objects = restored(&scene, "b").await;
    let replica = scene.serve(IN_B);
    replica.widgets().list().await.refused("ServiceUnavailable").mentions("restored");
    replica.try_move(cleaning()).await.unwrap_err();
    drop(replica);
    scene.serve("").try_move(moving()).await.unwrap_err();
    let found = scene.without("b").serve_with("", &["--abandon", "b"]).items().await;
    assert!(number_of(&found[0]) > number_of(&objects.pop().unwrap()));
    assert_eq!(unversioned(found), unversioned(objects));
}
