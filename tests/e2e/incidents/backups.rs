//! One backup of a whole installation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tempfile::TempDir;

use super::*;
use crate::placement::scene::*;

on_every_backend!(ignore = "needs etcd and PostgreSQL"; three_kinds_of_cluster_restore_into_one);

const SPREAD: &str =
    "overrides: [{resource: widgets.example.com, cluster: b}, {resource: gadgets.example.com, cluster: c}]";

/// Counts up in a widget, a gadget and a zone, in that order. Gives the highest version that it saw.
fn count_up(server: &Server, stop: &Arc<AtomicBool>) -> tokio::task::JoinHandle<i64> {
    let (all, stop) = ([WIDGETS, GADGETS, ZONES].map(|kind| server.objects(kind)), stop.clone());
    tokio::spawn(async move {
        let mut highest = 0;
        for turn in (1..).take_while(|_| !stop.load(Relaxed)) {
            for objects in &all {
                highest =
                    highest.max(number_of(&objects.patch("counter", json!({"spec": {"turn": turn}})).await.unwrap()));
            }
        }
        highest
    })
}

async fn add_counters(server: &Server) {
    for kind in [WIDGETS, GADGETS, ZONES] {
        server.objects(kind).add("counter", json!({"turn": 0})).await;
    }
}

async fn save(server: &Server, file: &str) {
    let words = format!("backup {file} --server {}", server.address());
    tokio::task::spawn_blocking(move || offline(&words)).await.unwrap().success();
}

/// No instant had a later counter ahead of an earlier one, or more than one turn behind.
fn assert_of_one_instant(reader: &Setup, file: &str) {
    let counters = ["get", "widgets.example.com,gadgets,zones", "counter", "-o", "json", "--snapshot", file];
    let turns: [i64; 3] =
        serde_json::from_value(column(&json_of(reader.run(&counters))["items"], "/spec/turn")).unwrap();
    assert!(turns[0] >= turns[1] && turns[1] >= turns[2] && turns[0] - turns[2] <= 1, "{turns:?}");
}

async fn three_kinds_of_cluster_restore_into_one(target: &Backend) {
    let (etcd, postgres, directory) = (Direct::start().await, Postgres::start(), TempDir::new().unwrap());
    let keys = encryption(&["one"]);
    let source =
        Scene::embedded().with("b", &etcd.url()).in_postgres("c", &postgres).serve(&format!("{SPREAD}\n---\n{keys}"));
    add_counters(&source).await;
    let secret = source.widgets().add("secret", json!({"word": "swordfish"})).await;
    let (stop, file) = (Arc::default(), directory.path().join("saved").display().to_string());
    let writer = count_up(&source, &stop);
    for _ in 0..3 {
        save(&source, &file).await;
        assert_of_one_instant(&Setup::default().test_kinds().config(&keys), &file);
    }
    stop.store(true, Relaxed);
    let highest = writer.await.unwrap();
    assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("swordfish"));

    let setup = target.setup("").test_kinds().config(&keys);
    let restore = ["restore", &file, "--data-dir=data"];
    setup.run(&restore).success();
    setup.run(&[&restore[..], &["--force"]].concat()).fails("is not empty");
    let restored = setup.start();
    let widgets = restored.objects(WIDGETS);
    let back = widgets.get("secret").await.unwrap();
    assert!(number_of(&back) > highest);
    assert_eq!(unversioned(back), unversioned(secret.clone()));
    widgets.replace(&secret).await.refused("Conflict");
    for kind in [WIDGETS, GADGETS, ZONES] {
        assert!(
            number_of(&restored.objects(kind).patch("counter", json!({"spec": {"turn": -1}})).await.unwrap()) > highest
        );
    }
    save(&restored, &format!("{file}-again")).await;
}

#[tokio::test]
async fn a_backup_during_moves_has_every_object_once_and_keeps_its_placement() {
    let (source, directory) = (Scene::embedded().serve(""), TempDir::new().unwrap());
    add_counters(&source).await;
    for index in 0..300 {
        source.widgets().add(&format!("w{index}"), json!({"filler": "x".repeat(5000)})).await;
    }
    let (stop, file) = (Arc::default(), directory.path().join("saved").display().to_string());
    let (writer, reader) = (count_up(&source, &stop), Setup::default().test_kinds());
    for rules in [IN_B, "", IN_B] {
        source.reload(rules).await;
        let (has_moved, mut files) = (AtomicBool::new(false), Vec::new());
        let moving = async {
            source.move_widgets().await;
            has_moved.store(true, Relaxed);
        };
        let saving = async {
            while !has_moved.load(Relaxed) {
                let file = format!("{file}-{}", files.len());
                save(&source, &file).await;
                files.push(file);
            }
        };
        tokio::join!(moving, saving);
        for file in files {
            assert_of_one_instant(&reader, &file);
            assert_eq!(
                reader
                    .run(&["get", "widgets.example.com", "-o", "name", "--snapshot", &file])
                    .success()
                    .lines()
                    .count(),
                301
            );
        }
    }
    stop.store(true, Relaxed);
    writer.await.unwrap();
    save(&source, &file).await;

    let blank = Scene::embedded();
    blank.setup("").run(&["restore", &file]).success();
    let restored = blank.serve("");
    assert_eq!((restored.items().await.len(), restored.place().await), (301, pending_in("b")));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_blank_installation_does_not_replace_the_backup() {
    let directory = TempDir::new().unwrap();
    let words = format!("backup {}/saved", directory.path().display());
    let [saved, blank] = [(); 2].map(|()| Backend::Etcd(Etcd::start()));
    let server = saved.serve();
    add_counters(&server).await;
    run(&server, &words).success();
    run(&blank.serve(), &words).fails("It was left as it is");
    run(&server, &words).success();
}

#[tokio::test]
async fn each_restore_passes_the_one_before_it_whichever_backup_it_takes() {
    let (first, directory) = (Scene::embedded().serve(""), TempDir::new().unwrap());
    let [older, newer] = ["older", "newer"].map(|name| directory.path().join(name).display().to_string());
    let mut highest = number_of(&first.add(&["a"]).await[0]);
    save(&first, &older).await;
    for (turn, file) in [&older, &newer, &older, &older].into_iter().enumerate() {
        // The versions follow the clock's seconds.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        let blank = Scene::embedded();
        blank.setup("").run(&["restore", file]).success();
        let restored = blank.serve("");
        assert!(number_of(&restored.items().await[0]) > highest, "turn {turn}");
        highest = number_of(&restored.add(&[&format!("b{turn}")]).await[0]);
        if turn == 0 {
            save(&restored, &newer).await;
        }
    }
}
