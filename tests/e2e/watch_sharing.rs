//! What many watchers cost the cluster.

use api::EventType::{Added, Modified};
use etcd_client::WatchOptions;
use futures::future::join_all;

use crate::etcd_api::Kv;
use crate::support::*;

on_every_backend!(
    watchers_that_resume_after_a_restart_share_their_catch_up,
    watchers_through_etcds_api_share_their_catch_up,
    many_watchers_get_a_burst_whole_and_in_order,
);

const WATCHERS: usize = 40;
const CHANGES: usize = 50;
const VALUE_BYTES: usize = 10_000;

fn sent_bytes(backend: &Backend) -> usize {
    let Backend::Etcd(etcd) = backend else { return 0 };
    let (text, name) = (etcd.get(0, "/metrics"), "etcd_network_client_grpc_sent_bytes_total ");
    text.lines().find_map(|line| line.strip_prefix(name)?.parse::<f64>().ok()).unwrap() as usize
}

/// Each change comes with the value before. Alone, the watchers would have the history sent about 24 times.
fn assert_few_replays(sent: usize) {
    assert!(sent < 6 * 2 * CHANGES * VALUE_BYTES, "etcd has sent {sent} bytes");
}

async fn watchers_that_resume_after_a_restart_share_their_catch_up(backend: &Backend) {
    for (name, cache_size) in [("cached", "--watch-cache-size=64Mi"), ("uncached", "--watch-cache-size=0")] {
        let server = backend.setup("").test_kinds().arg(cache_size).start();
        let mut history = vec![server.objects(WIDGETS).add(name, json!({"text": "x".repeat(VALUE_BYTES)})).await];
        for count in 0..CHANGES {
            history.push(server.objects(WIDGETS).patch(name, json!({"spec": {"count": count}})).await.unwrap());
        }
        let server = server.crash_and_restart();
        let (widgets, sent, mut watchers) = (server.objects(WIDGETS), sent_bytes(backend), Vec::new());
        // The worst order: one at a time, and each from further back.
        for start in (0..WATCHERS).rev() {
            let mut watcher = widgets.watch(version_of(&history[start])).await.unwrap();
            for expected in &history[start + 1..] {
                assert_eq!(version_of(&watcher.expect(Modified, name).await), version_of(expected));
            }
            watchers.push(watcher);
        }
        assert_few_replays(sent_bytes(backend) - sent);
        let last = format!("last-{name}");
        widgets.add(&last, json!({})).await;
        join_all(watchers.iter_mut().map(|watcher| watcher.expect(Added, &last))).await;
    }
}

async fn watchers_through_etcds_api_share_their_catch_up(backend: &Backend) {
    let server = backend.setup("").etcd_api().start();
    let (kv, key, value) = (Kv::of(&server).await, "/registry/pods/default/a", "x".repeat(VALUE_BYTES));
    let mut history = vec![kv.create(key, &value).await];
    for index in 0..CHANGES {
        history.push(kv.write(key, history[index], Some(&value)).await);
    }
    let sent = sent_bytes(backend);
    let resume = async |start: usize| {
        let options = WatchOptions::new().with_start_revision(history[start] + 1);
        let options = if start.is_multiple_of(2) { options.with_prev_key() } else { options };
        let (mut stream, mut told) = (kv.0.watch_client().watch(key, Some(options)).await.unwrap(), Vec::new());
        while told.len() < CHANGES - start {
            let response = tokio::time::timeout(PATIENCE, stream.message()).await.unwrap().unwrap().unwrap();
            assert!(response.events().iter().all(|event| event.prev_kv().is_some() == (start.is_multiple_of(2))));
            told.extend(response.events().iter().map(|event| event.kv().unwrap().mod_revision()));
        }
        assert_eq!(told, history[start + 1..]);
        stream
    };
    join_all((0..WATCHERS).map(|index| resume(index * 7 % WATCHERS))).await;
    assert_few_replays(sent_bytes(backend) - sent);
}

/// So many that the cache gathers the changes for them.
async fn many_watchers_get_a_burst_whole_and_in_order(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let start = widgets.list().await.unwrap().resource_version;
    let mut watchers = join_all((0..400).map(async |_| widgets.watch(&start).await.unwrap())).await;
    let mut created = join_all((0..30).map(async |index| widgets.add(&format!("w{index}"), json!({})).await)).await;
    created.sort_by_key(|object| version_of(object).parse::<u64>().unwrap());
    for watcher in &mut watchers {
        for object in &created {
            watcher.expect(Added, name_of(object)).await;
        }
    }
}
