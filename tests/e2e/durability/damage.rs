//! A changed byte in the data file is never served or saved, and there is a way on.

use std::fs;

use tempfile::tempdir;

use super::*;

/// A copy of a store in which `text` has changed.
async fn damaged_at(text: &str) -> Setup {
    let (server, setup) = (fresh().start(), fresh());
    server.objects(WIDGETS).add("intact", json!({})).await;
    server.objects(WIDGETS).add("struck", json!({"text": "some words"})).await;
    let (file, copy) = (data_file(&server), setup.data_dir().join("main.redb"));
    // Its directory goes with the server, so the file is held by a second name.
    fs::create_dir(setup.data_dir()).unwrap();
    fs::hard_link(file, &copy).unwrap();
    server.stop("TERM").success();
    change_a_byte(&copy, text);
    setup
}

#[tokio::test]
async fn a_damaged_value_costs_only_its_object() {
    let (mut server, directory) = (damaged_at("some words").await.start(), tempdir().unwrap());
    let backup = directory.path().join("backup");
    assert!(server.log().contains("widgets/default/struck at revision"));
    for name in ["before-a-crash", "after-it"] {
        let widgets = server.objects(WIDGETS);
        widgets.get("struck").await.refused("StorageReadError").mentions("default/struck");
        widgets.list().await.refused("StorageReadError");
        widgets.patch("struck", json!({"spec": {"size": 1}})).await.refused("StorageReadError");
        widgets.get("intact").await.unwrap();
        widgets.add(name, json!({})).await;
        save(&server, &backup).fails("default/struck is damaged");
        assert!(!backup.exists());
        server = server.crash_and_restart();
    }
    stowage(&["delete", "--server", server.address(), "--unreadable", "widgets.example.com"], Path::new("struck"))
        .success();
    assert_eq!(server.objects(WIDGETS).list().await.unwrap().items.len(), 3);
    save(&server, &backup).success();
}

#[tokio::test]
async fn a_damaged_key_stops_the_start_and_the_rest_can_be_salvaged() {
    let (setup, directory) = (damaged_at("default/struck").await, tempdir().unwrap());
    let (file, backup) = (setup.data_dir().join("main.redb"), directory.path().join("backup"));
    let before = fs::read(&file).unwrap();
    setup.fail_to_start().fails("--salvage");
    let said = stowage(&["backup", "--salvage", file.to_str().unwrap()], &backup).success();
    assert!(said.contains("left out /registry/example.com/widgets/default/strucj"), "{said}");
    assert!(fs::read(&file).unwrap() == before);
    restore(&setup, &backup, &["--force"]).success();
    assert_eq!(names(&setup.start().objects(WIDGETS).list().await.unwrap().items), ["intact"]);
}
