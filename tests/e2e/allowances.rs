//! The `limits` of the ServerConfiguration, and that a call which ends takes its work in etcd with it.

use std::time::Duration;

use api::guaranteed_update_request::Change::{JsonPatch, MergePatch};
use api::guaranteed_update_stream_request::{Step, Verdict};
use futures::stream::{self, FuturesUnordered, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Endpoint;
use tonic::{Request, Status, Streaming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_types::StatusExt;

use crate::support::*;

on_every_backend!(a_lowered_limit_leaves_objects_readable_and_deletable, a_watcher_that_leaves_makes_room_for_another);

pub fn configuration(limits: &str) -> String {
    format!("apiVersion: server.stowage.dev/v1\nkind: ServerConfiguration\nlimits: {{{limits}}}\n")
}

fn serve(backend: &Backend, limits: &str) -> Server {
    backend.setup("").test_kinds().config(&configuration(limits)).start()
}

pub fn padded(name: &str, bytes: usize) -> Value {
    WIDGETS.object(name, json!({"padding": "x".repeat(bytes)}))
}

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(1), |inner, _| json!({"a": inner}))
}

/// The refusal names its setting, says that nothing was written, and advises a retry only where one can help.
#[track_caller]
pub fn past<T: std::fmt::Debug>(result: Result<T, Status>, reason: &str, setting: &str) {
    let delay = result.as_ref().err().and_then(|error| error.get_details_retry_info()?.retry_delay);
    let refusal = result.refused(reason).mentions(&format!("limits.{setting}"));
    let seconds = matches!(reason, "TooManyRequests" | "Timeout").then_some(1);
    assert_eq!(refusal.status["details"]["retryAfterSeconds"].as_u64(), seconds);
    assert_eq!(delay, seconds.map(Duration::from_secs));
    assert!(!refusal.detail.outcome_unknown);
}

#[tokio::test]
async fn a_request_past_a_size_is_refused_and_one_at_it_is_not() {
    let limits = "objectBytes: 4Ki, requestBytes: 16Ki, nestingDepth: 6, patchOperations: 2, selectorBytes: 20, \
                  unpagedListBytes: 5000";
    let server = serve(&Backend::Embedded, limits);
    let widgets = server.objects(WIDGETS);
    let large = "RequestEntityTooLarge";

    widgets.create(&padded("a", 3000)).await.unwrap();
    past(widgets.create(&padded("b", 5000)).await, large, "objectBytes");
    past(widgets.patch("a", json!({"spec": {"more": "x".repeat(2000)}})).await, large, "objectBytes");
    past(widgets.create(&padded("b", 20_000)).await, large, "requestBytes");

    widgets.add("deep", nested(5)).await;
    past(widgets.create(&WIDGETS.object("deeper", nested(6))).await, "BadRequest", "nestingDepth");
    past(widgets.create(&WIDGETS.object("deepest", nested(300))).await, "BadRequest", "nestingDepth");

    let patch = |count| JsonPatch(document(&vec![json!({"op": "add", "path": "/spec/n", "value": 1}); count].into()));
    widgets.update_with("a", patch(2), |_| ()).await.unwrap();
    past(widgets.update_with("a", patch(3), |_| ()).await, large, "patchOperations");

    widgets.list_with(|list| list.label_selector = "x".repeat(20)).await.unwrap();
    past(widgets.list_with(|list| list.label_selector = "x".repeat(21)).await, large, "selectorBytes");
    past(widgets.watch_with(|watch| watch.label_selector = "x".repeat(21)).await, large, "selectorBytes");

    widgets.list().await.unwrap();
    widgets.create(&padded("b", 3000)).await.unwrap();
    past(widgets.list().await, large, "unpagedListBytes");
    assert_eq!(widgets.list_with(|list| list.limit = 10).await.unwrap().items.len(), 3);
    assert_eq!(widgets.stream_list_with(|_| ()).await.unwrap()[0].items.len(), 3);
}

#[tokio::test]
async fn the_request_size_rises_with_the_object_size() {
    let server = serve(&Backend::Embedded, "objectBytes: 5Mi");
    let object = Some(document(&padded("a", 4500 << 10)));
    let request =
        api::CreateRequest { resource: WIDGETS.resource(), namespace: "default".into(), object, ..Default::default() };
    server.storage().max_decoding_message_size(usize::MAX).create(request).await.unwrap();
}

