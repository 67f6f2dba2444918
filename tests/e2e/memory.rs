//! The memory budget: what follows from it, and each refusal that keeps the server within it.

use api::document::Body;
use api::guaranteed_update_request::Change::{Apply, JsonPatch, MergePatch, Replace};
use api::guaranteed_update_stream_request::Verdict;
use etcd_client::GetOptions;
use futures::future::{join_all, try_join_all};
use prost_types::value::Kind as Inline;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Streaming};
use tonic_prost::ProstCodec;

use crate::allowances::{configuration, padded, past};
use crate::etcd_api::{Kv, assert_refused};
use crate::operations::{http, sample};
use crate::support::*;

on_every_backend!(ordinary_load_and_the_largest_object_pass_under_a_small_budget);

const BUSY: &str = "TooManyRequests";
const LARGE: &str = "RequestEntityTooLarge";

fn setup(backend: &Backend, limits: &str) -> Setup {
    let setup = backend.setup("").test_kinds().config(&configuration(limits));
    setup.etcd_api().serve_arg("--admin-listen=unix:admin.sock")
}

fn serve(limits: &str) -> Server {
    setup(&Backend::Embedded, limits).start()
}

fn held(server: &Server, pool: &str) -> usize {
    sample(&http(server, "/metrics").1, &format!("stowage_memory_pool_bytes{{pool=\"{pool}\"}}")).unwrap() as usize
}

/// 8 bytes of text for each, and 700 of tree.
fn maps(count: usize) -> Value {
    json!({"items": vec![json!({"n": 1}); count]})
}

fn as_manager(request: &mut api::GuaranteedUpdateRequest) {
    request.options = Some(api::WriteOptions { field_manager: "test".into(), ..Default::default() });
}

async fn stalling(url: String) -> Channel {
    Endpoint::from_shared(url).unwrap().initial_stream_window_size(1024).connect().await.unwrap()
}

/// The response of any call, with its headers read and no more.
async fn unread<M: prost::Message + 'static>(channel: &Channel, path: &str, message: M) -> Streaming<()> {
    let mut client = tonic::client::Grpc::new(channel.clone());
    client.ready().await.unwrap();
    let call = client.server_streaming(Request::new(message), path.parse().unwrap(), ProstCodec::default());
    call.await.unwrap().into_inner()
}

fn range_of_pods() -> etcd_messages::RangeRequest {
    let (key, range_end) = ("/registry/pods/".into(), "/registry/pods0".into());
    etcd_messages::RangeRequest { key, range_end }
}

/// Repeats `race` on a frozen etcd until the call that ends first is refused for `setting`. The other is then still
/// unanswered, unless the machine is so slow that etcd was given up before.
async fn until_one_is_refused(etcd: &Etcd, widgets: &Objects, setting: &str, race: impl AsyncFn() -> String) {
    let attempt = async || {
        widgets.list().await.ok()?;
        etcd.freeze(0);
        let first = race().await;
        etcd.thaw(0);
        first.contains(&format!("(limits.{setting}): try again")).then_some(())
    };
    eventually(setting, attempt).await;
}

#[test]
fn the_other_sizes_follow_the_budget_unless_they_are_given() {
    let view = |limits: &str, flags: &[&str]| {
        Setup::default()
            .config(&configuration(limits))
            .run(&[&["config", "view"], flags].concat())
            .success()
            .replace('"', "")
    };
    let small = ["memoryBudget: 256Mi", "watchCacheBytes: 38Mi", "requestBufferBytes: 38Mi", "unpagedListBytes: 51Mi"];
    let large = ["memoryBudget: 4Gi", "watchCacheBytes: 1190Mi", "listBufferBytes: 787Mi", "unpagedListBytes: 256Mi"];
    let given = ["watchCacheBytes: 1Mi", "listBufferBytes: 1Gi", "requestBufferBytes: 47Mi", "unpagedListBytes: 63Mi"];
    for (shown, expected) in [
        (view("memoryBudget: 256Mi", &[]), small),
        (view("memoryBudget: 256Mi", &["--memory-budget=4Gi"]), large),
        (view("memoryBudget: 256Mi, listBufferBytes: 1Gi", &["--watch-cache-size=1Mi"]), given),
    ] {
        assert!(expected.iter().all(|line| shown.contains(line)), "{expected:?}: {shown}");
    }
    assert!(Setup::default().arg("--memory-budget=1Mi").fail_to_start().stderr.contains("at least 96Mi"));
}

