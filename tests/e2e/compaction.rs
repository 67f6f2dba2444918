//! Admin.Compact, and what is left afterwards.

use api::admin_client::AdminClient;

use crate::support::*;

on_every_backend!(history_before_the_compacted_version_is_expired);

async fn history_before_the_compacted_version_is_expired(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let first = widgets.add("a", json!({})).await;
    widgets.add("b", json!({})).await;
    let last = widgets.add("c", json!({})).await;
    let compact = async |version: &str| {
        let request = api::CompactRequest { resource: WIDGETS.resource(), resource_version: version.into() };
        AdminClient::new(server.channel()).compact(request).await
    };
    compact("").await.refused("BadRequest");
    compact("999999").await.refused("BadRequest").mentions("not reached");
    for version in [&last, &first] {
        compact(version_of(version)).await.unwrap();
    }
    let list_at = async |object: &Value| {
        let exactly = |request: &mut api::ListRequest| {
            request.resource_version = version_of(object).into();
            request.set_resource_version_match(api::ResourceVersionMatch::Exact);
        };
        widgets.list_with(exactly).await
    };
    list_at(&first).await.refused("Expired");
    assert_eq!(names(&list_at(&last).await.unwrap().items), ["a", "b", "c"]);
    assert_eq!(widgets.stats().await.unwrap().compacted_resource_version, version_of(&last));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_compaction_succeeds_under_the_nospace_alarm() {
    let etcd = Etcd::builder().flag("--quota-backend-bytes=500000").start();
    let mut direct = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    let backend = Backend::Etcd(etcd);
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let (first, last) = (widgets.add("a", json!({})).await, widgets.add("b", json!({})).await);
    direct.put("large", vec![0; 600_000], None).await.unwrap_err();
    direct.put("small", "", None).await.unwrap_err();
    // Gadgets have never been written.
    for kind in [GADGETS, WIDGETS] {
        let request = api::CompactRequest { resource: kind.resource(), resource_version: version_of(&last).into() };
        AdminClient::new(server.channel()).compact(request).await.unwrap();
    }
    let exactly = |request: &mut api::ListRequest| {
        request.resource_version = version_of(&first).into();
        request.set_resource_version_match(api::ResourceVersionMatch::Exact);
    };
    widgets.list_with(exactly).await.refused("Expired");
}
