//! Replicas that disagree, or have not heard yet.

use futures::future::{join, join_all};

use super::scene::*;
use crate::stored_crds::CRDS;
use crate::support::*;

/// Each is a race of its own.
const RACED: [Kind; 8] = {
    const fn raced(group: &'static str) -> Kind {
        Kind { group, ..WIDGETS }
    }
    [
        raced("r0.io"),
        raced("r1.io"),
        raced("r2.io"),
        raced("r3.io"),
        raced("r4.io"),
        raced("r5.io"),
        raced("r6.io"),
        raced("r7.io"),
    ]
};

#[tokio::test]
#[ignore = "needs etcd"]
async fn replicas_with_different_configurations_write_a_resource_to_one_place() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let crds = RACED.map(|kind| format!("\n---\n{}", kind.crd())).concat();
    let overrides = RACED.map(|kind| format!("{{resource: {}, cluster: b}}", kind.resource())).join(", ");
    let replicas = [scene.serve(&crds), scene.serve(&format!("overrides: [{overrides}]{crds}"))];
    for (index, kind) in RACED.into_iter().enumerate() {
        let [one, other] = [0, 1].map(|side| replicas[(index + side) % 2].objects(kind));
        if index >= RACED.len() / 2 {
            // Each has then seen its own place empty.
            assert!(one.list().await.unwrap().items.is_empty() && other.list().await.unwrap().items.is_empty());
        }
        let same = kind.object("same", json!({}));
        let outcomes = join_all([one.create(&same), other.create(&same)]).await;
        let (won, mut lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
        assert_eq!(won.len(), 1, "{lost:?}");
        lost.remove(0).refused("AlreadyExists");
        join(one.add("one", json!({})), other.add("other", json!({}))).await;

        let keys = format!("/registry/{}/", kind.group);
        let mut counts = [a.names(&keys).await.len(), b.names(&keys).await.len()];
        counts.sort();
        assert_eq!(counts, [0, 3]);
        assert_eq!(one.list().await.unwrap().items, other.list().await.unwrap().items);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_replica_that_saw_a_resource_empty_finds_what_another_wrote_elsewhere() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let (in_a, in_b) = (scene.serve(""), scene.serve(IN_B));
    let mut watcher = in_b.widgets().watch("").await.unwrap();
    let objects = in_a.add(&["w"]).await;
    assert_eq!((in_b.items().await, in_b.place().await), (objects, pending_in("a")));
    watcher.next().await.refused("Expired");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_create_that_races_the_deletion_of_its_crd_leaves_no_stray_key() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let rules = "overrides: [{resource: '*.raced.io', cluster: b}]";
    let (deleter, creator) = (scene.serve(rules), scene.serve(rules));
    let kind = Kind { group: "raced.io", ..WIDGETS };
    let (crds, objects, name, object) =
        (deleter.objects(CRDS), creator.objects(kind), kind.resource(), kind.object("w", json!({})));
    for round in 0..12 {
        crds.create(&kind.crd()).await.unwrap();
        eventually("the other replica knows the CRD", async || objects.list().await.ok()).await;
        if round % 2 == 1 {
            eventually("it can be written", async || objects.create(&object).await.ok()).await;
            objects.delete("w").await.unwrap();
        }
        let create = async {
            tokio::time::sleep(std::time::Duration::from_millis(round / 2 * 2)).await;
            objects.create(&object).await
        };
        let (deleted, created) = join(crds.delete(&name), create).await;
        assert_ne!(deleted.is_ok(), created.is_ok(), "round {round}: {deleted:?}, {created:?}");
        if created.is_ok() {
            deleted.refused("Conflict");
            objects.delete("w").await.unwrap();
            crds.delete(&name).await.unwrap();
        }
        assert!(objects.create(&object).await.is_err(), "round {round}");
        assert!(b.names("/registry/raced.io/").await.is_empty(), "round {round}");
    }
}
