//! Admin.Compact, and what is left afterwards.

use api::admin_client::AdminClient;

use crate::support::*;

on_both_backends!(history_before_the_compacted_version_is_expired);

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
