//! `rewrite --all` and `rewrite --check`.

use super::*;
use crate::placement::scene::*;

on_every_backend!(the_check_fails_until_nothing_is_left_under_the_old_key);

async fn the_check_fails_until_nothing_is_left_under_the_old_key(backend: &Backend) {
    let keys = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&keys, encryption(&["one"])).unwrap();
    let server = backend.setup("").test_kinds().arg("-c").arg(keys.path()).start();
    for (kind, name) in [(WIDGETS, "a"), (WIDGETS, "b"), (GADGETS, "plain")] {
        server.objects(kind).add(name, json!({})).await;
    }
    run(&server, "rewrite --check").success();
    std::fs::write(&keys, encryption(&["two", "one"])).unwrap();
    let server = server.crash_and_restart();
    server.objects(WIDGETS).add("c", json!({})).await;
    run(&server, "rewrite --check").fails("2 widgets.example.com are under aesgcm:one");

    let passes = ask(&server, "rewrite --all");
    assert_eq!(column(&passes, "/resource"), json!(["gadgets.example.com", "widgets.example.com"]));
    assert_eq!(column(&passes, "/byKey"), json!([{"identity": 1}, {"aesgcm:one": 2, "aesgcm:two": 1}]));
    assert_eq!(column(&passes, "/rewritten"), json!([0, 2]));
    assert_eq!(passes[1]["byVersion"], json!({"example.com/v1": 3}));
    run(&server, "rewrite --check").fails("2 earlier values of widgets.example.com under aesgcm:one are retained");
    run(&server, "compact").success();
    assert_eq!(column(&ask(&server, "rewrite --check")["keys"], "/key"), json!(["aesgcm:two"]));
}

#[tokio::test]
async fn the_check_fails_while_a_move_has_left_a_copy() {
    let keys = format!("\n---\n{}", encryption(&["one"]));
    let replica = Scene::embedded().serve(&keys);
    replica.add(&["a"]).await;
    replica.reload(&format!("{IN_B}{keys}")).await;
    replica.move_widgets().await;
    run(&replica, "rewrite --check").fails("1 widgets.example.com are in an old copy in cluster a");
    replica.try_move(cleaning()).await.unwrap();
    run(&replica, "rewrite --check").success();
}
