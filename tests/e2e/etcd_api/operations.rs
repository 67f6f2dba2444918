//! Status, etcd's own tools, limits, metrics and shutdown.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use super::*;
use crate::operations::await_line;

on_every_backend!(it_tells_its_version_and_health, a_drain_fails_no_write_and_lets_watches_resume);

fn limited(limits: &str) -> Setup {
    let text = format!("apiVersion: server.stowage.dev/v1\nkind: ServerConfiguration\nlimits: {{{limits}}}");
    Setup::default().config(&text).etcd_api()
}

fn http(server: &Server, request: &str) -> (u16, Value) {
    let (mut stream, mut answer) = (TcpStream::connect(&server.etcd_url()["http://".len()..]).unwrap(), String::new());
    write!(stream, "{request} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap())
}

async fn it_tells_its_version_and_health(backend: &Backend) {
    let server = backend.setup("").etcd_api().arg("--shutdown-delay=1h").start();
    let kv = Kv::of(&server).await;
    let expected = match backend {
        Backend::Embedded | Backend::Postgres(_) => "3.6.0".to_owned(),
        Backend::Etcd(etcd) => Kv::at(&etcd.urls()[0]).await.0.status().await.unwrap().version().to_owned(),
    };
    let written = kv.create(&pod("a"), "1").await;
    let status = kv.0.maintenance_client().status().await.unwrap();
    assert!(status.version() == expected && status.db_size() > 0 && status.header().unwrap().revision() >= written);
    assert_eq!(http(&server, "GET /version").1["etcdserver"], expected);
    assert_eq!(http(&server, "GET /health"), (200, json!({"health": "true", "reason": ""})));
    assert_eq!([http(&server, "GET /metrics").0, http(&server, "POST /v3/kv/range").0], [404, 405]);
    server.signal("TERM");
    eventually("it says that it stops", async || (http(&server, "GET /health").0 == 503).then_some(())).await;
}

async fn a_drain_fails_no_write_and_lets_watches_resume(backend: &Backend) {
    let (server, kv) = Kv::serving(backend).await;
    let (mut idle, _) = kv.watch("/registry/secrets/", from(0)).await;
    let (mut busy, _) = kv.watch(PODS, from(0)).await;
    // Each writer ends with a call that was never begun, which a client may send elsewhere.
    let writer = async |name: usize| {
        let (key, mut revision) = (pod(&name.to_string()), 0);
        loop {
            match kv.swap(&key, revision, Some("1")).await {
                Ok(answer) => revision = answer.header().unwrap().revision(),
                Err(_) => return (key, revision),
            }
        }
    };
    let stop = async {
        busy.events(50).await;
        server.signal("TERM");
        assert_refused(idle.try_next().await, Code::Unavailable, "etcdserver: server stopped");
    };
    let (acknowledged, ()) = tokio::join!(futures::future::join_all((0..8).map(writer)), stop);
    drop((idle, busy, kv));
    let server = tokio::task::spawn_blocking(|| server.restart_after_its_end()).await.unwrap();
    let kv = Kv::of(&server).await;
    for (key, revision) in acknowledged {
        assert_eq!(kv.get(&key).await.map_or(0, |it| it.mod_revision()), revision, "a write of {key} had no answer");
    }
}

#[tokio::test]
#[ignore = "needs etcdctl"]
async fn etcdctl_gets_watches_and_asks_for_the_status() {
    let Some(program) = programs::etcdctl() else { return };
    let server = Setup::default().etcd_api().start();
    let etcdctl = |words: &str| {
        let mut command = Command::new(&program);
        command.args(["--endpoints", &server.etcd_url()]).args(words.split(' '));
        command
    };
    let run = |words: &str| Finished::run(&mut etcdctl(words)).success();
    let (key, revision) = (pod("a"), Kv::of(&server).await.create(&pod("a"), "one").await);
    assert_eq!(run(&format!("get --prefix {PODS}")), format!("{key}\none\n"));
    assert!(run("endpoint status").contains("3.6.0"));
    let mut watch = etcdctl(&format!("watch --prefix {PODS} --rev {revision}")).stdout(Stdio::piped()).spawn().unwrap();
    let told = BufReader::new(watch.stdout.take().unwrap()).lines().take(3).collect::<Result<Vec<_>, _>>();
    watch.kill().and_then(|()| watch.wait()).unwrap();
    assert_eq!(told.unwrap(), ["PUT", &key, "one"]);
}

#[test]
fn a_server_cannot_be_its_own_cluster() {
    let port = etcd::Port::claim();
    let listen = format!("--etcd-listen=127.0.0.1:{}", port.number);
    let ended = Setup::default().arg(listen).arg("--etcd-servers").arg(port.url("http")).fail_to_start();
    assert!(ended.code == Some(1) && ended.stderr.contains("another port"), "{ended:?}");
}

#[tokio::test]
async fn a_read_only_server_refuses_every_write() {
    let server = Setup::default().etcd_api().arg("--read-only").start();
    let kv = Kv::of(&server).await;
    for key in [&pod("a"), "/outside"] {
        assert_refused(kv.swap(key, 0, Some("1")).await, Code::FailedPrecondition, "--read-only");
        assert_refused(kv.0.kv_client().delete(key, None).await, Code::FailedPrecondition, "--read-only");
        assert!(kv.get(key).await.is_none());
    }
    assert_refused(kv.0.kv_client().compact(1, None).await, Code::FailedPrecondition, "--read-only");
}

#[tokio::test]
async fn the_limits_hold() {
    let server = limited("unpagedListBytes: 4Ki, watchersPerCluster: 1").start();
    let kv = Kv::of(&server).await;
    for name in ["a", "b", "c"] {
        kv.create(&pod(name), &"x".repeat(3000)).await;
    }
    assert_refused(kv.get_with(PODS, under()).await, Code::ResourceExhausted, "limits.unpagedListBytes");
    let page = kv.get_with(PODS, under().with_limit(3)).await.unwrap();
    assert!(page.more() && page.count() == 3 && page.kvs().len() < 3);

    let (first, _) = kv.watch(PODS, from(0)).await;
    assert!(kv.watch(PODS, from(0)).await.1.cancel_reason().contains("limits.watchersPerCluster"));
    drop(first);
    eventually("the place is free", async || (!kv.watch(PODS, from(0)).await.1.canceled()).then_some(())).await;
}

#[tokio::test]
async fn calls_and_watches_are_counted_by_resource() {
    let server = Setup::default().etcd_api().arg("--admin-listen=unix:admin.sock").start();
    let kv = Kv::of(&server).await;
    kv.create(&pod("a"), "1").await;
    kv.get(&pod("a")).await;
    let (stream, _) = kv.watch(PODS, from(0)).await;
    let pods = r#"resource="pods",cluster="default""#;
    for verb in ["etcd-write", "etcd-range"] {
        await_line(&server, "/metrics", &format!(r#"stowage_requests_total{{verb="{verb}",{pods},code="OK"}} 1"#))
            .await;
    }
    await_line(&server, "/metrics", &format!("stowage_watchers{{{pods}}} 1")).await;
    drop(stream);
    await_line(&server, "/metrics", &format!("stowage_watchers{{{pods}}} 0")).await;
}