#[test]
fn a_limit_that_cannot_hold_stops_the_start() {
    let limits = "objectBytes: 2Mi, requestBytes: 1Mi, nestingDepth: 300, watchersPerCluster: 0, selectorBytes: lots, \
                  requestBodyTimeout: 0s, patchOperation: 1";
    let stderr = Setup::default().config(&configuration(limits)).fail_to_start().stderr;
    for expected in ["at least 2Mi", "to 256", "watchersPerCluster", "\"lots\"", "than zero", "\"patchOperations\"?"] {
        assert!(stderr.contains(expected), "{expected}: {stderr}");
    }
}

async fn a_lowered_limit_leaves_objects_readable_and_deletable(backend: &Backend) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, configuration("")).unwrap();
    let server = backend.setup("").test_kinds().arg("-c").arg(file.path()).start();
    let mut object = padded("a", 50_000);
    object["spec"]["deep"] = nested(20);
    object["metadata"]["finalizers"] = json!(["example.com/one", "example.com/two"]);
    let created = server.objects(WIDGETS).create(&object).await.unwrap();

    std::fs::write(&file, configuration("objectBytes: 1Ki, requestBytes: 1Ki, nestingDepth: 3, unpagedListBytes: 1Ki"))
        .unwrap();
    let server = server.crash_and_restart();
    let widgets = server.objects(WIDGETS);
    assert_eq!(widgets.get("a").await.unwrap(), created);
    assert_eq!(widgets.list().await.unwrap().items, [created]);
    widgets.watch("").await.unwrap().expect(api::EventType::Added, "a").await;
    assert!(!widgets.delete("a").await.unwrap().deleted);
    for left in [json!(["example.com/two"]), Value::Null] {
        widgets.patch("a", json!({"metadata": {"finalizers": left}})).await.unwrap();
    }
    widgets.get("a").await.refused("NotFound");
    past(widgets.create(&WIDGETS.object("b", nested(3))).await, "BadRequest", "nestingDepth");
}

async fn a_watcher_that_leaves_makes_room_for_another(backend: &Backend) {
    let server = serve(backend, "watchersPerCluster: 2, requestsPerCluster: 1");
    let widgets = server.objects(WIDGETS);
    let (first, mut second) = (widgets.watch("").await.unwrap(), widgets.watch("").await.unwrap());
    past(widgets.watch("").await, "TooManyRequests", "watchersPerCluster");
    widgets.add("a", json!({})).await;
    second.expect(api::EventType::Added, "a").await;
    drop(first);
    eventually("there is room", async || widgets.watch("").await.ok()).await;
}

/// The client keeps a stream open until both halves are dropped.
type Halves = (mpsc::Sender<api::GuaranteedUpdateStreamRequest>, Streaming<api::GuaranteedUpdateStreamResponse>);

/// An update stream that has been shown its object, and never answers.
async fn idle_stream(server: &Server) -> Result<Halves, Status> {
    let (resource, namespace, name) = (WIDGETS.resource(), "default".into(), "a".into());
    let start = Step::Start(api::GuaranteedUpdateRequest { resource, namespace, name, ..Default::default() });
    let (sender, said) = mpsc::channel(1);
    sender.send(api::GuaranteedUpdateStreamRequest { step: Some(start) }).await.unwrap();
    let mut answers = server.storage().guaranteed_update_stream(ReceiverStream::new(said)).await?.into_inner();
    answers.message().await?;
    Ok((sender, answers))
}

#[tokio::test]
async fn idle_update_streams_are_counted_apart_from_requests() {
    let server = serve(&Backend::Embedded, "idleUpdateStreams: 2, requestsPerCluster: 1");
    server.objects(WIDGETS).add("a", json!({})).await;
    let idle = [idle_stream(&server).await.unwrap(), idle_stream(&server).await.unwrap()];
    past(idle_stream(&server).await, "TooManyRequests", "idleUpdateStreams");
    server.objects(WIDGETS).patch("a", json!({"spec": {"n": 1}})).await.unwrap();
    drop(idle);
    eventually("there is room", async || idle_stream(&server).await.ok()).await;
}

