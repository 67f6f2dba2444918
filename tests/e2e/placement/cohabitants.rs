//! Resources that had a place each become cohabitants.

use super::scene::*;
use super::{PAIR, REVERSED_PAIR};
use crate::support::*;

#[tokio::test]
async fn the_versions_of_an_empty_resource_rise_when_it_joins_another() {
    let replica = Scene::embedded().serve("");
    replica.add(&["gone"]).await;
    replica.objects(LEGACY_WIDGETS).add("shared", json!({})).await;
    replica.reload(IN_B).await;
    replica.move_widgets().await;
    replica.widgets().delete("gone").await.unwrap();
    let before = number(&replica.widgets().list().await.unwrap().resource_version);

    replica.reload(REVERSED_PAIR).await;
    let page = replica.widgets().list().await.unwrap();
    assert_eq!(names(&page.items), ["shared"]);
    assert!(number(&page.resource_version) > before && number_of(&replica.add(&["young"]).await[0]) > before);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn two_that_have_objects_stay_apart_until_one_is_empty_and_then_join_on_every_replica() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let first = scene.serve("");
    first.add(&["w"]).await;
    first.objects(LEGACY_WIDGETS).add("legacy", json!({})).await;
    first.reload(PAIR).await;
    assert_eq!(names(&first.objects(LEGACY_WIDGETS).list().await.unwrap().items), ["legacy"]);
    assert_eq!(names(&first.items().await), ["w"]);
    first.logged("has objects of its own").await;

    let second = scene.serve(PAIR);
    first.widgets().delete("w").await.unwrap();
    let seen = second.items().await;
    first.add(&["young"]).await;
    second.widgets().get("young").await.unwrap();
    assert_eq!(second.items().await.len(), seen.len() + 1);
    assert_eq!(first.items().await, second.items().await);
}
