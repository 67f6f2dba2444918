//! `history` and `get --at`.

use super::*;
use crate::placement::scene::*;

on_every_backend!(each_retained_version_has_its_manager_and_its_difference);

async fn each_retained_version_has_its_manager_and_its_difference(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let first = widgets.add("a", json!({"size": 1})).await;
    widgets.add("ab", json!({})).await;
    let second = patch_as(&widgets, "editor", "a", json!({"spec": {"size": 2}})).await;
    patch_as(&widgets, "operator", "a", json!({"status": {"ready": true}})).await;
    let fourth = patch_as(&widgets, "editor", "a", json!({"spec": {"size": 3}})).await;
    widgets.delete("a").await.unwrap();

    let versions = ask(&server, "history widgets.example.com a");
    assert_eq!(column(&versions, "/change"), json!(["ADDED", "MODIFIED", "MODIFIED", "MODIFIED", "DELETED"]));
    assert_eq!(column(&versions, "/manager").as_array().unwrap()[1..], ["editor", "operator", "editor", ""]);
    assert_eq!(versions[1]["resourceVersion"], version_of(&second));
    assert!(versions[1]["diff"].as_str().unwrap().contains("-  size: 1\n+  size: 2\n"), "{versions}");
    for wanted in [&first, &second, &fourth] {
        let words = format!("get widgets.example.com a --show-managed-fields --at {}", version_of(wanted));
        assert_eq!(&ask(&server, &words), wanted);
    }
    let at = |words: &str, version: i64| run(&server, &format!("get widgets.example.com {words} --at {version}"));
    assert_eq!(at("-o name", number_of(&first)).success(), "widget.example.com/a\n");
    at("ab", number_of(&first)).fails("did not exist at version");
    at("a", number_of(&second) + 1_000_000).fails("later than the latest");
    run(&server, "history widgets.example.com never").fails("never");

    let kept = widgets.get("ab").await.unwrap();
    run(&server, "compact").success();
    at("a", number_of(&second)).fails("no longer retained");
    assert_eq!(column(&ask(&server, "history widgets.example.com/ab"), "/change"), json!(["EXISTING"]));
    assert_eq!(at("ab -o name", number_of(&kept)).success(), "widget.example.com/ab\n");
}

#[tokio::test]
async fn versions_are_those_that_clients_saw_across_a_move() {
    let replica = Scene::embedded().serve("");
    let before = replica.add(&["a"]).await.remove(0);
    replica.reload(IN_B).await;
    replica.move_widgets().await;
    let after = patch_as(&replica.widgets(), "editor", "a", json!({"spec": {"size": 2}})).await;
    let versions = ask(&replica, "history widgets.example.com a");
    assert_eq!(column(&versions, "/resourceVersion"), json!([version_of(&before), version_of(&after)]));
    for wanted in [before, after] {
        assert_eq!(
            ask(&replica, &format!("get widgets.example.com a --show-managed-fields --at {}", version_of(&wanted))),
            wanted
        );
    }
    let rows = ask(&replica, "top widgets.example.com --window 0");
    assert_eq!((column(&rows, "/cluster"), column(&rows, "/copy")), (json!(["b", "a"]), json!([false, true])));
}
