//! Lists that are large or old, and Stats.

use crate::support::*;

on_every_backend!(
    a_stream_carries_a_list_of_any_size,
    a_page_ends_before_it_outgrows_a_message,
    an_empty_stream_still_has_a_resource_version,
    stats_count_the_objects_of_one_resource,
);

/// Stores 9 MB, and returns the names. The test's client keeps gRPC's limit of 4 MiB, so a larger message fails it.
async fn fill(widgets: &Objects) -> Vec<String> {
    let names: Vec<_> = (0..30).map(|index| format!("w{index:02}")).collect();
    for name in &names {
        widgets.add(name, json!({"padding": "x".repeat(300_000)})).await;
    }
    names
}

async fn a_stream_carries_a_list_of_any_size(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let stored = fill(&widgets).await;

    let pages = widgets.stream_list_with(|_| ()).await.unwrap();
    assert_eq!(names(pages.iter().flat_map(|page| &page.items)), stored);
    assert!(pages.iter().all(|page| page.resource_version == pages[0].resource_version));
    assert_eq!(pages.last().unwrap().continue_token, "");

    widgets.delete("w29").await.unwrap();
    let token = pages[0].continue_token.clone();
    let resumed = widgets.stream_list_with(|request| request.continue_token = token).await.unwrap();
    assert_eq!(names(resumed.iter().flat_map(|page| &page.items)), stored[pages[0].items.len()..]);
}

async fn a_page_ends_before_it_outgrows_a_message(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let stored = fill(&widgets).await;

    let (mut items, mut token) = (Vec::new(), String::new());
    loop {
        let page = widgets.list_with(|request| (request.limit, request.continue_token) = (500, token)).await.unwrap();
        assert!(!page.items.is_empty());
        items.extend(page.items);
        token = page.continue_token;
        if token.is_empty() {
            break;
        }
    }
    assert_eq!(names(&items), stored);

    let everything = api::ListRequest { resource: WIDGETS.resource(), ..Default::default() };
    let whole = widgets.raw().max_decoding_message_size(64 << 20).list(everything).await.unwrap().into_inner();
    assert_eq!((whole.items.len(), whole.continue_token.as_str()), (stored.len(), ""), "no limit means no pages");
}

async fn an_empty_stream_still_has_a_resource_version(backend: &Backend) {
    let server = backend.serve();
    let pages = server.objects(WIDGETS).stream_list_with(|_| ()).await.unwrap();
    assert!(matches!(&pages[..], [page] if page.items.is_empty() && !page.resource_version.is_empty()), "{pages:?}");
}

async fn stats_count_the_objects_of_one_resource(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    assert_eq!(widgets.stats().await.unwrap().object_count, 0);
    server.objects(GADGETS).add("other", json!({})).await;
    let mut last = Value::Null;
    for namespace in ["a", "b", "c"] {
        last = widgets.namespace(namespace).add("w", json!({"padding": "x".repeat(10_000)})).await;
    }
    let stats = widgets.stats().await.unwrap();
    assert_eq!(stats.object_count, 3);
    assert!((10_000..11_000).contains(&stats.estimated_average_bytes), "{stats:?}");
    assert_eq!(stats.resource_version, version_of(&last));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_compacted_version_is_expired_and_its_list_can_go_on_from_the_latest() {
    let etcd = Etcd::start();
    let mut direct = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    let backend = Backend::Etcd(etcd);
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({})).await;
    widgets.add("b", json!({})).await;
    let first = widgets.list_with(|request| request.limit = 1).await.unwrap();
    widgets.add("c", json!({})).await;
    let latest = widgets.add("d", json!({})).await;
    direct.compact(version_of(&latest).parse().unwrap(), None).await.unwrap();

    let exact = |request: &mut api::ListRequest| {
        request.resource_version = first.resource_version.clone();
        request.set_resource_version_match(api::ResourceVersionMatch::Exact);
    };
    widgets.list_with(exact).await.refused("Expired");
    async { widgets.watch(&first.resource_version).await?.next().await }.await.refused("Expired");

    let resume = async |token: &str| widgets.list_with(|request| request.continue_token = token.into()).await;
    let expired = resume(&first.continue_token).await.refused("Expired");
    assert_eq!(expired.detail.http_code, 410);
    let rest = resume(expired.status["metadata"]["continue"].as_str().unwrap()).await.unwrap();
    assert_eq!(names(&rest.items), ["b", "c", "d"]);
}
