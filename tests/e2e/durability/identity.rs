//! Which backup may replace which, and that no cluster is passed over in silence.

use std::fs;

use tempfile::tempdir;

use super::*;

async fn write(server: &Server, prefix: &str, count: usize) {
    for index in 0..count {
        server.objects(WIDGETS).add(&format!("{prefix}{index}"), json!({})).await;
    }
}

fn restored_from(backup: &Path) -> Server {
    let setup = fresh();
    restore(&setup, backup, &[]).success();
    setup.start()
}

#[tokio::test]
async fn a_blank_store_never_replaces_the_backup_of_a_lost_one() {
    let (lost, directory) = (fresh().start(), tempdir().unwrap());
    let nightly = directory.path().join("nightly");
    save(&lost, &nightly).success();
    write(&lost, "w", 2).await;
    save(&lost, &nightly).success();
    let lost = lost.crash_and_restart();
    save(&lost, &nightly).success();
    write(&lost, "later", 1).await;
    save(&lost, &nightly).success();

    let blank = fresh().start();
    assert_is_kept(&blank, &nightly, "another store");
    write(&blank, "w", 10).await;
    assert_is_kept(&blank, &nightly, "another store");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);

    let restored = restored_from(&nightly);
    save(&restored, &nightly).success();
    write(&restored, "new", 1).await;
    save(&restored, &nightly).success();
}

#[tokio::test]
async fn an_older_state_never_replaces_a_newer_backup_however_far_it_gets() {
    let (server, directory) = (fresh().start(), tempdir().unwrap());
    let [monday, tuesday] = ["monday", "tuesday"].map(|name| directory.path().join(name));
    write(&server, "w", 1).await;
    save(&server, &monday).success();
    let snapshot = fresh();
    fs::create_dir(snapshot.data_dir()).unwrap();
    server.signal("STOP");
    fs::copy(data_file(&server), snapshot.data_dir().join("main.redb")).unwrap();
    server.signal("CONT");
    write(&server, "later", 1).await;
    save(&server, &tuesday).success();

    for behind in [snapshot.start(), restored_from(&monday)] {
        assert_is_kept(&behind, &tuesday, "never had");
        write(&behind, "other", 5).await;
        assert_is_kept(&behind, &tuesday, "never had");
    }
    save(&restored_from(&tuesday), &monday).success();
}

#[tokio::test]
async fn a_backup_that_cannot_be_read_is_kept() {
    let (server, file) = (fresh().start(), tempfile::NamedTempFile::new().unwrap());
    save(&server, file.path()).success();
    fs::write(&file, b"stowage-backup\r\n\0\0\0\x09").unwrap();
    assert_is_kept(&server, file.path(), "format 9");
}

fn two_clusters() -> Setup {
    let clusters = ["main", "busy"].map(|name| format!("{{name: {name}, embedded: {{}}}}"));
    let rules = "default: {cluster: main}\noverrides: [{resource: widgets.example.com, cluster: busy}]";
    Setup::default().config(&storage_configuration(&clusters, rules)).test_kinds()
}

#[tokio::test]
async fn several_clusters_are_saved_and_restored_by_name() {
    let (server, directory) = (two_clusters().start(), tempdir().unwrap());
    let file = directory.path().join("backup");
    write(&server, "w", 1).await;
    let save_one = |name| stowage(&["backup", "--server", server.address(), "--cluster", name], &file);
    save_one("main").success();
    save_one("busy").fails("another store");
    let said = restore(&two_clusters(), &file, &[]).success();
    assert!(said.contains("cluster busy was not restored") && said.contains("does not exist"), "{said}");
}

#[tokio::test]
async fn a_file_that_is_removed_while_in_use_is_still_counted_and_saved() {
    let (server, directory) = (two_clusters().start(), tempdir().unwrap());
    write(&server, "w", 1).await;
    fs::remove_file(server.setup().data_dir().join("busy.redb")).unwrap();

    let top = Setup::default().run(&["top", "--window=0", "--server", server.address()]).success();
    assert!(top.contains("widgets.example.com"), "{top}");
    let (file, blank) = (directory.path().join("backup"), two_clusters());
    save(&server, &file).success();
    restore(&blank, &file, &[]).success();
    assert_eq!(names(&blank.start().objects(WIDGETS).list().await.unwrap().items), ["w0"]);
}
