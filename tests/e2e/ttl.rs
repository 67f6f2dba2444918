//! Objects that remove themselves.

use api::EventType::Deleted;
use api::guaranteed_update_request::Change::MergePatch;

use crate::support::*;

on_every_backend!(
    an_object_goes_when_its_time_is_up,
    a_route_gives_the_ttl_unless_the_write_does,
    a_negative_ttl_is_refused,
    an_update_may_change_nothing_but_the_ttl
);

fn ttl(seconds: i64) -> Option<api::WriteOptions> {
    Some(api::WriteOptions { ttl: Some(prost_types::Duration { seconds, nanos: 0 }), ..Default::default() })
}

async fn an_object_goes_when_its_time_is_up(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    widgets.add("lasting", json!({})).await;
    widgets.add("updated", json!({})).await;
    let brief = WIDGETS.object("created", json!({}));
    let created = widgets.create_with(&brief, |request| request.options = ttl(1)).await.unwrap();
    widgets.watch(version_of(&created)).await.unwrap().expect(Deleted, "created").await;

    let patch = MergePatch(document(&json!({"spec": {"brief": true}})));
    let updated = widgets.update_with("updated", patch, |request| request.options = ttl(1)).await.unwrap();
    widgets.watch(version_of(&updated)).await.unwrap().expect(Deleted, "updated").await;
    assert_eq!(names(&widgets.list().await.unwrap().items), ["lasting"]);
}

async fn a_route_gives_the_ttl_unless_the_write_does(backend: &Backend) {
    let server = backend.serve_with("overrides: [{resource: widgets.example.com, ttl: 1s}]");
    let widgets = server.objects(WIDGETS);
    for (name, seconds) in [("longer", 3600), ("never", 0)] {
        widgets.create_with(&WIDGETS.object(name, json!({})), |request| request.options = ttl(seconds)).await.unwrap();
    }
    let routed = widgets.add("routed", json!({})).await;
    widgets.watch(version_of(&routed)).await.unwrap().expect(Deleted, "routed").await;
    assert_eq!(names(&widgets.list().await.unwrap().items), ["longer", "never"]);
}

async fn a_negative_ttl_is_refused(backend: &Backend) {
    let server = backend.serve();
    let object = WIDGETS.object("w", json!({}));
    server.objects(WIDGETS).create_with(&object, |request| request.options = ttl(-1)).await.refused("BadRequest");
}

async fn an_update_may_change_nothing_but_the_ttl(backend: &Backend) {
    let server = backend.serve_with("overrides: [{resource: widgets.example.com, ttl: 3s}]");
    let widgets = server.objects(WIDGETS);
    widgets.add("spared", json!({})).await;
    widgets.update_with("spared", MergePatch(document(&json!({}))), |request| request.options = ttl(0)).await.unwrap();
    widgets.add("terminating", json!({})).await;
    widgets.patch("terminating", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await.unwrap();
    widgets.delete("terminating").await.unwrap();
    let last = widgets.add("last", json!({})).await;
    widgets.watch(version_of(&last)).await.unwrap().expect(Deleted, "last").await;
    assert_eq!(names(&widgets.list().await.unwrap().items), ["spared", "terminating"]);
}

#[tokio::test]
async fn a_subresource_and_a_crd_take_no_ttl() {
    let server = Setup::default().config(&WIDGETS.crd().to_string()).start();
    let crds =
        Kind { plural: "customresourcedefinitions", group: "apiextensions.k8s.io", namespaced: false, ..WIDGETS };
    let (widgets, crds) = (server.objects(WIDGETS), server.objects(crds));
    widgets.add("a", json!({"replicas": 1})).await;
    crds.create_with(&ZONES.crd(), |it| it.options = ttl(1)).await.refused("BadRequest").mentions("`ttl`");
    crds.create(&ZONES.crd()).await.unwrap();
    let zones = ZONES.resource();
    for (objects, name, subresource) in [(&widgets, "a", "status"), (&widgets, "a", "scale"), (&crds, &zones, "")] {
        let patch = async |seconds| {
            let edit = |it: &mut api::GuaranteedUpdateRequest| {
                (it.subresource, it.options) = (subresource.into(), ttl(seconds))
            };
            objects.update_with(name, MergePatch(document(&json!({}))), edit).await
        };
        patch(1).await.refused("BadRequest").mentions("`ttl`");
        patch(0).await.unwrap();
        let proposed = ttl(1).unwrap().ttl;
        let stream =
            objects.update_stream_with_ttl(name, proposed, |it| it.subresource = subresource.into(), async |it| it);
        stream.await.refused("BadRequest").mentions("`ttl`");
    }
    let routed = Backend::Embedded.setup("overrides: [{resource: '*.apiextensions.k8s.io', ttl: 1h}]").fail_to_start();
    assert!(routed.stderr.contains("take no ttl"), "{routed:?}");
}