#[tokio::test]
async fn idle_update_streams_share_a_buffer_and_hold_no_tree_until_a_review() {
    let server = serve(&Backend::Embedded, "updateBufferBytes: 1Mi");
    let widgets = server.objects(WIDGETS);
    // 160 KB as text, and 13 MB as a tree.
    widgets.add("a", json!({"items": vec![json!({"n": 1}); 20_000]})).await;
    widgets.add("small", json!({})).await;
    let idle = [idle_stream(&server).await.unwrap(), idle_stream(&server).await.unwrap()];
    past(idle_stream(&server).await, "TooManyRequests", "updateBufferBytes");
    widgets.update_stream("small", |_| (), async |it| it).await.unwrap();

    let allow = async |_, _| Verdict { allowed: true, ..Default::default() };
    let reviewed = async || widgets.update_reviewed("a", MergePatch(document(&json!({}))), |_| (), allow).await;
    let [first, second] = idle;
    drop(first);
    past(reviewed().await, "TooManyRequests", "updateBufferBytes");
    drop(second);
    eventually("it has the buffer to itself", async || reviewed().await.ok()).await;
}

/// A Create whose body is these messages, and never ends.
async fn unfinished_create(server: &Server, messages: Vec<api::CreateRequest>) -> Result<api::CreateResponse, Status> {
    let mut client = tonic::client::Grpc::new(server.channel());
    client.ready().await.unwrap();
    let request = Request::new(stream::iter(messages).chain(stream::pending()));
    let path = "/stowage.v1.Storage/Create".parse().unwrap();
    Ok(client.client_streaming(request, path, tonic_prost::ProstCodec::default()).await?.into_inner())
}

#[tokio::test]
async fn a_caller_that_falls_silent_is_not_waited_for() {
    let server = serve(&Backend::Embedded, "updateStreamIdleTimeout: 300ms, requestBodyTimeout: 300ms");
    eventually("it is made", async || server.objects(WIDGETS).create(&padded("a", 1)).await.ok()).await;
    let idle = async {
        let (_sender, mut answers) = idle_stream(&server).await?;
        answers.message().await
    };
    let (idle, bodiless) = tokio::join!(idle, unfinished_create(&server, Vec::new()));
    past(idle, "Timeout", "updateStreamIdleTimeout");
    past(bodiless, "Timeout", "requestBodyTimeout");
}

#[tokio::test]
async fn unfinished_requests_share_a_buffer() {
    let server = serve(&Backend::Embedded, "objectBytes: 1Mi, requestBytes: 1Mi, requestBufferBytes: 1Mi");
    let request = api::CreateRequest { object: Some(document(&padded("a", 900 << 10))), ..Default::default() };
    let mut calls: FuturesUnordered<_> = (0..2).map(|_| unfinished_create(&server, vec![request.clone()])).collect();
    past(calls.next().await.unwrap(), "TooManyRequests", "requestBufferBytes");
    server.objects(WIDGETS).add("small", json!({})).await;
}

#[tokio::test]
async fn the_messages_of_update_streams_share_that_buffer() {
    let server = serve(&Backend::Embedded, "objectBytes: 1Mi, requestBytes: 1Mi, requestBufferBytes: 1Mi");
    server.objects(WIDGETS).add("a", json!({})).await;
    let (resource, namespace, name) = (WIDGETS.resource(), "default".into(), "a".into());
    let change = Some(MergePatch(document(&json!({"spec": {"padding": "x".repeat(900 << 10)}}))));
    let start = api::GuaranteedUpdateRequest { resource, namespace, name, change, review: true, ..Default::default() };
    let until_its_end = async || {
        let said = stream::iter([api::GuaranteedUpdateStreamRequest { step: Some(Step::Start(start.clone())) }]);
        let mut answers = server.storage().guaranteed_update_stream(said.chain(stream::pending())).await?.into_inner();
        while answers.message().await?.is_some() {}
        Ok(())
    };
    let mut calls: FuturesUnordered<_> = (0..2).map(|_| until_its_end()).collect();
    past(tokio::time::timeout(PATIENCE, calls.next()).await.unwrap().unwrap(), "TooManyRequests", "requestBufferBytes");
}

