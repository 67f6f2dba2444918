//! A resource is served from where its objects are, whatever the configuration says. See docs/internals/placement.md.

mod addresses;
mod cohabitants;
mod default_cluster;
mod records;
mod removal;
mod replicas;
pub mod scene;
mod settlements;

use api::EventType::Added;

use self::scene::*;
use crate::support::*;

pub const PAIR: &str = "cohabitation: [[widgets.example.com, widgets.legacy.example.com]]";
pub const REVERSED_PAIR: &str = "cohabitation: [[widgets.legacy.example.com, widgets.example.com]]";

/// The rules before and after, and where the latter want the widgets.
const CHANGES: [(&str, &str, &str); 3] = [
    ("", IN_B, "b:/registry/example.com/widgets/"),
    ("", ELSEWHERE, "a:/elsewhere/example.com/widgets/"),
    (PAIR, REVERSED_PAIR, "a:/registry/legacy.example.com/widgets/"),
];

async fn assert_pending(replica: &Replica, wanted: &str, objects: &[Value]) {
    assert_eq!(replica.items().await, objects, "{wanted}");
    let route = replica.explain(WIDGETS).await;
    assert_eq!(format!("{}:{}", route.cluster.unwrap().value, route.key), wanted);
    assert_eq!(replica.place().await, pending_in("a"), "{wanted}");
    replica.logged("a move is pending: widgets.").await;
    replica.await_pending_moves(1).await;
}

#[tokio::test]
async fn after_a_reload_a_resource_is_served_from_its_data_and_a_move_is_pending() {
    for (before, after, wanted) in CHANGES {
        let replica = Scene::embedded().serve(before);
        let mut objects = replica.add(&["old"]).await;
        replica.reload(after).await;
        assert_pending(&replica, wanted, &objects).await;
        let mut watcher = replica.widgets().watch(version_of(&objects[0])).await.unwrap();
        objects.extend(replica.add(&["young"]).await);
        watcher.expect(Added, "young").await;

        replica.reload(before).await;
        assert_eq!((replica.place().await, replica.items().await), (settled_in("a"), objects));
        replica.await_pending_moves(0).await;
    }
}

#[tokio::test]
async fn after_a_restart_a_resource_is_served_from_its_data_until_it_is_moved() {
    for (before, after, wanted) in CHANGES {
        let scene = Scene::embedded();
        let objects = scene.seed(before, &["old"]).await;
        let replica = scene.serve(after);
        assert_pending(&replica, wanted, &objects).await;
        replica.add(&["young"]).await;

        assert_eq!(replica.move_widgets().await.objects, 2);
        assert_eq!(replica.place().await, (wanted.to_owned(), false));
        replica.await_pending_moves(0).await;
        drop(replica);
        assert_eq!(names(&scene.serve(after).items().await), ["old", "young"]);
    }
}

#[tokio::test]
async fn the_explain_command_says_where_the_objects_are() {
    let scene = Scene::embedded();
    scene.seed("", &["w"]).await;
    let replica = scene.serve(IN_B);
    let text = replica.run("explain widgets.example.com").success();
    assert!(text.contains(&format!("{KEYS} in cluster a; a move is pending")), "{text}");
    let route: Value = serde_json::from_str(&replica.run("explain widgets.example.com -o json").success()).unwrap();
    let said = json!([route["cluster"]["value"], route["placement"]["cluster"], route["movePending"]]);
    assert_eq!(said, json!(["b", "a", true]));

    replica.reload(ELSEWHERE).await;
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_stowage"));
    command.args(["explain", "widgets.example.com", "w", "-n", "default"]).env("STOWAGE_SERVER", replica.address());
    let text = Finished::run(&mut command).success();
    assert!(text.contains("/elsewhere/example.com/widgets/default/w\n"), "{text}");
    assert!(text.contains(&format!("{} in cluster a; a move is pending", key("w"))), "{text}");
}

#[tokio::test]
async fn an_empty_resource_follows_and_its_versions_go_on_rising() {
    for (before, after, wanted) in CHANGES {
        for restarts in [false, true] {
            let scene = Scene::embedded();
            let mut replica = scene.serve(before);
            let gone = replica.add(&["gone"]).await.remove(0);
            replica.widgets().delete("gone").await.unwrap();
            if restarts {
                drop(replica);
                replica = scene.serve(after);
            } else {
                replica.reload(after).await;
            }
            // At once, so that it may come before the survey.
            let first = replica.add(&["first"]).await;
            assert_eq!(replica.place().await, (wanted.to_owned(), false), "restarts: {restarts}");
            assert_eq!(replica.items().await, first);
            assert!(number_of(&first[0]) > number_of(&gone));
            assert!(!replica.log().contains("a move is pending"));
        }
    }
}

#[tokio::test]
async fn a_resource_that_was_only_read_has_no_place_to_leave() {
    let replica = Scene::embedded().serve("");
    assert!(replica.items().await.is_empty());
    replica.reload(IN_B).await;
    let added = replica.add(&["w"]).await;
    assert_eq!((replica.place().await, replica.items().await), (settled_in("b"), added));
}