async fn ordinary_load_and_the_largest_object_pass_under_a_small_budget(backend: &Backend) {
    let server = setup(backend, "memoryBudget: 256Mi").start();
    let (widgets, gadgets) = (server.objects(WIDGETS), server.objects(GADGETS));
    let _watches = try_join_all((0..1500).map(|_| gadgets.watch(""))).await.unwrap();
    join_all((0..300).map(async |index| widgets.add(&format!("w{index}"), json!({})).await)).await;

    let mut largest = WIDGETS.object("largest", maps(2000));
    largest["spec"]["padding"] = "x".repeat(1450 << 10).into();
    widgets.create(&largest).await.unwrap();
    largest["spec"]["n"] = 1.into();
    widgets.update_with("largest", Apply(document(&largest)), as_manager).await.unwrap();
    assert_eq!(widgets.list().await.unwrap().items.len(), 301);
    widgets.delete("largest").await.unwrap();
}

#[tokio::test]
async fn a_dense_object_is_refused_unparsed_in_every_encoding() {
    let server = serve("objectBytes: 64Ki");
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({})).await;
    let count = 30_000;
    let struct_of = |name: &str, value| prost_types::Struct { fields: [(name.to_owned(), value)].into() };
    let item = prost_types::Value::from(Inline::StructValue(struct_of("n", 1.into())));
    let cbor = [&b"\x99"[..], &(count as u16).to_be_bytes(), &b"\xa1\x61n\x01".repeat(count)].concat();
    let json = document(&WIDGETS.object("a", maps(count)));
    for body in [
        json.body.clone().unwrap(),
        Body::Yaml("- num: 1\n".repeat(count)),
        Body::Cbor(cbor.into()),
        Body::Value(vec![item; count].into()),
    ] {
        // Only the refusal that has not parsed it says "at least".
        widgets.create_document(body).await.refused(LARGE).mentions("at least").mentions("limits.objectBytes");
    }
    for change in [Replace, MergePatch, JsonPatch, Apply] {
        widgets.update_with("a", change(json.clone()), as_manager).await.refused(LARGE).mentions("at least");
    }
    let propose = async |_| WIDGETS.object("a", maps(count));
    widgets.update_stream("a", |_| (), propose).await.refused(LARGE).mentions("at least");

    // A Pod of empty containers.
    let field = |number: u8, bytes: &[u8]| {
        let mut field = vec![number << 3 | 2];
        prost::encode_length_delimiter(bytes.len(), &mut field).unwrap();
        [&field, bytes].concat()
    };
    let (names, spec) = ([field(1, b"v1"), field(2, b"Pod")].concat(), field(2, b"").repeat(100_000));
    let pod = [b"k8s\0".to_vec(), field(1, &names), field(2, &field(2, &spec))].concat();
    let pods = server.objects(Kind { plural: "pods", group: "", kind: "Pod", ..WIDGETS });
    pods.create_document(Body::Protobuf(pod.into())).await.refused(LARGE).mentions("at least");
}

#[tokio::test]
async fn a_write_that_the_budget_can_never_hold_says_so_and_its_object_can_still_be_deleted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, configuration("memoryBudget: 1Gi")).unwrap();
    let server = Backend::Embedded.setup("").test_kinds().arg("-c").arg(file.path()).start();
    let mut held_back = WIDGETS.object("a", maps(35_000));
    held_back["metadata"]["finalizers"] = json!(["example.com/wait"]);
    server.objects(WIDGETS).create(&held_back).await.unwrap();

    std::fs::write(&file, configuration("memoryBudget: 96Mi")).unwrap();
    let server = server.crash_and_restart();
    let widgets = server.objects(WIDGETS);
    past(widgets.create(&WIDGETS.object("b", maps(35_000))).await, LARGE, "memoryBudget");
    past(widgets.patch("a", json!({"spec": {"n": 1}})).await, LARGE, "memoryBudget");
    assert!(!widgets.delete("a").await.unwrap().deleted);
    widgets.patch("a", json!({"metadata": {"finalizers": null}})).await.unwrap();
    widgets.get("a").await.refused("NotFound");
}

#[tokio::test]
async fn what_copies_and_defaults_add_to_a_tree_counts() {
    let small_map = json!({"type": "object", "default": {"n": 1}, "properties": {"n": {"type": "integer"}}});
    let item = json!({"type": "object", "properties": {"a": small_map, "b": small_map}});
    let spec = json!({"type": "object", "properties": {"items": {"type": "array", "items": item}}});
    let mut crd = ZONES.crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
    let server = Setup::default().config(&crd.to_string()).config(&WIDGETS.crd().to_string());
    let server = server.config(&configuration("memoryBudget: 96Mi")).start();

    let empty_items = |name, count| ZONES.object(name, json!({"items": vec![json!({}); count]}));
    server.objects(ZONES).create(&empty_items("few", 500)).await.unwrap();
    past(server.objects(ZONES).create(&empty_items("many", 20_000)).await, LARGE, "memoryBudget");

    let widgets = server.objects(WIDGETS);
    widgets.add("a", maps(1000)).await;
    let copy = |index| json!({"op": "copy", "from": "/spec/items", "path": format!("/spec/{index}")});
    let copies = |count| JsonPatch(document(&Value::from_iter((0..count).map(copy))));
    past(widgets.update_with("a", copies(100), |_| {}).await, LARGE, "memoryBudget");
    widgets.update_with("a", copies(2), |_| {}).await.unwrap();
}

