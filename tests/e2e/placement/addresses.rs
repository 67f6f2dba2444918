//! A cluster gets other addresses.

use std::fs;

use super::scene::*;
use crate::support::*;

/// The file of `cluster` is renamed, and a new cluster `c` is declared at its old path.
fn relocated(scene: &Scene, cluster: &'static str) -> Scene {
    let (old, new) = (scene.file_of(cluster), scene.file_of("relocated"));
    fs::rename(&old, &new).unwrap();
    scene.clone().in_file(cluster, &new).in_file("c", &old)
}

#[tokio::test]
async fn a_cluster_that_gets_the_old_address_of_another_does_not_get_its_resources() {
    for (cluster, rules) in [("a", ""), ("b", IN_B)] {
        let scene = Scene::embedded();
        let objects = scene.seed(rules, &["w"]).await;
        let replica = relocated(&scene, cluster).serve(rules);
        assert_eq!((replica.items().await, replica.place().await), (objects, settled_in(cluster)));
        let is_idle = async || (replica.run("move --all").success() == "no move is pending\n").then_some(());
        eventually("the record has the new address", is_idle).await;
    }
}

#[tokio::test]
async fn an_old_copy_is_cleaned_up_at_the_new_address() {
    let scene = Scene::embedded();
    scene.seed(IN_B, &["w"]).await;
    scene.serve("").move_widgets().await;
    assert_eq!(scene.without("b").serve("").run("move --all --cleanup").success(), "there is no old copy\n");
    let replica = relocated(&scene, "b").without("c").serve("");
    assert!(replica.run("move --all --cleanup").success().contains("deleted 1 object"));
}
