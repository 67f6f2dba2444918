//! Data files and backups that the first release wrote. tests/data/format-1/README.md says what they hold.

use std::fs;

use api::EventType::{Added, Deleted, Modified};

use super::*;

fn fixture(name: &str) -> PathBuf {
    programs::project(&format!("tests/data/format-1/{name}"))
}

fn with_data_file(name: &str) -> (Setup, Vec<u8>) {
    let (setup, unpacked) = (fresh(), Command::new("gzip").arg("-dc").arg(fixture(name)).output().unwrap());
    assert!(unpacked.status.success());
    fs::create_dir(setup.data_dir()).unwrap();
    fs::write(setup.data_dir().join("main.redb"), &unpacked.stdout).unwrap();
    (setup, unpacked.stdout)
}

fn copy_of(name: &str) -> tempfile::NamedTempFile {
    let copy = tempfile::NamedTempFile::new().unwrap();
    fs::copy(fixture(name), &copy).unwrap();
    copy
}

async fn assert_is_whole(server: &Server) {
    let widgets = server.objects(WIDGETS);
    let items = widgets.list().await.unwrap().items;
    let found =
        Vec::from_iter(items.iter().map(|it| (name_of(it), version_of(it), it["spec"]["text"].as_str().unwrap())));
    assert_eq!(found, [("changed", "12", "three"), ("kept", "5", "some words")]);
    let mut watch = widgets.watch("6").await.unwrap();
    for (kind, name, version) in
        [(Modified, "changed", "7"), (Added, "gone", "8"), (Modified, "changed", "12"), (Deleted, "gone", "13")]
    {
        assert_eq!(version_of(&watch.expect(kind, name).await), version);
    }
    async { widgets.watch("5").await?.next().await }.await.refused("Expired");
    assert_eq!(version_of(&server.objects(ZONES).get("expiring").await.unwrap()), "11");
}

#[tokio::test]
async fn a_data_file_is_migrated_with_its_versions_and_history() {
    for name in ["closed.redb.gz", "killed.redb.gz"] {
        let server = with_data_file(name).0.start();
        assert!(server.log().contains("from format 1 to format 2"));
        assert_is_whole(&server).await;
        let server = server.crash_and_restart();
        assert!(!server.log().contains("from format 1"));
        assert_is_whole(&server).await;
        server.objects(WIDGETS).patch("kept", json!({"spec": {"size": 1}})).await.unwrap();
    }
}

#[tokio::test]
async fn a_read_only_server_serves_and_saves_it_and_changes_nothing() {
    for name in ["closed.redb.gz", "killed.redb.gz"] {
        let (setup, bytes) = with_data_file(name);
        let (server, nightly) = (setup.arg("--read-only").start(), copy_of("main.backup"));
        assert_is_whole(&server).await;
        save(&server, nightly.path()).success();
        save(&server, nightly.path()).success();
        assert!(fs::read(data_file(&server)).unwrap() == bytes);
    }
}

#[test]
fn damage_from_before_the_migration_gets_no_checksum() {
    let setup = with_data_file("closed.redb.gz").0;
    let file = setup.data_dir().join("main.redb");
    let damaged = change_a_byte(&file, "some words");
    setup.fail_to_start().fails("format 1 does not tell where");
    assert!(fs::read(file).unwrap() == damaged);
}

#[tokio::test]
async fn a_nightly_backup_goes_on_across_the_upgrade_only_for_the_same_store() {
    let server = with_data_file("closed.redb.gz").0.start();
    // No object is left as the backup has it.
    server.objects(WIDGETS).delete("kept").await.unwrap();
    server.objects(ZONES).delete("expiring").await.unwrap();
    assert_is_kept(&server, copy_of("other.backup").path(), "do not prove");
    let nightly = copy_of("main.backup");
    save(&server, nightly.path()).success();
    save(&server, nightly.path()).success();

    let blank = fresh().start();
    for writes in [0, 12] {
        for index in 0..writes {
            blank.objects(WIDGETS).add(&format!("w{index}"), json!({})).await;
        }
        assert_is_kept(&blank, copy_of("main.backup").path(), "do not prove");
    }
}

#[tokio::test]
async fn a_backup_restores_and_is_then_replaced() {
    let (setup, nightly) = (fresh(), copy_of("main.backup"));
    restore(&setup, nightly.path(), &[]).success();
    let server = setup.start();
    let widgets = server.objects(WIDGETS);
    assert_eq!(Vec::from_iter(widgets.list().await.unwrap().items.iter().map(version_of)), ["7", "8", "5"]);
    widgets.delete_all().await.unwrap();
    save(&server, nightly.path()).success();
}