#[tokio::test]
async fn the_smallest_budget_has_room_for_the_largest_objects_and_to_delete_them_together() {
    let server = serve("memoryBudget: 0.09375Gi");
    let widgets = server.objects(WIDGETS);
    for index in 0..8 {
        widgets.create(&padded(&format!("w{index}"), 1500 << 10)).await.unwrap();
    }
    assert_eq!(widgets.delete_all().await.unwrap().deleted, 8);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_trees_of_writes_count_until_they_are_answered() {
    let backend = Backend::Etcd(Etcd::start());
    let Backend::Etcd(etcd) = &backend else { unreachable!() };
    let server = setup(&backend, "objectBytes: 1Mi, requestBytes: 1Mi, requestBufferBytes: 1Mi").start();
    let widgets = server.objects(WIDGETS);
    // Each tree alone is larger than the buffer.
    for name in ["a", "b"] {
        widgets.add(name, maps(2000)).await;
    }
    let allow = async |_, _| Verdict { allowed: true, ..Default::default() };
    widgets.update_reviewed("a", MergePatch(document(&maps(2001))), |_| (), allow).await.unwrap();

    let patch = async |name| widgets.patch(name, json!({"spec": {"n": rand::random::<u32>()}})).await;
    let create = async || widgets.create(&WIDGETS.object(&rand::random::<u32>().to_string(), maps(2000))).await;
    let patches = async || tokio::select! { a = patch("a") => format!("{a:?}"), b = patch("b") => format!("{b:?}") };
    let creates = async || tokio::select! { a = create() => format!("{a:?}"), b = create() => format!("{b:?}") };
    until_one_is_refused(etcd, &widgets, "requestBufferBytes", patches).await;
    until_one_is_refused(etcd, &widgets, "requestBufferBytes", creates).await;
    eventually("all is given back", async || (held(&server, "requests") == 0).then_some(())).await;
}

#[tokio::test]
async fn applies_to_one_object_wait_without_their_trees() {
    // Room for the texts of all, and for the trees of two.
    let server = serve("requestBufferBytes: 4Mi");
    let widgets = server.objects(WIDGETS);
    let apply = async |index: usize| {
        widgets.update_with("a", Apply(document(&WIDGETS.object("a", maps(1000 + index)))), as_manager).await
    };
    try_join_all((0..30).map(apply)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_bytes_that_wait_for_a_cluster_are_bounded_over_both_apis() {
    let backend = Backend::Etcd(Etcd::start());
    let Backend::Etcd(etcd) = &backend else { unreachable!() };
    let server = setup(&backend, "objectBytes: 1Mi, requestBytes: 1Mi, writeBytesPerCluster: 1Mi").start();
    let (widgets, kv) = (server.objects(WIDGETS), Kv::of(&server).await);
    widgets.add("first", json!({})).await;
    kv.create("/registry/pods/default/first", "").await;
    let (object, value) = (padded("a", 600 << 10), "x".repeat(600 << 10));
    let race = async || {
        tokio::select! {
            own = widgets.create(&object) => format!("{own:?}"),
            other = kv.swap("/registry/pods/default/a", 0, Some(&value)) => format!("{other:?}"),
        }
    };
    until_one_is_refused(etcd, &widgets, "writeBytesPerCluster", race).await;
}

#[tokio::test]
async fn the_selectors_of_watches_count() {
    let server = serve("memoryBudget: 128Mi");
    let widgets = server.objects(WIDGETS);
    let selector = format!("a in ({})", Vec::from_iter((0..30_000).map(|it| it.to_string())).join(","));
    let watch = async || widgets.watch_with(|request| request.label_selector = selector.clone()).await;
    let mut open = Vec::new();
    let refusal = loop {
        match watch().await {
            Ok(watcher) if open.len() < 20 => open.push(watcher),
            other => break other,
        }
    };
    past(refusal, BUSY, "memoryBudget");
    widgets.add("a", json!({})).await;
    open.pop().unwrap();
    eventually("there is room", async || watch().await.ok()).await;
}

#[tokio::test]
async fn a_connection_too_many_is_told_so() {
    let server = serve("memoryBudget: 96Mi");
    let mut open = Vec::new();
    let refusal = loop {
        let widgets = server.objects(WIDGETS);
        match widgets.list().await {
            Ok(_) if open.len() < 400 => open.push(widgets),
            other => break other,
        }
    };
    past(refusal, BUSY, "memoryBudget");
    open.pop().unwrap().add("a", json!({})).await;
    eventually("there is room", async || server.objects(WIDGETS).list().await.ok()).await;
}

#[tokio::test]
async fn both_apis_share_the_buffer_of_lists() {
    let server = serve("listBufferBytes: 2Mi");
    let (widgets, kv) = (server.objects(WIDGETS), Kv::of(&server).await);
    for index in 0..3 {
        widgets.create(&padded(&format!("w{index}"), 600 << 10)).await.unwrap();
        kv.create(&format!("/registry/pods/default/p{index}"), &"x".repeat(600 << 10)).await;
    }
    let list = api::ListRequest { resource: WIDGETS.resource(), ..Default::default() };
    let stalled = stalling(format!("http://{}", server.address())).await;
    let _unread = unread(&stalled, "/stowage.v1.Storage/List", list).await;
    let range = kv.get_with("/registry/pods/", GetOptions::new().with_prefix()).await;
    assert_refused(range, Code::ResourceExhausted, "limits.listBufferBytes");
}

#[tokio::test]
async fn unread_responses_count() {
    let server = serve("memoryBudget: 128Mi");
    let widgets = server.objects(WIDGETS);
    widgets.create(&padded("a", 1400 << 10)).await.unwrap();
    let (stalled, mut open) = (stalling(format!("http://{}", server.address())).await, Vec::new());
    let refusal = loop {
        open.push(unread(&stalled, "/stowage.v1.Storage/Get", widgets.get_request("a")).await);
        match widgets.raw().get(widgets.get_request("a")).await {
            Ok(_) if open.len() < 100 => {}
            other => break other,
        }
    };
    past(refusal, BUSY, "memoryBudget");
    widgets.add("small", json!({})).await;
}

#[tokio::test]
async fn a_reader_that_stalls_is_ended_and_gives_back_what_it_holds() {
    let server = serve("stalledReaderTimeout: 1s");
    let (widgets, kv) = (server.objects(WIDGETS), Kv::of(&server).await);
    for index in 0..2 {
        widgets.create(&padded(&format!("w{index}"), 300 << 10)).await.unwrap();
        kv.create(&format!("/registry/pods/default/p{index}"), &"x".repeat(300 << 10)).await;
    }
    let mut idle = server.objects(GADGETS).watch("").await.unwrap();
    let (own, etcd) = (stalling(format!("http://{}", server.address())).await, stalling(server.etcd_url()).await);
    let list = api::ListRequest { resource: WIDGETS.resource(), ..Default::default() };
    let watch = api::WatchRequest { resource: WIDGETS.resource(), ..Default::default() };
    let (key, range_end) = (range_of_pods().key, range_of_pods().range_end);
    let create = etcd_messages::WatchCreateRequest { key, range_end, start_revision: 1 };
    let etcd_watch = etcd_messages::WatchRequest { create: Some(create) };
    let stalled = [
        unread(&own, "/stowage.v1.Storage/Get", widgets.get_request("w0")).await,
        unread(&own, "/stowage.v1.Storage/List", list.clone()).await,
        unread(&own, "/stowage.v1.Storage/StreamList", api::StreamListRequest { list: Some(list) }).await,
        unread(&own, "/stowage.v1.Storage/Watch", watch).await,
        unread(&etcd, "/etcdserverpb.KV/Range", range_of_pods()).await,
        unread(&etcd, "/etcdserverpb.KV/RangeStream", range_of_pods()).await,
        unread(&etcd, "/etcdserverpb.Watch/Watch", etcd_watch).await,
    ];
    let is_over = || {
        let metrics = http(&server, "/metrics").1;
        let ended = metrics.lines().filter(|it| it.starts_with("stowage_requests_total") && it.contains("Canceled"));
        ended.filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum::<usize>() == stalled.len()
    };
    eventually("all are ended", async || is_over().then_some(())).await;
    eventually("all is given back", async || (held(&server, "responses") + held(&server, "lists") == 0).then_some(()))
        .await;
    server.objects(GADGETS).add("a", json!({})).await;
    idle.expect(api::EventType::Added, "a").await;
}

#[tokio::test]
async fn labels_count_twice_toward_the_watch_cache() {
    let server = serve("");
    let (widgets, mut object) = (server.objects(WIDGETS), WIDGETS.object("a", json!({})));
    let labels = Value::from_iter((0..400).map(|index| (format!("label-{index}"), "v".repeat(50))));
    object["metadata"]["labels"] = labels.clone();
    let stored = widgets.create(&object).await.unwrap().to_string().len();
    widgets.list().await.unwrap();
    let cached = async || sample(&http(&server, "/metrics").1, "stowage_watch_cache_bytes").filter(|it| *it > 0.0);
    assert!(eventually("it is cached", cached).await as usize > stored + labels.to_string().len());
}
