//! A move's target is restored from before the objects had all arrived.

use super::*;
use crate::support::proxy::Proxy;

/// The rules before and after the move, and its target. The second target is the default cluster.
const MOVES: [((&str, &str), &str); 2] = [(("", IN_B), "b"), ((IN_B, ""), "a")];

#[tokio::test]
async fn no_command_deletes_the_only_copy_and_revert_serves_it() {
    for ((before, after), target) in MOVES {
        let scene = Scene::embedded();
        let had = restore_after_move(&scene, (before, after), target).await;
        assert_blocked(&scene.serve(after), &[ACCEPT, REVERT]).await;
        scene.serve_with(after, &["--read-only"]).widgets().list().await.refused("ServiceUnavailable");

        let rolled_back = scene.serve(before);
        assert_blocked(&rolled_back, &[ACCEPT, REVERT]).await;
        rolled_back.run("move --all");
        rolled_back.run("move --all --cleanup");
        rolled_back.objects(ZONES).add("unaffected", json!({})).await;
        settle(&rolled_back, REVERT, &["old"], &had).await;
        drop(rolled_back);

        let replica = scene.serve(after);
        assert_eq!(replica.move_widgets().await.objects, 1, "to {target}");
        assert_eq!(names(&replica.items().await), ["old"], "to {target}");
    }
}

#[tokio::test]
async fn accept_serves_the_target_as_it_is_and_keeps_the_old_copy() {
    for (rules, target) in MOVES {
        let scene = Scene::embedded();
        let had = restore_after_move(&scene, rules, target).await;
        settle(&scene.serve(rules.1), ACCEPT, &[], &had).await;

        let replica = scene.serve(rules.1);
        assert_eq!((replica.items().await, replica.place().await), (vec![], settled_in(target)));
        let plan = replica.run("move widgets.example.com --cleanup --discard-changes --dry-run").success();
        assert!(plan.contains("would delete 1 object"), "to {target}: {plan}");
    }
}

#[tokio::test]
async fn revert_is_refused_once_the_old_copy_has_been_deleted() {
    let scene = Scene::embedded();
    scene.seed("", &["old"]).await;
    scene.serve(IN_B).items().await;
    let file = fs::read(scene.file_of("b")).unwrap();
    let replica = scene.serve(IN_B);
    replica.move_widgets().await;
    replica.run("move widgets.example.com --cleanup --discard-changes").success();
    drop(replica);
    fs::write(scene.file_of("b"), file).unwrap();

    let replica = scene.serve(IN_B);
    assert_eq!(replica.run(REVERT).code, Some(1));
    assert_blocked(&replica, &[ACCEPT]).await;
}

#[tokio::test]
#[ignore = "needs etcd and etcdutl"]
async fn a_snapshot_from_the_middle_of_the_copy_is_not_taken_for_the_whole() {
    for ((before, after), name) in MOVES {
        let mut target = Direct::start().await;
        let proxy = Proxy::to(&target.url());
        let scene = Scene::embedded().with(name, &proxy.url());
        scene.seed(before, &["old"]).await;
        let mover = scene.serve(after);
        proxy.lose_answers_after(key("old").as_bytes());
        let call = mover.start_move(moving()).await.unwrap();
        eventually("the copy has begun", async || target.get(&key("old")).await).await;
        let snapshot = EtcdSnapshot::take(&target.etcd).await;
        drop((mover, call));

        let mover = scene.serve(after);
        mover.add(&["uncopied"]).await;
        mover.move_widgets().await;
        let had = mover.items().await;
        drop(mover);
        snapshot.restore(&mut target.etcd);

        let replica = scene.serve(after);
        assert_blocked(&replica, &[ACCEPT, REVERT]).await;
        settle(&replica, REVERT, &["old", "uncopied"], &had).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd and etcdutl"]
async fn running_replicas_refuse_too_and_one_command_settles_it_for_all() {
    for ((before, after), name) in MOVES {
        let mut target = Direct::start().await;
        let source = Direct::start().await;
        let scene = if name == "a" { Scene::on(&target, &source) } else { Scene::on(&source, &target) };
        scene.seed(before, &["old"]).await;
        let snapshot = EtcdSnapshot::take(&target.etcd).await;
        let replicas = [scene.serve(after), scene.serve_with(after, &["--watch-cache=false"])];
        replicas[0].move_widgets().await;
        let had = replicas[1].items().await;
        snapshot.restore(&mut target.etcd);

        for replica in &replicas {
            let is_blocked =
                async || replica.widgets().list().await.unwrap_err().message().contains(REVERT).then_some(());
            eventually("the restore is noticed", is_blocked).await;
        }
        settle(&replicas[0], REVERT, &["old"], &had).await;
        let page = eventually("the other replica follows", async || replicas[1].widgets().list().await.ok()).await;
        assert_eq!(page.items, replicas[0].items().await);
    }
}