#[tokio::test]
async fn health_and_reflection_take_only_small_messages() {
    let server = Setup::default().start();
    let large = "x".repeat(5000);
    let check = HealthCheckRequest { service: large.clone() };
    HealthClient::new(server.channel()).check(check).await.refused("RequestEntityTooLarge");
    for (host, is_answered) in [(String::new(), true), (large, false)] {
        let message_request = Some(MessageRequest::ListServices(String::new()));
        let asked = stream::iter([ServerReflectionRequest { host, message_request }]);
        let answers = ServerReflectionClient::new(server.channel()).server_reflection_info(asked).await;
        assert_eq!(matches!(answers.unwrap().into_inner().message().await, Ok(Some(_))), is_answered);
    }
}

#[tokio::test]
async fn public_calls_are_counted_and_cannot_shut_out_a_probe() {
    let server = serve(&Backend::Embedded, "publicCalls: 1");
    let channel = server.channel();
    let (mut health, mut watches) = (HealthClient::new(channel.clone()), Vec::new());
    for _ in 0..5 {
        watches.push(health.watch(HealthCheckRequest::default()).await.unwrap());
    }
    past(health.watch(HealthCheckRequest::default()).await, "TooManyRequests", "publicCalls");
    let reflection = ServerReflectionClient::new(channel).server_reflection_info(stream::pending()).await;
    past(reflection, "TooManyRequests", "publicCalls");
    HealthClient::new(server.channel()).check(HealthCheckRequest::default()).await.unwrap();
    watches.pop();
    eventually("there is room", async || health.watch(HealthCheckRequest::default()).await.ok()).await;
}

#[tokio::test]
async fn watchers_of_the_catalog_are_counted() {
    let server = serve(&Backend::Embedded, "catalogWatchers: 1");
    let watch = async || server.catalog().watch_resources(api::WatchResourcesRequest::default()).await;
    let first = watch().await.unwrap();
    past(watch().await, "TooManyRequests", "catalogWatchers");
    drop(first);
    eventually("there is room", async || watch().await.ok()).await;
}

