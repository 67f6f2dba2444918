//! PostgreSQL as a cluster, beyond what every backend does. See docs/how-to/postgres.md.

use crate::placement::scene::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs etcd and PostgreSQL"]
async fn a_move_to_it_and_from_it_keeps_every_version_and_every_watch() {
    let (postgres, etcd) = (Postgres::start(), Direct::start().await);
    let replica = Scene::embedded().in_postgres("b", &postgres).with("c", &etcd.url()).serve("");
    let mut objects = replica.add(&["0"]).await;
    let mut watch = replica.widgets().watch(version_of(&objects[0])).await.unwrap();
    for (name, cluster) in [("1", "b"), ("2", "c"), ("3", "b"), ("4", "a")] {
        replica.reload(&format!("overrides: [{{resource: widgets.example.com, cluster: {cluster}}}]")).await;
        replica.move_widgets().await;
        assert_eq!((replica.items().await, replica.place().await), (objects.clone(), settled_in(cluster)));
        objects.extend(replica.add(&[name]).await);
        assert_eq!(watch.next().await.unwrap().object, objects[objects.len() - 1]);
    }
    assert!(objects.iter().map(number_of).is_sorted());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn after_a_restore_versions_are_higher_and_old_ones_have_expired() {
    for is_running in [true, false] {
        let postgres = Postgres::start();
        let scene = Scene::embedded().in_postgres("a", &postgres).without("b");
        let replica = scene.serve("");
        replica.add(&["kept"]).await;
        postgres.run("pg_dump", &["--format=custom", "--file=dump", "stowage"]);
        let lost = number_of(&replica.add(&["lost"]).await[0]);
        let replica = is_running.then_some(replica);
        postgres.run("pg_restore", &["--clean", "--single-transaction", "--dbname=stowage", "dump"]);
        let replica = replica.unwrap_or_else(|| scene.serve(""));
        let items = eventually("it is served", async || replica.widgets().list().await.ok()).await.items;
        assert!(names(&items) == ["kept"] && number_of(&items[0]) > lost, "{items:?}");
        assert!(number_of(&replica.add(&["new"]).await[0]) > number_of(&items[0]));
        replica.logged("was restored or replaced").await;
    }
}

#[test]
fn a_password_is_shown_nowhere() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "hunter2\n").unwrap();
    let view = |members: &str| {
        let cluster = format!("{{name: main, postgres: {{{members}}}}}");
        Setup::default().config(&storage_configuration(&[cluster], "")).run(&["config", "view"])
    };
    let shown = view(&format!("url: 'postgres://me@db/state', passwordFile: {:?}", file.path())).success();
    assert!(shown.contains("postgres://me@db:5432/state?sslmode=verify-full") && !shown.contains("hunter2"), "{shown}");
    for (members, why) in [
        ("url: 'postgres://me:hunter2@db/state'", "passwordFile"),
        ("url: 'postgres://me@db/state', password: hunter2", "passwordFile"),
        ("url:postgres://me:hunter2@db/state", "put a space"),
        ("url: 'postgres://me@db/state', password:hunter2", "put a space"),
        ("url: ['postgres://me:hunter2@db/state']", "url"),
        ("url: 'postgres://me@localhost/state', tls: {caFile: ca.crt}", "would not be used"),
    ] {
        let refused = view(members);
        assert!(refused.code == Some(1) && refused.stderr.contains(why), "{members}: {}", refused.stderr);
        assert!(!refused.stderr.contains("hunter2"), "{}", refused.stderr);
    }
    for words in [
        ["import", "--from=postgres://db/kine?password=hunter2"],
        ["serve", "--etcd-servers=postgres://me:hunter2,more@db/kine"],
        ["serve", "--etcd-servers-overrides=/events#https://me:hunter2,more@db"],
    ] {
        let refused = Setup::default().run(&words);
        refused.fails("cannot hold a user or a password");
        assert!(!refused.stderr.contains("hunter2"), "{}", refused.stderr);
    }
}

#[test]
fn a_check_warns_of_a_password_file_that_is_missing() {
    let cluster = "{name: main, postgres: {url: 'postgres://me@db/state', passwordFile: missing}}".to_owned();
    let setup = Setup::default().config(&storage_configuration(&[cluster], ""));
    setup.run(&["config", "check"]).exits(0, "missing");
    setup.run(&["config", "check", "--strict"]).fails("1 warning");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_reload_to_a_login_that_is_turned_down_is_refused() {
    let postgres = Postgres::start();
    let scene = Scene::embedded().in_postgres("a", &postgres);
    let replica = scene.serve("");
    replica.add(&["before"]).await;
    let as_nobody = format!("postgres: {{url: 'postgres://nobody@{}/stowage'}}", postgres.address());
    replica.reload_as(&scene.declaring("a", &as_nobody), "", "though it answers with the settings in use").await;
    replica.add(&["after"]).await;
}
