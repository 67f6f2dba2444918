//! Calls during a move, and replicas that have not heard of it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::future::{join, join_all};
use tokio::time::timeout;

use crate::placement::scene::*;
use crate::support::*;

/// Creates, changes and deletes objects of its own, and reads each write back elsewhere. Gives what should be left.
async fn churn(writer: Objects, reader: Objects, id: usize, is_over: &Cell<bool>) -> BTreeMap<String, Value> {
    let (mut left, mut highest) = (BTreeMap::new(), 0);
    for step in (0..).take_while(|_| !is_over.get()) {
        let (name, spec) = (format!("w{id}-{}", step % 7), json!({"step": step}));
        if step % 3 == 0 && left.remove(&name).is_some() {
            writer.delete(&name).await.unwrap();
            reader.get(&name).await.refused("NotFound");
            continue;
        }
        let written = match left.insert(name.clone(), spec.clone()) {
            None => writer.add(&name, spec.clone()).await,
            Some(_) => writer.patch(&name, json!({"spec": spec})).await.unwrap(),
        };
        let read = reader.get(&name).await.unwrap();
        assert!(read["spec"] == spec && number_of(&written) > highest, "{highest}: {written}, {read}");
        highest = number_of(&read);
    }
    left
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn no_call_fails_no_write_is_lost_and_no_watch_has_a_gap_during_moves_back_and_forth() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let still = scene.seed("", &["still"]).await.remove(0);
    let (replicas, is_over) = ([scene.serve(IN_B), scene.serve_with("", &["--watch-cache=false"])], Cell::new(false));
    let watchers =
        join_all(replicas.iter().map(async |it| it.widgets().watch(version_of(&still)).await.unwrap())).await;
    let churners = (0..4).map(|id| churn(replicas[id % 2].widgets(), replicas[id / 2].widgets(), id, &is_over));
    let moves = async {
        for mover in [0, 1, 0] {
            replicas[mover].move_widgets().await;
        }
        is_over.set(true);
    };
    let (left, ()) = join(join_all(churners), moves).await;
    let expected = BTreeMap::from_iter(left.into_iter().flatten().chain([("still".into(), json!({"size": 1}))]));
    for replica in &replicas {
        let found = replica.items().await.into_iter().map(|it| (name_of(&it).to_owned(), it["spec"].clone()));
        assert_eq!(BTreeMap::from_iter(found), expected);
    }
    assert!(b.names(KEYS).await.iter().eq(expected.keys()));

    replicas[0].add(&["last"]).await;
    for mut watcher in watchers {
        let (mut seen, mut steps) = (BTreeMap::from([("still".to_owned(), still.clone())]), [None; 4]);
        while !seen.contains_key("last") {
            let (kind, object) = watcher.next().await.map(|it| (it.kind, it.object)).unwrap();
            let name = name_of(&object).to_owned();
            // Each step of a writer is one event.
            if let Some(id) = name.strip_prefix('w').map(|it| usize::from(it.as_bytes()[0] - b'0')) {
                let step = *steps[id].insert(steps[id].map_or(0, |step: u64| step + 1));
                assert!(name.ends_with(&format!("-{}", step % 7)), "{step}: {object}");
                assert!(kind == api::EventType::Deleted || object["spec"]["step"] == step, "{step}: {object}");
            }
            let before = if kind == api::EventType::Deleted { seen.remove(&name) } else { seen.insert(name, object) };
            assert_eq!(before.is_none(), kind == api::EventType::Added);
        }
        assert_eq!(Vec::from_iter(seen.into_values()), replicas[1].items().await);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn while_the_fence_is_frozen_reads_go_on_and_writes_wait() {
    let a = Direct::start().await;
    let replica = Scene::embedded().with("a", &a.url()).serve("");
    let (objects, widgets) = (replica.add(&["w"]).await, replica.widgets());
    a.set_fence("frozen").await;
    let mut write = pin!(widgets.add("held", json!({})));
    assert!(timeout(Duration::from_millis(200), &mut write).await.is_err());
    assert_eq!(replica.items().await, objects);
    assert_eq!(widgets.get("w").await.unwrap(), objects[0]);
    a.set_fence("open").await;
    write.await;
    assert_eq!(a.names(KEYS).await, ["held", "w"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_replica_that_was_frozen_neither_writes_to_the_old_place_nor_reads_from_it() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    scene.seed("", &["changed", "deleted"]).await;
    let sleepers = ["--watch-cache=true", "--watch-cache=false"].map(|cache| scene.serve_with("", &[cache]));
    let clients = sleepers.each_ref().map(Replica::widgets);
    for (index, (sleeper, widgets)) in sleepers.iter().zip(&clients).enumerate() {
        widgets.patch("changed", json!({"spec": {"index": index}})).await.unwrap();
        widgets.list().await.unwrap();
        sleeper.signal("STOP");
    }
    let mover = scene.serve(IN_B);
    mover.move_widgets().await;
    mover.widgets().delete("deleted").await.unwrap();
    let changed = mover.widgets().patch("changed", json!({"spec": {"size": 2}})).await.unwrap();

    for (index, (sleeper, widgets)) in sleepers.iter().zip(&clients).enumerate() {
        let name = format!("late-{index}");
        // The calls wait in its socket, so it meets them before it has heard of anything.
        let wake = async {
            tokio::time::sleep(Duration::from_millis(50)).await;
            sleeper.signal("CONT");
        };
        let (_, read, deleted, page, ()) = tokio::join!(
            widgets.add(&name, json!({})),
            widgets.get("changed"),
            widgets.get("deleted"),
            widgets.list(),
            wake
        );
        assert_eq!(read.unwrap(), changed);
        deleted.refused("NotFound");
        assert!(!names(&page.unwrap().items).contains(&"deleted"));
    }
    assert_eq!(a.names(KEYS).await, ["changed", "deleted"]);
    assert_eq!(b.names(KEYS).await, ["changed", "late-0", "late-1"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_watchers_of_a_frozen_replica_see_nothing_of_a_cleanup() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let last = scene.seed("", &["1", "2"]).await.remove(1);
    let mut sleepers = Vec::new();
    for cache in ["--watch-cache=true", "--watch-cache=false"] {
        let sleeper = scene.serve_with("", &[cache]);
        sleeper.items().await;
        let watcher = sleeper.widgets().watch(version_of(&last)).await.unwrap();
        sleeper.signal("STOP");
        sleepers.push((sleeper, watcher));
    }
    let mover = scene.serve(IN_B);
    mover.move_widgets().await;
    mover.try_move(cleaning()).await.unwrap();
    assert!(a.names(KEYS).await.is_empty());
    mover.widgets().namespace("other").add("elsewhere", json!({})).await;
    let changed = mover.widgets().patch("2", json!({"spec": {"size": 2}})).await.unwrap();
    for (sleeper, mut watcher) in sleepers {
        sleeper.signal("CONT");
        let cached = sleeper.widgets().list_with(|it| it.resource_version = "0".into()).await.unwrap();
        assert_eq!(names(&cached.items), ["1", "2"]);
        assert_eq!(watcher.expect(api::EventType::Modified, "2").await, changed);
    }
}
