use etcd_client::Client;
use tokio::time::timeout;

use super::*;
use crate::backend::Tls;
use crate::backend::contract::{all, changes, commit, connect, create, eventually, next};
use crate::backend::test_etcd::Etcd as Server;
use crate::backend::{Expect, Guard, Update, ValueWithTtl};

fn metric(server: &Server, name: &str) -> usize {
    let text = server.get(0, "/metrics");
    text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok()).unwrap() as usize
}

async fn watch_each(etcd: &Etcd, directories: std::ops::Range<usize>, after: Revision) -> Vec<Box<dyn Watch>> {
    let watch = |index| etcd.watch(KeyRange::under(format!("/{index}/").as_bytes()), after);
    try_join_all(directories.map(watch)).await.unwrap()
}

async fn expect_one_change_each(etcd: &Etcd, watches: &mut [Box<dyn Watch>], name: &str) {
    for (index, watch) in watches.iter_mut().enumerate() {
        let created = commit(etcd, create(&format!("/{index}/{name}"))).await;
        assert!(changes(&mut **watch, 1).await.iter().map(|change| change.revision).eq([created]));
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn any_number_of_ranges_share_a_few_streams_and_each_gets_its_own_changes_and_progress() {
    let server = Server::builder().flag("--max-concurrent-streams=20").start();
    let etcd = connect(server.urls());
    let latest = commit(&etcd, create("/other")).await;
    // Half start at the latest revision, and must not block the progress of those who start before it.
    let mut watches = watch_each(&etcd, 0..55, Revision(1)).await;
    watches.extend(watch_each(&etcd, 55..110, latest).await);
    eventually("etcd has them", async || metric(&server, "etcd_debugging_mvcc_watcher_total ") == 110).await;
    assert_eq!(metric(&server, "etcd_debugging_mvcc_watch_stream_total "), 8);
    for watch in &mut watches {
        eventually("progress", async || {
            !watch.request_progress()
                || timeout(Duration::from_millis(50), watch.next()).await == Ok(Ok(Update::Progress(latest)))
        })
        .await;
    }
    expect_one_change_each(&etcd, &mut watches, "x").await;
    drop(watches);
    eventually("the streams are closed", async || metric(&server, "etcd_debugging_mvcc_watch_stream_total ") == 0)
        .await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_large_backlog_comes_in_small_updates_of_whole_revisions() {
    let server = Server::start();
    let etcd = connect(server.urls());
    let value = Some(ValueWithTtl { value: vec![0; 200_000].into(), ttl: None });
    for _ in 0..40 {
        // With the values before, etcd's fragments end inside these revisions.
        let changes = ["/a/x", "/a/y", "/a/z"].map(|key| (key.into(), value.clone())).into();
        etcd.load(BatchWrite { changes, guard: Guard { key: "/fence".into(), expect: Expect::Absent } }).await.unwrap();
    }
    let (mut watch, mut revisions) = (etcd.watch(all().range, Revision(1)).await.unwrap(), Vec::new());
    while revisions.len() < 40 {
        let Update::Changes(changes) = next(&mut *watch).await.unwrap() else { continue };
        assert!(changes.iter().map(|change| &change.key[..]).eq([b"/a/x", b"/a/y", b"/a/z"]));
        revisions.push(changes[2].revision.0);
    }
    assert_eq!(revisions, Vec::from_iter(2..42));
    let sent = "grpc_server_msg_sent_total{grpc_method=\"Watch\",grpc_service=\"etcdserverpb.Watch\",grpc_type=\"bidi_stream\"}";
    assert!(metric(&server, sent) > 20, "etcd has not sent fragments");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn watches_start_and_go_on_after_the_token_of_their_streams_has_died() {
    let server = Server::builder().flag("--bcrypt-cost=4").start();
    let mut admin = Client::connect(server.urls(), None).await.unwrap();
    admin.role_add("root").await.unwrap();
    admin.user_add("root", "root", None).await.unwrap();
    admin.user_grant_role("root", "root").await.unwrap();
    admin.auth_enable().await.unwrap();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("root");
    std::fs::write(&file, "root").unwrap();
    let login = Some(crate::backend::Login { username_file: file.clone(), password_file: file });
    let etcd = Etcd::new(EtcdOptions { endpoints: server.urls(), tls: Tls::default(), login }).unwrap();

    let mut watches = watch_each(&etcd, 0..10, Revision(1)).await;
    etcd.cluster.members()[0].client().user_change_password("root", "root").await.unwrap();
    for index in 10..20 {
        watches.extend(watch_each(&etcd, index..index + 1, Revision(1)).await);
    }
    expect_one_change_each(&etcd, &mut watches, "x").await;
    eventually("the old streams are closed", async || metric(&server, "etcd_debugging_mvcc_watch_stream_total ") <= 8)
        .await;
    expect_one_change_each(&etcd, &mut watches, "y").await;
}
