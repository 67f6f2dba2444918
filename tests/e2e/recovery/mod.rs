//! Records and clusters that disagree give the right objects, or a refusal that names the command which settles it.

mod abandon;
mod blank;
mod etcd_restores;
mod listing;
mod room;
mod silence;
mod sources;
mod split;
mod starts;
mod targets;

use std::fs;

use crate::operations::await_line;
use crate::placement::scene::*;
use crate::support::*;

const ACCEPT: &str = "placement accept widgets.example.com";
const ADOPT: &str = "placement adopt widgets.example.com";
const REVERT: &str = "placement revert widgets.example.com";

/// Moves `old` from where the first rules put it to where the second do, adds `young`, and puts that cluster's file back
/// as it was before the move. Gives the objects that were served last.
async fn restore_after_move(scene: &Scene, (before, after): (&str, &str), cluster: &str) -> Vec<Value> {
    scene.seed(before, &["old"]).await;
    // A cluster gets its file once a rule names it.
    scene.serve(after).items().await;
    let file = fs::read(scene.file_of(cluster)).unwrap();
    let replica = scene.serve(after);
    replica.move_widgets().await;
    replica.add(&["young"]).await;
    let objects = replica.items().await;
    drop(replica);
    fs::write(scene.file_of(cluster), file).unwrap();
    objects
}

/// Every kind of call on widgets is refused with these words, and nothing can move or delete them.
async fn assert_blocked(replica: &Replica, words: &[&str]) {
    let widgets = replica.widgets();
    let assert_refused = |outcome: Result<(), tonic::Status>| {
        words.iter().fold(outcome.refused("ServiceUnavailable"), |refusal, word| refusal.mentions(word));
    };
    assert_refused(widgets.list().await.map(drop));
    for outcome in [
        widgets.list_with(|request| request.resource_version = "0".into()).await.map(drop),
        widgets.get("old").await.map(drop),
        widgets.create(&WIDGETS.object("early", json!({}))).await.map(drop),
        widgets.delete_all().await.map(drop),
        async { widgets.watch("").await?.next().await }.await.map(drop),
    ] {
        assert_refused(outcome);
    }
    for command in ["move widgets.example.com", "move widgets.example.com --cleanup"] {
        let run = replica.run(command);
        assert_eq!(run.code, Some(1), "{command}: {run:?}");
    }
    let table = replica.run("placement").success();
    assert!(row(&table, WIDGETS).contains(&"Blocked") && words.iter().all(|word| table.contains(word)), "{table}");
    await_line(replica, "/metrics", "stowage_blocked_resources 1").await;
}

/// Runs the command. The widgets then have these names, and versions above all that clients `had`.
async fn settle(replica: &Replica, command: &str, expected: &[&str], had: &[Value]) {
    replica.run(command).success();
    let page = replica.widgets().list().await.unwrap();
    assert_eq!(names(&page.items), expected, "after {command}");
    for version in page.items.iter().map(version_of).chain([&*page.resource_version]) {
        assert!(number(version) > highest(had), "{version} after {command}, and before it {}", highest(had));
    }
    replica.add(&["probe"]).await;
    replica.widgets().delete("probe").await.unwrap();
    await_line(replica, "/metrics", "stowage_blocked_resources 0").await;
}

fn highest(objects: &[Value]) -> i64 {
    objects.iter().map(number_of).max().unwrap_or(0)
}

/// The words in a resource's line of `stowage placement`.
#[track_caller]
fn row(table: &str, kind: Kind) -> Vec<&str> {
    let mut rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.find(|row| row.first() == Some(&&*kind.resource())).unwrap_or_else(|| panic!("no {}:\n{table}", kind.plural))
}

/// The message of a server that did not start.
#[track_caller]
fn refused_start(setup: &Setup, cause: &str) -> String {
    let run = setup.fail_to_start();
    assert!(run.code == Some(1) && run.stderr.contains(cause), "expected {cause:?}: {run:?}");
    run.stderr
}
