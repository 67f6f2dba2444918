//! A mover that stalls or dies.

use crate::placement::scene::*;
use crate::support::proxy::Proxy;
use crate::support::*;

/// Both clusters are behind proxies, which can leave a mover waiting for the answer to one write.
struct Stage {
    scene: Scene,
    source: (Direct, Proxy),
    target: (Direct, Proxy),
}

impl Stage {
    async fn new() -> Self {
        let (a, b) = Direct::pair().await;
        let [source, target] = [a, b].map(|direct| {
            let proxy = Proxy::to(&direct.url());
            (direct, proxy)
        });
        let scene = Scene::embedded().with("a", &source.1.url()).with("b", &target.1.url());
        scene.seed("", &["changed", "deleted"]).await;
        Self { scene, source, target }
    }

    /// A mover that has just put the fence on that side into this state, and its call.
    async fn stalled(&self, (direct, proxy): &(Direct, Proxy), state: &str) -> (Replica, impl Sized + use<>) {
        let mover = self.scene.serve(IN_B);
        mover.await_pending_moves(1).await;
        proxy.lose_answers_after(format!(r#""state":"{state}""#).as_bytes());
        let call = mover.start_move(moving()).await.unwrap();
        direct.await_fence(state).await;
        (mover, call)
    }

    /// Writes through a replica that is still there, and then has it finish the move.
    async fn recover(&self, survivor: &Replica, expected: (String, bool)) {
        let widgets = survivor.widgets();
        widgets.delete("deleted").await.unwrap();
        let changed = widgets.patch("changed", json!({"spec": {"size": 2}})).await.unwrap();
        let added = widgets.add("young", json!({})).await;
        assert_eq!(survivor.place().await, expected);

        survivor.try_move(moving()).await.unwrap();
        assert_eq!(survivor.place().await, settled_in("b"));
        assert_eq!(survivor.items().await, [changed, added]);
        assert_eq!(self.target.0.names(KEYS).await, ["changed", "young"]);
        assert_eq!(self.source.0.json(FENCE).await["state"], "left");
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_fence_of_a_killed_mover_is_lifted_and_a_rerun_brings_nothing_back_from_the_dead() {
    let stage = Stage::new().await;
    let survivor = stage.scene.serve(IN_B);
    drop(stage.stalled(&stage.source, "frozen").await);
    assert_eq!(stage.target.0.names(KEYS).await, ["changed", "deleted"]);
    stage.recover(&survivor, pending_in("a")).await;
    survivor.logged("lifted the fence of widgets.example.com").await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_move_that_was_decided_is_completed_by_any_replica() {
    let stage = Stage::new().await;
    drop(stage.stalled(&stage.source, "left").await);
    assert_eq!(stage.target.0.json(FENCE).await["state"], "filling");
    stage.recover(&stage.scene.serve(IN_B), settled_in("b")).await;
    assert_eq!(stage.source.0.json(RECORD).await["home"]["location"]["cluster"], "b");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_second_mover_is_refused_while_the_first_lives_and_takes_over_afterwards() {
    let stage = Stage::new().await;
    let second = stage.scene.serve(IN_B);
    let first = stage.stalled(&stage.target, "filling").await;
    // Both at once, since the first gives up on its silent target after a few seconds.
    for outcome in futures::future::join_all([moving(), cleaning()].map(|request| second.try_move(request))).await {
        outcome.refused("Conflict").mentions("being moved already");
    }
    drop(first);
    stage.recover(&second, pending_in("a")).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_cancelled_move_leaves_the_source_serving_and_a_cleanup_deletes_its_copy() {
    let stage = Stage::new().await;
    let (target, proxy) = &stage.target;
    let mover = stage.scene.serve(IN_B);
    proxy.lose_answers_after(key("deleted").as_bytes());
    let call = mover.start_move(moving()).await.unwrap();
    eventually("the copy is there", async || target.get(&key("deleted")).await).await;
    drop(call);
    mover.logged("the call was cancelled").await;
    proxy.cut();

    mover.add(&["young"]).await;
    eventually("the target is reached again", async || mover.try_move(cleaning()).await.ok()).await;
    assert!(target.names(KEYS).await.is_empty());
    assert_eq!(names(&mover.items().await), ["changed", "deleted", "young"]);
    assert_eq!(mover.move_widgets().await.objects, 3);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_replica_with_other_names_and_addresses_completes_a_decided_move() {
    let stage = Stage::new().await;
    drop(stage.stalled(&stage.source, "left").await);
    stage.source.1.cut();
    let scene = Scene::embedded().without("b").with("a", &stage.source.0.url()).with("other", &stage.target.0.url());
    let replica = scene.serve("");
    replica.add(&["young"]).await;
    assert_eq!(stage.target.0.names(KEYS).await, ["changed", "deleted", "young"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_source_that_is_lost_during_the_copy_can_be_abandoned() {
    let (b, scene) = (Direct::start().await, Scene::embedded());
    let (proxy, direct) = (Proxy::to(&b.url()), scene.clone().with("b", &b.url()));
    let (in_a, default_b) =
        ("default: {cluster: b}\noverrides: [{resource: widgets.example.com, cluster: a}]", "default: {cluster: b}");
    direct.seed(in_a, &["w"]).await;
    let mover = scene.with("b", &proxy.url()).serve(default_b);
    proxy.lose_answers_after(key("w").as_bytes());
    let _call = mover.start_move(moving()).await.unwrap();
    eventually("the copy is there", async || b.get(&key("w")).await).await;
    drop(mover);

    let replica = direct.without("a").serve_with(default_b, &["--abandon", "a"]);
    replica.logged("has the partial copy").await;
    replica.add(&["young"]).await;
    assert_eq!(names(&replica.items().await), ["w", "young"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_move_does_not_switch_once_the_change_has_been_undone() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    let objects = scene.seed("", &["w"]).await;
    let mover = scene.serve(IN_B);
    mover.await_pending_moves(1).await;
    // The mover waits for as long as another seems to die, which is time for a reload.
    let lineage = a.json(RECORD).await["home"]["lineage"].take();
    a.put(&format!("/registry/_stowage/moves/{}", lineage.as_str().unwrap()), r#"{"format":1}"#).await;
    let mut call = mover.start_move(moving()).await.unwrap();
    assert_eq!(call.message().await.unwrap().unwrap().step(), api::MoveStep::Planned);
    b.etcd.freeze(0);
    mover.reload("").await;
    b.etcd.thaw(0);
    let end = loop {
        match call.message().await {
            Ok(Some(_)) => {}
            end => break end,
        }
    };
    end.refused("Conflict").mentions("no longer configured");
    assert_eq!((mover.items().await, mover.place().await), (objects, settled_in("a")));
    mover.add(&["young"]).await;
}
