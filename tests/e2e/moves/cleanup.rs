//! The old copy.

use api::MoveStep::{Cleaned, Needless};

use super::unversioned;
use crate::placement::scene::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_old_copy_stays_fenced_until_a_cleanup_which_deletes_nothing_else() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    scene.seed("", &["1", "2"]).await;
    let neighbour = "/registry/example.com/widgetsets/default/n";
    a.put(neighbour, "{}").await;
    let replica = scene.serve(IN_B);
    assert_eq!(replica.try_move(cleaning()).await.unwrap()[0].step(), Needless, "the only copy is not an old one");
    replica.move_widgets().await;
    assert_eq!(a.names(KEYS).await, ["1", "2"]);
    let objects = replica.items().await;

    let reports = replica.try_move(cleaning()).await.unwrap();
    assert!(reports.iter().map(|report| (report.step(), report.objects)).eq([(Cleaned, 2)]), "{reports:?}");
    assert_eq!(a.names("/registry/example.com/").await, ["n"]);
    assert_eq!(a.json(FENCE).await["state"], "left");
    assert_eq!(replica.items().await, objects);
    assert_eq!(replica.try_move(cleaning()).await.unwrap()[0].step(), Needless);
}

#[tokio::test]
async fn a_move_back_makes_the_old_copy_current() {
    let scene = Scene::embedded();
    scene.seed("", &["changed", "deleted", "same"]).await;
    let replica = scene.serve(IN_B);
    replica.move_widgets().await;
    replica.widgets().delete("deleted").await.unwrap();
    replica.widgets().patch("changed", json!({"spec": {"size": 2}})).await.unwrap();
    replica.add(&["young"]).await;
    let objects = unversioned(replica.items().await);

    replica.reload("").await;
    replica.move_widgets().await;
    let cleaned = replica.try_move(cleaning()).await.unwrap();
    assert!(cleaned.iter().map(|report| &report.from.as_ref().unwrap().cluster).eq(["b"]), "{cleaned:?}");
    assert_eq!(unversioned(replica.items().await), objects);
}

#[tokio::test]
async fn an_empty_resource_neither_gets_its_old_copy_back_nor_deletes_it_unasked() {
    let scene = Scene::embedded();
    scene.seed("", &["deleted"]).await;
    let replica = scene.serve(IN_B);
    replica.move_widgets().await;
    replica.widgets().delete("deleted").await.unwrap();
    replica.reload("").await;
    assert!(replica.items().await.is_empty());
    assert_eq!(replica.place().await, pending_in("b"));
    replica.move_widgets().await;
    assert_eq!((replica.place().await, replica.items().await), (settled_in("a"), vec![]));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn what_was_written_to_the_old_copy_is_neither_deleted_nor_overwritten() {
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    scene.seed("", &["w"]).await;
    let replica = scene.serve(IN_B);
    replica.move_widgets().await;
    a.plant("stray").await;
    replica.reload("").await;
    for request in [cleaning(), moving()] {
        replica.try_move(request).await.refused("Conflict").mentions(&key("stray"));
    }
    assert_eq!(a.names(KEYS).await, ["stray", "w"]);
    a.delete(&key("stray")).await;
    replica.move_widgets().await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_deletion_in_the_old_copy_is_a_change_even_after_a_compaction_and_an_expiry_is_none() {
    let a = Direct::start().await;
    let scene = Scene::embedded().with("a", &a.url());
    scene.seed("", &["deleted", "kept"]).await;
    let lease = a.client().lease_grant(600, None).await.unwrap().id();
    let expiring = etcd_client::PutOptions::new().with_lease(lease);
    a.client().put(key("expiring"), WIDGETS.object("expiring", json!({})).to_string(), Some(expiring)).await.unwrap();
    let replica = scene.serve(IN_B);
    replica.move_widgets().await;
    a.client().lease_revoke(lease).await.unwrap();
    replica.run("move widgets.example.com --cleanup --dry-run").success();

    a.delete(&key("deleted")).await;
    a.client().compact(a.revision().await, None).await.unwrap();
    replica.reload("").await;
    for request in [cleaning(), moving()] {
        let refusal = replica.try_move(request).await.refused("Conflict");
        refusal.mentions("1 stored object had been deleted").mentions("--discard-changes");
    }
    assert_eq!(a.names(KEYS).await, ["kept"]);
    replica.widgets().delete("deleted").await.unwrap();
    replica.run("move widgets.example.com --discard-changes").success();
    assert_eq!(a.names(KEYS).await, ["expiring", "kept"]);
}
