//! Somebody once ran `serve` on an etcd, and widgets were later split off with kube-apiserver's flag.

use super::*;
use crate::registrations::{FLUNDERS, register, registration};

const RECORDS: &str = "/registry/_stowage/";

/// `a` has our records and `stale`, and `b` has `fresh`.
async fn split() -> (Direct, Direct) {
    let (a, b) = Direct::pair().await;
    let server = Setup::default().test_kinds().arg(format!("--etcd-servers={}", a.url())).start();
    server.objects(WIDGETS).add("stale", json!({})).await;
    b.plant("fresh").await;
    (a, b)
}

fn with_flags(a: &Direct, b: &Direct) -> Setup {
    let overrides = format!("--etcd-servers-overrides=example.com/widgets#{}", b.url());
    Setup::default().test_kinds().arg(format!("--etcd-servers={}", a.url())).arg(overrides)
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_read_only_server_shows_no_stale_copy_and_forget_settles_it() {
    let (a, b) = split().await;
    let revisions = (a.revision().await, b.revision().await);
    let reader = with_flags(&a, &b).arg("--read-only").start();
    reader.objects(WIDGETS).list().await.refused("ServiceUnavailable").mentions("placement forget");
    reader.objects(WIDGETS).get("stale").await.refused("ServiceUnavailable");
    drop(reader);

    with_flags(&a, &b).run(&["placement", "forget", "default", "--dry-run"]).success();
    assert_eq!((a.revision().await, b.revision().await), revisions);
    with_flags(&a, &b).run(&["placement", "forget", "default"]).success();
    assert_eq!((a.names(RECORDS).await, a.names(KEYS).await), (vec![], vec!["stale".to_owned()]));
    let reader = with_flags(&a, &b).arg("--read-only").start();
    assert_eq!(names(&reader.objects(WIDGETS).list().await.unwrap().items), ["fresh"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_server_that_writes_serves_the_split_off_objects_after_adopt() {
    let (a, b) = split().await;
    let server = with_flags(&a, &b).start();
    let widgets = server.objects(WIDGETS);
    widgets.create(&WIDGETS.object("early", json!({}))).await.refused("ServiceUnavailable").mentions(ADOPT);
    Setup::default().run(&["placement", "adopt", "widgets.example.com", "--server", server.address()]).success();
    widgets.add("young", json!({})).await;
    assert_eq!(names(&widgets.list().await.unwrap().items), ["fresh", "young"]);
    assert_eq!(b.names(KEYS).await, ["fresh", "young"]);
    assert_eq!(a.names(KEYS).await, ["stale"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn forget_needs_force_to_lose_a_move_or_a_registration() {
    for has_moved in [true, false] {
        let a = Direct::start().await;
        let scene = Scene::embedded().with("a", &a.url());
        let replica = scene.serve("");
        replica.add(&["old"]).await;
        if has_moved {
            replica.reload(IN_B).await;
            replica.move_widgets().await;
        } else {
            register(&replica, registration(FLUNDERS, api::Scope::Namespaced)).await.unwrap();
        }
        drop(replica);

        let run = scene.setup("").run(&["placement", "forget", "a"]);
        assert!(run.code == Some(1) && run.stderr.contains("--force"), "{run:?}");
        assert!(a.get(RECORD).await.is_some());
        scene.setup("").run(&["placement", "forget", "a", "--force"]).success();
        assert_eq!((a.names(RECORDS).await, a.names(KEYS).await), (vec![], vec!["old".to_owned()]));
    }
}
