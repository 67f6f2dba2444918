//! `stowage placement`, and the gauge of blocked resources.

use super::*;

#[tokio::test]
async fn each_resource_is_listed_with_its_cluster_state_and_old_copies() {
    let replica = Scene::embedded().serve("");
    replica.add(&["w"]).await;
    replica.objects(ZONES).add("z", json!({})).await;
    let table = replica.run("placement").success();
    assert!(table.split_whitespace().take(6).eq(["RESOURCE", "CLUSTER", "KEYS", "STATE", "OLD", "COPIES"]), "{table}");
    assert_eq!(row(&table, WIDGETS)[1..4], ["a", KEYS, "Serving"]);
    assert_eq!(row(&table, ZONES)[1..4], ["a", "/registry/example.org/zones/", "Serving"]);
    assert!(!table.contains("gadgets"), "{table}");

    replica.reload(IN_B).await;
    assert_eq!(row(&replica.run("placement").success(), WIDGETS)[1..4], ["a", KEYS, "MovePending"]);
    replica.move_widgets().await;
    let table = replica.run("placement widgets.example.com").success();
    assert_eq!(row(&table, WIDGETS)[1..4], ["b", KEYS, "Serving"]);
    assert!(row(&table, WIDGETS)[4..].concat().contains(KEYS) && !table.contains("zones"), "{table}");

    replica.run("move widgets.example.com --cleanup").success();
    let table = replica.run("placement").success();
    assert!(!row(&table, WIDGETS)[4..].concat().contains(KEYS), "{table}");
    let json: Value = serde_json::from_str(&replica.run("placement -o json").success()).unwrap();
    assert!([WIDGETS, ZONES].iter().all(|kind| json.to_string().contains(&kind.resource())), "{json}");
    assert_eq!(replica.run("placement nothings.example.com").code, Some(1));
    await_line(&replica, "/metrics", "stowage_blocked_resources 0").await;
}

#[tokio::test]
async fn the_gauge_counts_blocked_resources_that_nobody_has_asked_for() {
    let (scene, rules) = (Scene::embedded(), "overrides: [{resource: '*.example.com', cluster: b}]");
    let replica = scene.serve(rules);
    replica.add(&["w"]).await;
    replica.objects(GADGETS).add("g", json!({})).await;
    drop(replica);
    fs::remove_file(scene.file_of("b")).unwrap();

    let replica = scene.serve(rules);
    await_line(&replica, "/metrics", "stowage_blocked_resources 2").await;
    replica.run(ACCEPT).success();
    await_line(&replica, "/metrics", "stowage_blocked_resources 1").await;
}

#[tokio::test]
async fn a_resource_that_is_served_cannot_be_settled() {
    let scene = Scene::embedded();
    scene.seed("", &["old"]).await;
    let replica = scene.serve(IN_B);
    replica.move_widgets().await;
    replica.add(&["young"]).await;
    let objects = replica.items().await;
    for command in [ACCEPT, ADOPT, REVERT] {
        assert_eq!(replica.run(command).code, Some(1), "{command}");
    }
    assert_eq!(replica.items().await, objects);
}
