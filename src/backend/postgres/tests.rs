//! What is particular to PostgreSQL. The contract has the rest.

use std::time::Duration;

use futures::future::join_all;

use super::Postgres;
use crate::backend::contract::{all, changes, commit, create, eventually, get, next, postgres_at, write};
use crate::backend::test_postgres::Postgres as Server;
use crate::backend::test_proxy::Proxy;
use crate::backend::*;

fn open(server: &Server) -> Postgres {
    Postgres::new(postgres_at(&server.url()), true).unwrap()
}

async fn refusal(backend: &Postgres) -> String {
    match backend.swap(create("/a/refused")).await {
        Err(Error::Unavailable(why)) => why,
        other => panic!("not refused: {other:?}"),
    }
}

async fn await_unhealthy(backend: &Postgres, why: &str) {
    eventually(why, async || backend.health().await[0].state.as_ref().is_err_and(|it| it.contains(why))).await;
}

async fn await_healthy(backend: &Postgres) {
    eventually("it answers", async || backend.health().await[0].state.is_ok()).await;
}

async fn cluster_id(backend: &Postgres) -> u64 {
    await_healthy(backend).await;
    backend.sample_history().await.unwrap().cluster_id
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_that_start_together_number_their_shared_commits_without_a_gap() {
    let server = Server::start();
    let replicas = [(); 4].map(|()| open(&server));
    let mut watches = join_all(replicas.iter().map(|it| it.watch(all().range, Revision(1)))).await;
    let keys = Vec::from_iter((0..400).map(|number| format!("/a/{number}")));
    let written = join_all(keys.iter().zip(replicas.iter().cycle()).map(|(key, it)| commit(it, create(key)))).await;
    for watch in &mut watches {
        let seen = changes(watch.as_deref_mut().unwrap(), 400).await;
        assert!(seen.iter().map(|change| change.revision.0).eq(2..402));
        assert!(keys.iter().zip(&written).all(|(key, revision)| seen[revision.0 as usize - 2].key == key));
    }
    let commits: usize = server.sql("SELECT count(DISTINCT xmin::text) FROM stowage.log").parse().unwrap();
    assert!(commits < 40, "{commits} commits");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_watch_needs_no_notification_and_believes_none() {
    let server = Server::start();
    let backend = open(&server);
    let mut watch = backend.watch(all().range, Revision(1)).await.unwrap();
    server.sql("NOTIFY stowage, '99'; NOTIFY stowage, 'nonsense'");
    server.sql("INSERT INTO stowage.log VALUES (2, NULL, now(), NULL, '/a/quiet', 'value')");
    assert_eq!(changes(&mut *watch, 1).await[0].key, "/a/quiet");
    assert_eq!((commit(&backend, create("/a/x")).await, backend.restores()), (Revision(3), 0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_write_whose_answer_is_lost_has_an_unknown_outcome() {
    let server = Server::start();
    let (proxy, direct) = (Proxy::to(&server.address()), open(&server));
    let backend = Postgres::new(postgres_at(&Server::url_at(&proxy.url())), true).unwrap();
    let mut watch = backend.watch(all().range, Revision(1)).await.unwrap();
    proxy.lose_answers_after(b"/a/lost");
    let cut = async {
        eventually("it is applied", async || get(&direct, "/a/lost").await.is_some()).await;
        proxy.cut();
    };
    let (outcome, ()) = tokio::join!(backend.swap(create("/a/lost")), cut);
    assert!(matches!(outcome, Err(Error::OutcomeUnknown(_))), "{outcome:?}");
    assert_eq!(changes(&mut *watch, 1).await[0].key, "/a/lost");
    assert_eq!(get(&backend, "/a/lost").await.unwrap().modified, Revision(2));
}

/// With a thread for the replica, which must keep trying while this one waits for the restart.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs PostgreSQL"]
async fn a_crash_loses_nothing_and_ends_no_watch_even_where_commits_are_asynchronous() {
    let mut server = Server::start();
    server.sql("ALTER SYSTEM SET synchronous_commit = off");
    server.sql("ALTER SYSTEM SET wal_writer_delay = '10s'");
    server.restart();
    let backend = open(&server);
    let (mut watch, id) = (backend.watch(all().range, Revision(1)).await.unwrap(), cluster_id(&backend).await);
    let written = commit(&backend, create("/a/x")).await;
    server.restart();
    assert_eq!(get(&backend, "/a/x").await.unwrap().modified, written);
    commit(&backend, create("/a/y")).await;
    assert_eq!(changes(&mut *watch, 2).await[1].key, "/a/y");
    assert_eq!((backend.restores(), cluster_id(&open(&server)).await), (0, id));
    drop(backend);
    server.stop();
    server.restart();
    assert_eq!(cluster_id(&open(&server)).await, id);
}

type Step = fn(&mut Server);

/// Each takes a backup, and later goes back to it.
const RESTORES: [(Step, Step); 5] = [
    (
        |server| {
            let disconnect = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'stowage'";
            server.sql(disconnect);
            server.run("createdb", &["--owner=stowage", "--template=stowage", "copy"]);
        },
        |server| {
            server.run("dropdb", &["--force", "stowage"]);
            server.run("psql", &["--command=ALTER DATABASE copy RENAME TO stowage"]);
        },
    ),
    (
        |server| drop(server.run("pg_dump", &["--format=custom", "--file=dump", "stowage"])),
        |server| drop(server.run("pg_restore", &["--clean", "--single-transaction", "--dbname=stowage", "dump"])),
    ),
    (base_backup, |server| server.restore("base")),
    (base_backup, |server| {
        server.restore("base");
        server.stop();
        server.write_file("standby.signal", "");
        server.restart();
        server.sql("SELECT pg_promote()");
    }),
    (|server| server.copy_files("cold"), |server| server.restore("cold")),
];

fn base_backup(server: &mut Server) {
    server.run("pg_basebackup", &["--pgdata=base", "--checkpoint=fast", "--no-sync"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_restore_or_a_failover_under_a_replica_ends_its_history() {
    for (number, (back_up, restore)) in RESTORES.into_iter().enumerate() {
        let mut server = Server::start();
        let backend = open(&server);
        let kept = commit(&backend, create("/a/kept")).await;
        back_up(&mut server);
        // Lets the writer see that its connection has ended.
        tokio::time::sleep(Duration::from_millis(50)).await;
        let id = cluster_id(&backend).await;
        let mut watch = backend.watch(all().range, commit(&backend, create("/a/lost")).await).await.unwrap();
        restore(&mut server);
        let decided_before = backend.swap(write("/a/kept", Expect::Modified(kept), "new", None)).await;
        assert!(decided_before.is_err(), "{number}: {decided_before:?}");
        assert!(matches!(next(&mut *watch).await, Err(Error::Restored(_) | Error::Unavailable(_))), "{number}");
        await_healthy(&backend).await;
        assert_eq!((backend.read(all()).await.unwrap().count, backend.restores()), (1, 1), "{number}");
        assert_ne!(cluster_id(&backend).await, id, "{number}");
        assert_eq!(cluster_id(&open(&server)).await, cluster_id(&backend).await, "{number}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_restore_or_a_failover_that_no_replica_saw_gives_another_cluster_id() {
    // Nothing tells a copy of a server that was stopped cleanly from that server.
    for (number, (back_up, restore)) in RESTORES[..4].iter().enumerate() {
        let mut server = Server::start();
        let id = cluster_id(&open(&server)).await;
        back_up(&mut server);
        restore(&mut server);
        assert_ne!(cluster_id(&open(&server)).await, id, "{number}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn neither_a_reader_nor_a_replica_that_was_paused_takes_an_unclean_stop_for_a_crash() {
    let mut server = Server::start();
    let paused = open(&server);
    let id = cluster_id(&paused).await;
    // Its tasks run on this thread.
    std::thread::sleep(Duration::from_secs(3));
    server.restart();
    assert_ne!(cluster_id(&paused).await, id);
    drop(paused);
    server.restart();
    let reader = Postgres::new(postgres_at(&server.url()), false).unwrap();
    await_unhealthy(&reader, "only a server that may write").await;
    assert_eq!(cluster_id(&open(&server)).await, cluster_id(&reader).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_running_replica_notices_that_its_database_is_no_longer_fit() {
    let server = Server::start();
    let backend = open(&server);
    await_healthy(&backend).await;
    for (harm, cure, why) in [
        ("ALTER TABLE stowage.keys SET UNLOGGED", "ALTER TABLE stowage.keys SET LOGGED", "unlogged"),
        ("ALTER SYSTEM SET fsync = off", "ALTER SYSTEM RESET ALL", "fsync"),
        ("ALTER SYSTEM SET default_transaction_read_only = on", "ALTER SYSTEM RESET ALL", "read-only"),
        ("ALTER SYSTEM SET default_transaction_isolation = serializable", "ALTER SYSTEM RESET ALL", "read committed"),
    ] {
        let apply = |statement| [statement, "SELECT pg_reload_conf()"].map(|it| server.sql(it));
        apply(harm);
        await_unhealthy(&backend, why).await;
        assert!(refusal(&backend).await.contains(why), "{harm}");
        apply(cure);
        await_healthy(&backend).await;
    }
    assert_eq!((backend.read(all()).await.unwrap().count, backend.restores()), (0, 0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_that_is_not_fit_is_refused_with_the_cause() {
    let mut server = Server::start();
    let reader = Postgres::new(postgres_at(&server.url()), false).unwrap();
    assert!(reader.read(all()).await.unwrap_err().to_string().contains("has no schema"));
    let running = open(&server);
    commit(&running, create("/a/x")).await;
    for (harm, cure, why) in [
        ("UPDATE stowage.state SET format = 2", "UPDATE stowage.state SET format = 1", "has format 2"),
        ("ALTER TABLE stowage.log SET UNLOGGED", "ALTER TABLE stowage.log SET LOGGED", "unlogged"),
        ("ALTER INDEX stowage.log_by_key RENAME TO a", "ALTER INDEX stowage.a RENAME TO log_by_key", "incomplete"),
        (
            "ALTER ROLE stowage SET default_transaction_isolation = serializable",
            "ALTER ROLE stowage RESET ALL",
            "read committed",
        ),
    ] {
        server.sql(harm);
        assert!(refusal(&open(&server)).await.contains(why), "{harm}");
        server.sql(cure);
    }
    for setting in ["fsync", "full_page_writes"] {
        server.sql(&format!("ALTER SYSTEM SET {setting} = off"));
        server.stop();
        server.restart();
        assert!(refusal(&open(&server)).await.contains(setting));
        let trusting = PostgresSettings { skip_durability_checks: true, ..postgres_at(&server.url()) };
        commit(&Postgres::new(trusting, true).unwrap(), create(setting)).await;
        server.sql("ALTER SYSTEM RESET ALL");
    }
    server.stop();
    server.restart();
    server.sql("DROP SCHEMA stowage CASCADE");
    await_unhealthy(&running, "has gone").await;
    server.stop();
    server.write_file("standby.signal", "");
    server.restart();
    await_unhealthy(&running, "standby").await;
    assert!(refusal(&open(&server)).await.contains("standby"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_server_that_hangs_fails_calls_and_ends_watches() {
    let server = Server::start();
    let backend = open(&server);
    let mut watch = backend.watch(all().range, Revision(1)).await.unwrap();
    server.freeze();
    assert!(matches!(backend.read(all()).await, Err(Error::Unavailable(_))));
    assert!(matches!(next(&mut *watch).await, Err(Error::Unavailable(_))));
    server.thaw();
    await_healthy(&backend).await;
    let mut watch = backend.watch(all().range, Revision(1)).await.unwrap();
    commit(&backend, create("/a/x")).await;
    assert_eq!(changes(&mut *watch, 1).await[0].key, "/a/x");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn compaction_leaves_a_row_for_each_key_and_none_of_a_deleted_one() {
    let server = Server::start();
    let settings =
        PostgresSettings { compaction_interval: Some(Duration::from_millis(200)), ..postgres_at(&server.url()) };
    let replicas = [(); 2].map(|()| Postgres::new(settings.clone(), true).unwrap());
    for (round, backend) in replicas.iter().cycle().take(30).enumerate() {
        let value = |number| (round % 2 == 0 || number < 10).then(|| ValueWithTtl { value: "v".into(), ttl: None });
        let changes = (0..100).map(|number| (format!("/a/{number}").into(), value(number))).collect();
        backend.load(BatchWrite { changes, guard: Guard { key: "/f".into(), expect: Expect::Absent } }).await.unwrap();
    }
    let latest = commit(&replicas[0], create("/a/last")).await;
    let rows = "SELECT (SELECT count(*) FROM stowage.log), (SELECT count(*) FROM stowage.keys)";
    eventually("all is swept", async || server.sql(rows) == "11|11").await;
    assert_eq!(replicas[1].read(all()).await.map(|page| (page.count, page.latest)), Ok((11, latest)));
    assert_eq!(replicas[1].key_version(b"/a/0").await.unwrap().unwrap().0, 30);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_logs_in_over_tls_only_to_a_server_that_it_can_verify() {
    let (mut server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    let [ca_file, password_file] = ["ca.crt", "password"].map(|name| folder.path().join(name));
    let url = server.url();
    let connect = |host: &str, ca_file| {
        let url = format!("{}?sslmode=require", url.replace("127.0.0.1", host));
        let (tls, password_file) = (Tls { ca_file, ..Tls::default() }, Some(password_file.clone()));
        Postgres::new(PostgresSettings { tls, password_file, ..postgres_at(&url) }, true).unwrap()
    };
    std::fs::write(&password_file, "wrong-secret").unwrap();
    assert!(refusal(&connect("127.0.0.1", None)).await.contains("does not support TLS"));

    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(&ca_file, certified.cert.pem()).unwrap();
    server.write_file("server.crt", &certified.cert.pem());
    server.write_file("server.key", &certified.signing_key.serialize_pem());
    server.write_file("pg_hba.conf", "hostssl all all all scram-sha-256\n");
    server.sql("ALTER ROLE stowage PASSWORD 'right-secret'");
    server.sql("ALTER SYSTEM SET ssl = on");
    server.restart();
    assert!(refusal(&connect("127.0.0.1", None)).await.contains("tls.caFile"));
    assert!(refusal(&connect("localhost", Some(ca_file.clone()))).await.contains("not valid for localhost"));
    let backend = connect("127.0.0.1", Some(ca_file));
    let why = refusal(&backend).await;
    assert!(why.contains("password authentication failed") && !why.contains("secret"), "{why}");
    std::fs::write(&password_file, "\u{feff}right-secret\r\n").unwrap();
    eventually("it logs in", async || backend.swap(create("/a/x")).await.is_ok()).await;
}