#[tokio::test]
async fn a_list_that_nobody_reads_keeps_its_share() {
    let server = serve(&Backend::Embedded, "unpagedListBytes: 2Mi, listBufferBytes: 2Mi, listStreamsPerCluster: 1");
    let widgets = server.objects(WIDGETS);
    for index in 0..9 {
        widgets.create(&padded(&format!("w{index}"), 200 << 10)).await.unwrap();
    }
    let stalled = Endpoint::from_shared(format!("http://{}", server.address())).unwrap();
    let stalled = stalled.initial_stream_window_size(1024).connect().await.unwrap();
    let list = api::ListRequest { resource: WIDGETS.resource(), ..Default::default() };
    let mut client = tonic::client::Grpc::new(stalled.clone());
    client.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<_, api::ListResponse>::default();
    let path = "/stowage.v1.Storage/List".parse().unwrap();
    let unread = client.server_streaming(Request::new(list.clone()), path, codec).await.unwrap();

    past(widgets.list().await, "TooManyRequests", "listBufferBytes");
    let page = widgets.list_with(|list| list.limit = 9).await.unwrap();
    assert!((1..9).contains(&page.items.len()) && !page.continue_token.is_empty());
    assert_eq!(widgets.stream_list_with(|_| ()).await.unwrap().iter().map(|page| page.items.len()).sum::<usize>(), 9);

    let mut client = api::storage_client::StorageClient::new(stalled);
    let unread_stream = client.stream_list(api::StreamListRequest { list: Some(list) }).await.unwrap();
    past(widgets.stream_list_with(|_| ()).await, "TooManyRequests", "listStreamsPerCluster");

    drop((unread, unread_stream));
    eventually("the buffer is free", async || widgets.list().await.ok()).await;
    eventually("the stream is gone", async || widgets.stream_list_with(|_| ()).await.ok()).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_frozen_cluster_fills_only_its_own_allowance() {
    let etcd = Etcd::start();
    let clusters = ["{name: main, embedded: {}}".to_owned(), etcd_cluster("frozen", &etcd)];
    let rules = "default: {cluster: main}\noverrides: [{resource: gadgets.example.com, cluster: frozen}]";
    let setup = Setup::default().config(&storage_configuration(&clusters, rules)).test_kinds();
    let server = setup.config(&configuration("requestsPerCluster: 4, updatesPerObject: 2")).start();
    let (widgets, gadgets) = (server.objects(WIDGETS), server.objects(GADGETS));
    gadgets.add("g", json!({})).await;

    etcd.freeze(0);
    let mut patches: FuturesUnordered<_> = (0..3).map(|n| gadgets.patch("g", json!({"spec": {"n": n}}))).collect();
    past(patches.next().await.unwrap(), "TooManyRequests", "updatesPerObject");
    let mut gets: FuturesUnordered<_> = (0..3).map(|_| gadgets.get("g")).collect();
    past(gets.next().await.unwrap(), "TooManyRequests", "requestsPerCluster");
    widgets.add("unaffected", json!({})).await;

    drop((patches, gets));
    etcd.thaw(0);
    eventually("the cluster serves again", async || gadgets.get("g").await.ok()).await;
}

/// The sum of the first member's series whose lines pass `is_wanted`.
fn measure(etcd: &Etcd, is_wanted: impl Fn(&str) -> bool) -> u64 {
    let metrics = etcd.get(0, "/metrics");
    metrics.lines().filter(|line| is_wanted(line)).filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
}

fn within<T>(milliseconds: u64, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(Duration::from_millis(milliseconds));
    request
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_watch_that_is_cancelled_or_expires_ends_in_etcd() {
    let backend = Backend::Etcd(Etcd::start());
    let Backend::Etcd(etcd) = &backend else { unreachable!() };
    let server = backend.setup("").test_kinds().arg("--watch-cache=false").start();
    let watchers = || measure(etcd, |line| line.starts_with("etcd_debugging_mvcc_watcher_total"));
    let request = api::WatchRequest { resource: WIDGETS.resource(), ..Default::default() };
    for expires in [false, true] {
        let mut watches = Vec::new();
        for _ in 0..20 {
            let timeout = if expires { 1500 } else { 600_000 };
            watches.push(server.storage().watch(within(timeout, request.clone())).await.unwrap());
        }
        if !expires {
            eventually("they share one watch", async || (watchers() == 5).then_some(())).await;
            watches.clear();
        }
        // The server has four of its own.
        eventually("etcd has let go of the watch", async || (watchers() == 4).then_some(())).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_call_that_is_cancelled_or_expires_ends_in_etcd() {
    // Without its peer, a member takes calls and cannot answer them.
    let etcd = Etcd::cluster(2);
    let cluster = format!("{{name: main, etcd: {{servers: [{:?}]}}}}", etcd.urls()[0]);
    let server = Setup::default().config(&storage_configuration(&[cluster], "")).test_kinds().start();
    let widgets = server.objects(WIDGETS);
    let cancelled = || {
        measure(&etcd, |line| {
            // etcd gives a cancelled proposal no code of its own.
            let is_cancelled =
                line.contains("\"Canceled\"") || line.contains("\"Unknown\"") && line.contains("\"Txn\"");
            line.starts_with("grpc_server_handled_total") && line.contains("etcdserverpb.KV") && is_cancelled
        })
    };
    let mut attempts = 0;
    for case in ["shared read", "own read", "write", "cancelled read"] {
        // On a busy machine a call may end before it reaches etcd, or the peer may answer before it stops.
        eventually(&format!("etcd counts the {case} as cancelled"), async || {
            attempts += 1;
            let name = format!("cached-{attempts}");
            widgets.create(&WIDGETS.object(&name, json!({}))).await.ok()?;
            let before = cancelled();
            widgets.list().await.ok()?;
            etcd.freeze(1);
            let mut client = widgets.raw();
            let (resource, namespace) = (WIDGETS.resource(), "default".into());
            let delete = api::DeleteRequest { resource, namespace, name: name.clone(), ..Default::default() };
            let is_unanswered = match case {
                "shared read" => client.get(within(200, widgets.get_request(&name))).await.is_err(),
                "own read" => client.get(within(200, widgets.get_request("absent"))).await.is_err(),
                "write" => client.delete(within(200, delete)).await.is_err(),
                _ => tokio::time::timeout(Duration::from_millis(200), widgets.get("absent")).await.is_err(),
            };
            // A call that is still open after this is answered, and never counts as cancelled.
            tokio::time::sleep(Duration::from_millis(200)).await;
            let is_counted = cancelled() > before;
            etcd.thaw(1);
            (is_unanswered && is_counted).then_some(())
        })
        .await;
    }
}
