//! What is shown between a move's freeze and its outcome. Leases end whatever the fence says.

use api::EventType::{Added, Deleted};

use crate::placement::scene::*;
use crate::support::proxy::Proxy;
use crate::support::*;

/// The mover has frozen the source, and waits for the answer.
struct Frozen {
    source: Direct,
    _target: Direct,
    _proxy: Proxy,
    mover: Replica,
    _call: tonic::Streaming<api::MoveResponse>,
    others: [Replica; 2],
    /// One on each of the others, from before the freeze.
    watchers: Vec<Watcher>,
    objects: Vec<Value>,
}

async fn frozen() -> Frozen {
    let (source, target) = Direct::pair().await;
    let (scene, proxy) = (Scene::on(&source, &target), Proxy::to(&source.url()));
    let objects = scene.seed("", &["expires", "stays"]).await;
    let (others, mut watchers) =
        (["true", "false"].map(|it| scene.serve_with("", &[&format!("--watch-cache={it}")])), Vec::new());
    for replica in &others {
        watchers.push(replica.widgets().watch(version_of(&objects[1])).await.unwrap());
    }
    let mover = scene.with("a", &proxy.url()).serve(IN_B);
    mover.await_pending_moves(1).await;
    proxy.lose_answers_after(br#""state":"frozen""#);
    let call = mover.start_move(moving()).await.unwrap();
    source.await_fence("frozen").await;
    Frozen { source, _target: target, _proxy: proxy, mover, _call: call, others, watchers, objects }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn time_stands_still_at_the_cut_and_goes_on_without_a_write_once_the_mover_is_dead() {
    let mut stage = frozen().await;
    stage.mover.signal("KILL");
    let cut = stage.source.get(FENCE).await.unwrap().mod_revision().to_string();
    assert_eq!(stage.source.get(KEYS).await.unwrap().mod_revision().to_string(), cut);
    // As the end of a lease does.
    stage.source.delete(&key("expires")).await;

    for replica in &stage.others {
        let (page, late) = (replica.widgets().list().await.unwrap(), replica.widgets().watch(&cut).await.unwrap());
        // A slow machine may get here only after the fence has been lifted.
        if stage.source.json(FENCE).await["state"] == "frozen" {
            assert_eq!((&page.items, &page.resource_version), (&stage.objects, &cut));
        }
        stage.watchers.push(late);
    }
    for watcher in &mut stage.watchers {
        watcher.expect(Deleted, "expires").await;
    }
    assert_eq!(stage.source.json(FENCE).await["state"], "open");
    assert!(stage.source.get(KEYS).await.is_none(), "the marker goes with the freeze");

    stage.others[0].reload(IN_B).await;
    stage.others[0].move_widgets().await;
    stage.others[1].add(&["young"]).await;
    for watcher in &mut stage.watchers {
        watcher.expect(Added, "young").await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_reader_goes_on_when_the_cut_of_a_dead_mover_has_been_compacted() {
    let stage = frozen().await;
    stage.mover.signal("KILL");
    stage.source.put("/filler", 1).await;
    stage.source.client().compact(stage.source.revision().await, None).await.unwrap();
    assert_eq!(stage.others[1].items().await, stage.objects);
}
