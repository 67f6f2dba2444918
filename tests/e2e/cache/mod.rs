//! The watch cache: what it spares the backend, and that no caller can tell it from the backend.

mod churn;

use std::io::{Read, Write};
use std::net::TcpStream;

use api::EventType::{Added, Deleted, Modified};
use api::guaranteed_update_request::Change::MergePatch;
use futures::future::join_all;

use crate::support::*;

on_every_backend!(
    a_selected_watch_sees_objects_enter_and_leave,
    a_watcher_that_does_not_read_is_ended_and_slows_nobody,
    a_resource_that_outgrows_the_budget_loses_no_event,
    the_pages_of_a_list_are_one_snapshot,
    a_stream_that_waits_for_its_caller_holds_up_no_update,
);

/// The sum of the samples of an etcd metric whose lines start so.
fn metric(etcd: &Etcd, start: &str) -> u64 {
    let mut stream = TcpStream::connect(etcd.urls()[0].trim_start_matches("http://")).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let samples = text.lines().filter(|line| line.starts_with(start)).map(|line| line.rsplit(' ').next().unwrap());
    samples.map(|sample| sample.parse::<f64>().unwrap()).reduce(|a, b| a + b).expect("the metric exists") as u64
}

fn on(etcd: &Etcd) -> Setup {
    Setup::default().test_kinds().arg("--etcd-servers").arg(etcd.urls().join(","))
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn many_clients_cost_one_backend_watch_and_lists_fetch_nothing_again() {
    let etcd = Etcd::start();
    let rules = "cohabitation: [[widgets.example.com, widgets.legacy.example.com]]";
    let server =
        Setup::default().test_kinds().config(&storage_configuration(&[etcd_cluster("main", &etcd)], rules)).start();
    let widgets = server.objects(WIDGETS);
    let first = widgets.add("first", json!({"text": "x".repeat(500_000)})).await;
    let watches = (0..20)
        .map(async |n| server.objects([WIDGETS, LEGACY_WIDGETS][n % 2]).watch(version_of(&first)).await.unwrap());
    let mut watches = join_all(watches).await;
    widgets.add("second", json!({})).await;
    for watch in &mut watches {
        watch.expect(Added, "second").await;
    }
    // The others are those of the stored CRDs, the registered resources, the placements and the record of a policy.
    eventually("one watch is left", async || (metric(&etcd, "etcd_debugging_mvcc_watcher_total") == 5).then_some(()))
        .await;

    let other = on(&etcd).start();
    let sent = metric(&etcd, "etcd_network_client_grpc_sent_bytes_total");
    for round in 0..5 {
        other.objects(ZONES).add(&format!("z{round}"), json!({})).await;
        assert_eq!(names(&widgets.list().await.unwrap().items), ["first", "second"]);
        assert_eq!(widgets.get("first").await.unwrap(), first);
    }
    assert!(metric(&etcd, "etcd_network_client_grpc_sent_bytes_total") - sent < 500_000);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn updates_of_one_key_take_turns_and_read_nothing() {
    let etcd = Etcd::start();
    let server = on(&etcd).start();
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({})).await;
    widgets.list().await.unwrap();
    let calls = |method: &str| metric(&etcd, &format!("grpc_server_started_total{{grpc_method=\"{method}\""));
    let (ranges, transactions) = (calls("Range"), calls("Txn"));
    join_all((0..50).map(async |n| widgets.patch("a", json!({"spec": {format!("k{n}"): n}})).await.unwrap())).await;
    assert_eq!(calls("Txn") - transactions, 50);
    // A slow member is probed with a read.
    assert!(calls("Range") - ranges < 25);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_stale_cache_gives_no_stale_read_and_no_wrong_refusal_or_no_op() {
    let etcd = Etcd::start();
    let proxy = proxy::Proxy::to(&etcd.urls()[0]);
    let stale = Setup::default().test_kinds().arg("--etcd-servers").arg(proxy.url()).start();
    let other = on(&etcd).start();
    let (mine, theirs) = (stale.objects(WIDGETS), other.objects(WIDGETS));
    mine.add("same", json!({"size": 0})).await;
    for round in 1..=3 {
        let name = &format!("new{round}");
        // The watch pauses before it resumes; other calls do not.
        let behind_my_back = async |change: Value| {
            mine.list().await.unwrap();
            proxy.cut();
            let changed = theirs.patch("same", json!({"spec": change})).await.unwrap();
            let _ = theirs.create(&WIDGETS.object(name, json!({}))).await;
            eventually("it has reconnected", async || mine.stats().await.ok()).await;
            changed
        };
        behind_my_back(json!({"size": round})).await;
        assert!(mine.delete(name).await.unwrap().deleted);
        assert_eq!(mine.patch("same", json!({"spec": {"size": 0}})).await.unwrap()["spec"]["size"], 0);
        assert_eq!(theirs.get("same").await.unwrap()["spec"]["size"], 0);

        let latest = behind_my_back(json!({"read": round})).await;
        assert_eq!(mine.get("same").await.unwrap(), latest);
        assert_eq!(mine.list().await.unwrap().items, theirs.list().await.unwrap().items);

        let mut latest = behind_my_back(json!({"theirs": round})).await;
        latest["spec"]["mine"] = round.into();
        mine.replace(&latest).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_unreadable_value_ends_the_watch_and_spares_the_other_objects() {
    let etcd = Etcd::start();
    let server = on(&etcd).start();
    let widgets = server.objects(WIDGETS);
    let healthy = widgets.add("a", json!({})).await;
    let mut watch = widgets.watch(version_of(&healthy)).await.unwrap();
    let mut client = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    client.put("/registry/example.com/widgets/default/b", "garbage", None).await.unwrap();
    watch.next().await.refused("StorageReadError").mentions("default/b");
    assert_eq!(widgets.get("a").await.unwrap(), healthy);
    widgets.list_with(|request| request.label_selector = "a=b".into()).await.refused("StorageReadError");
}

async fn a_selected_watch_sees_objects_enter_and_leave(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let watch = async |labels: &str, fields: &str| {
        let select =
            |it: &mut api::WatchRequest| (it.label_selector, it.field_selector) = (labels.into(), fields.into());
        widgets.watch_with(select).await.unwrap()
    };
    let (mut red, mut blue, mut named) =
        (watch("c=red", "").await, watch("c=blue", "").await, watch("", "metadata.name=b").await);
    widgets.add("a", json!({})).await;
    widgets.namespace("default2").add("b", json!({})).await;
    for (colour, size) in [("red", 1), ("red", 2), ("blue", 3)] {
        widgets.patch("a", json!({"metadata": {"labels": {"c": colour}}, "spec": {"size": size}})).await.unwrap();
    }
    widgets.delete("a").await.unwrap();
    let last = widgets.add("b", json!({})).await;
    for (kind, size) in [(Added, 1), (Modified, 2), (Deleted, 2)] {
        assert_eq!(red.expect(kind, "a").await["spec"]["size"], size);
    }
    for kind in [Added, Deleted] {
        assert_eq!(blue.expect(kind, "a").await["spec"]["size"], 3);
    }
    assert_eq!(named.expect(Added, "b").await, last);
}

async fn a_watcher_that_does_not_read_is_ended_and_slows_nobody(backend: &Backend) {
    let server = backend.serve();
    let (mut slow, widgets) = (server.objects(WIDGETS).watch("").await.unwrap(), server.objects(WIDGETS));
    let mut quick = server.objects(WIDGETS).watch("").await.unwrap();
    widgets.add("a", json!({"text": "x".repeat(700_000), "count": 0})).await;
    quick.expect(Added, "a").await;
    for count in 1..30 {
        widgets.patch("a", json!({"spec": {"count": count}})).await.unwrap();
        assert_eq!(quick.expect(Modified, "a").await["spec"]["count"], count);
    }
    for count in 0..30 {
        match slow.next().await {
            Ok(change) => assert_eq!(change.object["spec"]["count"], count),
            ended => {
                ended.refused("TooManyRequests").mentions("behind");
                return;
            }
        }
    }
    panic!("the slow watcher was never ended");
}

async fn a_resource_that_outgrows_the_budget_loses_no_event(backend: &Backend) {
    let server = backend.setup("").test_kinds().arg("--watch-cache-size=30Ki").start();
    let widgets = server.objects(WIDGETS);
    let mut watch = widgets.watch("").await.unwrap();
    let all: Vec<_> = (10..30).map(|n| format!("w{n}")).collect();
    for name in &all {
        widgets.add(name, json!({"text": "x".repeat(3000)})).await;
    }
    for name in &all {
        watch.expect(Added, name).await;
    }
    assert_eq!(names(&widgets.list().await.unwrap().items), all);
    drop(watch);
    assert!(server.stop("TERM").stderr.contains("does not fit the watch cache"));
}

async fn the_pages_of_a_list_are_one_snapshot(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    // More than one chunk of the cache, and out of order.
    join_all((0..600).map(async |n| widgets.add(&format!("w{:03}", n * 7 % 600), json!({})).await)).await;
    let whole = widgets.list().await.unwrap().items;
    let (mut token, mut paged) = (String::new(), Vec::new());
    for round in 0.. {
        let request =
            api::ListRequest { resource: WIDGETS.resource(), limit: 170, continue_token: token, ..Default::default() };
        let page = widgets.raw().list(request).await.unwrap().into_inner();
        paged.extend(page.items.into_iter().map(|item| parse(Some(item))));
        assert_eq!(page.remaining_item_count.unwrap_or(0), 600 - paged.len() as i64);
        token = page.continue_token;
        if token.is_empty() {
            break;
        }
        widgets.delete(&format!("w59{round}")).await.unwrap();
        widgets.patch("w580", json!({"spec": {"round": round}})).await.unwrap();
        widgets.add(&format!("x{round}"), json!({})).await;
    }
    assert_eq!(paged, whole);
    assert!(names(&whole).is_sorted());
}

async fn a_stream_that_waits_for_its_caller_holds_up_no_update(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({})).await;
    let judge = async |_, _| {
        widgets.patch("a", json!({"spec": {"other": 1}})).await.unwrap();
        api::guaranteed_update_stream_request::Verdict { allowed: true, ..Default::default() }
    };
    let patch = MergePatch(document(&json!({"spec": {"own": 1}})));
    let result = widgets.update_reviewed("a", patch, |_| (), judge).await.unwrap();
    assert_eq!(parse(result.object)["spec"], json!({"other": 1, "own": 1}));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_cluster_that_lost_its_data_and_has_moved_on_is_not_hidden_by_the_cache() {
    let mut etcd = Etcd::start();
    let server = on(&etcd).start();
    let widgets = server.objects(WIDGETS);
    widgets.add("lost", json!({})).await;
    widgets.list().await.unwrap();
    // The server sees nothing of it until the cluster, under its old ID, is past the cache's revision again.
    server.signal("STOP");
    etcd.wipe(0);
    etcd.restart(0);
    let mut client = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    for _ in 0..5 {
        client.put("elsewhere", "", None).await.unwrap();
    }
    server.signal("CONT");
    eventually("the loss is named", async || {
        let refusal = widgets.list().await.expect_err("neither the cached object nor an empty list is an answer");
        refusal.message().contains("placement accept --all").then_some(())
    })
    .await;
    Setup::default().run(&["placement", "accept", "--all", "--server", server.address()]).success();
    for _ in 0..10 {
        assert_eq!(eventually("it lists", async || widgets.list().await.ok()).await.items, [] as [Value; 0]);
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_paged_list_of_an_idle_resource_outlives_a_compaction() {
    let etcd = Etcd::start();
    let server = on(&etcd).start();
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({})).await;
    let last = widgets.add("b", json!({})).await;
    widgets.list().await.unwrap();
    let mut client = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    let revision = client.put("elsewhere", "", None).await.unwrap().header().unwrap().revision();
    client.compact(revision, None).await.unwrap();
    let not_older = |request: &mut api::ListRequest| {
        (request.limit, request.resource_version) = (1, version_of(&last).into());
        request.set_resource_version_match(api::ResourceVersionMatch::NotOlderThan);
    };
    let token = widgets.list_with(not_older).await.unwrap().continue_token;
    assert_eq!(names(&widgets.list_with(|request| request.continue_token = token).await.unwrap().items), ["b"]);
}
