//! `stowage move` and Admin.Move. See docs/how-to/move-a-resource.md.

mod cleanup;
mod content;
mod cut;
mod fence;
mod interruptions;
mod refusals;
mod restores;
mod versions;

use api::MoveStep::{Copying, Moved, Needless, Planned, Switching, Verifying};

use crate::placement::scene::*;
use crate::support::*;

/// A move to other keys gives every object a new version, and changes nothing else of it.
fn unversioned(mut objects: Vec<Value>) -> Vec<Value> {
    for object in &mut objects {
        object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
    }
    objects
}

#[tokio::test]
async fn a_move_reports_each_step_and_a_second_has_nothing_to_do() {
    let scene = Scene::embedded();
    let names = Vec::from_iter((0..40).map(|index| format!("w{index:02}")));
    let objects = scene.seed("", &Vec::from_iter(names.iter().map(String::as_str))).await;
    let replica = scene.serve(IN_B);
    let reports = replica.try_move(moving()).await.unwrap();
    let mut steps = Vec::from_iter(reports.iter().map(|report| report.step()));
    steps.dedup();
    assert_eq!(steps, [Planned, Copying, Verifying, Switching, Moved]);
    let copied = Vec::from_iter(reports.iter().filter(|it| it.step() == Copying).map(|it| (it.done, it.objects)));
    assert!(copied.len() > 1 && copied.is_sorted() && copied.ends_with(&[(40, 40)]), "{copied:?}");
    let last = reports.last().unwrap().clone();
    assert_eq!((&*last.from.unwrap().cluster, &*last.to.unwrap().cluster, last.objects), ("a", "b", 40));
    assert!(last.write_pause.is_some() && reports.iter().all(|report| report.warnings.is_empty()));
    assert_eq!(replica.items().await, objects);

    let again = replica.try_move(moving()).await.unwrap();
    assert!(again.iter().map(|report| report.step()).eq([Needless]));
}

#[tokio::test]
async fn the_command_moves_one_resource_or_all_and_says_what_it_did() {
    let replica = Scene::embedded().serve("");
    replica.add(&["1", "2"]).await;
    replica.objects(GADGETS).add("g", json!({})).await;
    replica.objects(ZONES).add("z", json!({})).await;
    assert_eq!(replica.run("move --all").success(), "no move is pending\n");
    replica
        .reload("overrides: [{resource: '*.example.com', cluster: b}, {resource: '*.example.org', prefix: /z}]")
        .await;
    replica.await_pending_moves(3).await;

    let route = format!("2 objects from {KEYS} in cluster a to {KEYS} in cluster b");
    for (words, lines, expected) in [
        ("move --all --dry-run", 3, format!("widgets.example.com: would move {route}\n")),
        ("move widgets.example.com", 1, format!("widgets.example.com: moved {route}, and held writes for ")),
        ("move widgets.example.com", 1, "no move is pending".into()),
        ("move zone --dry-run", 1, "zones.example.org: would move 1 object from".into()),
        ("move --all", 2, "zones.example.org: moved 1 object from".into()),
        ("move --all --cleanup --dry-run", 3, format!("would delete 2 objects at {KEYS} in cluster a\n")),
        ("move --all --cleanup", 3, format!("deleted 2 objects at {KEYS} in cluster a\n")),
        ("move --all --cleanup", 1, "there is no old copy".into()),
    ] {
        let output = replica.run(words).success();
        assert!(output.lines().count() == lines && output.contains(&expected), "{words}: {output}");
    }
    replica.await_pending_moves(0).await;
    replica.objects(ZONES).get("z").await.unwrap();
    for (words, code) in [("move", 2), ("move widgets.example.com --all", 2), ("move nothings.example.com", 1)] {
        assert_eq!(replica.run(words).code, Some(code), "{words}");
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_dry_run_writes_nothing() {
    let (a, b) = Direct::pair().await;
    let scene = Scene::on(&a, &b);
    scene.seed("", &["1", "2"]).await;
    let replica = scene.serve(IN_B);
    for request in [moving(), cleaning()] {
        let before = (a.revision().await, b.revision().await);
        let reports = replica.try_move(api::MoveRequest { dry_run: true, ..request }).await.unwrap();
        assert!(reports.iter().map(|report| (report.step(), report.objects)).eq([(Planned, 2)]), "{reports:?}");
        assert_eq!((a.revision().await, b.revision().await), before);
        if b.names(KEYS).await.is_empty() {
            replica.move_widgets().await;
            let has_ended = async || a.names("/registry/_stowage/moves/").await.is_empty().then_some(());
            eventually("the heartbeat has gone", has_ended).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_whole_server_goes_from_embedded_to_etcd_and_back() {
    let b = Direct::start().await;
    let scene = Scene::embedded().with("b", &b.url());
    let stored = Kind { group: "stored.io", ..WIDGETS };
    let first = scene.serve("");
    first.objects(crate::stored_crds::CRDS).create(&stored.crd()).await.unwrap();
    first.objects(stored).add("s", json!({})).await;
    let mut objects = first.add(&["0"]).await;
    drop(first);

    for (name, to, from) in [("1", "b", "a"), ("2", "a", "b")] {
        let rules = format!("default: {{cluster: {to}}}");
        let replica = scene.serve(&rules);
        assert_eq!((replica.items().await, replica.place().await), (objects.clone(), pending_in(from)));
        assert_eq!(replica.run("move --all").success().matches(": moved ").count(), 3);
        drop(replica);

        let alone = scene.without(from).serve(&rules);
        assert_eq!(alone.items().await, objects);
        alone.objects(stored).get("s").await.unwrap();
        alone.add(&[name]).await;
        objects = alone.items().await;
    }
    assert_eq!(b.names(KEYS).await, ["0", "1"]);
}
