//! A move's source is restored from before the move, and so claims the resource again.

use super::*;

const TO_B: (&str, &str) = ("", IN_B);

#[tokio::test]
async fn the_old_configuration_does_not_hide_what_the_target_has_had_since() {
    for (command, expected, loser) in [(ADOPT, &["old", "young"][..], "a"), (ACCEPT, &["old"], "b")] {
        let scene = Scene::embedded();
        let had = restore_after_move(&scene, TO_B, "a").await;
        scene.serve_with("", &["--read-only"]).widgets().list().await.refused("ServiceUnavailable");
        let replica = scene.serve("");
        assert_blocked(&replica, &[ACCEPT, ADOPT]).await;
        settle(&replica, command, expected, &had).await;
        drop(replica);

        for rules in ["", IN_B] {
            let replica = scene.serve(rules);
            assert_eq!(names(&replica.items().await), expected, "after {command}, with {rules:?}");
            let plan = replica.run("move widgets.example.com --cleanup --discard-changes --dry-run").success();
            assert!(plan.contains(&format!("{KEYS} in cluster {loser}")), "after {command}: {plan}");
        }
    }
}

#[tokio::test]
async fn the_new_configuration_needs_no_command() {
    let scene = Scene::embedded();
    let had = restore_after_move(&scene, TO_B, "a").await;
    let replica = scene.serve(IN_B);
    assert_eq!((replica.items().await, replica.place().await), (had, settled_in("b")));
}

#[tokio::test]
async fn a_source_that_was_written_again_is_not_dropped_in_silence() {
    let scene = Scene::embedded();
    let had = restore_after_move(&scene, TO_B, "a").await;
    scene.without("b").seed("", &["stray"]).await;
    let replica = scene.serve(IN_B);
    assert_blocked(&replica, &[ACCEPT, ADOPT]).await;
    settle(&replica, ADOPT, &["old", "young"], &had).await;
}

#[tokio::test]
async fn the_record_outranks_a_restored_source_that_is_not_the_default_cluster() {
    let scene = Scene::embedded();
    let had = restore_after_move(&scene, (IN_B, ""), "b").await;
    let replica = scene.serve(IN_B);
    assert_eq!((replica.items().await, replica.place().await), (had, pending_in("a")));
    let refusal = replica.try_move(moving()).await.unwrap_err();
    assert!(refusal.message().contains("--discard-changes"), "{refusal}");
    replica.try_move(api::MoveRequest { discard_changes: true, ..moving() }).await.unwrap();
    assert_eq!(replica.place().await, settled_in("b"));
    assert_eq!(names(&replica.items().await), ["old", "young"]);
}
