//! The update loop, under contention and at the size limit.

use futures::future::join_all;

use crate::support::*;

on_every_backend!(
    a_lost_race_brings_the_winners_object,
    a_stream_creates_only_where_that_is_allowed,
    a_proposal_that_changes_nothing_writes_nothing,
    a_stream_must_open_with_its_start,
    concurrent_patches_are_all_applied,
    an_object_at_the_size_limit_can_still_be_deleted,
);

#[tokio::test]
#[ignore = "needs etcd"]
async fn thirty_two_writers_on_two_replicas_lose_no_increment() {
    let backend = Backend::Etcd(Etcd::start());
    let replicas = [backend.serve(), backend.serve()];
    replicas[0].objects(WIDGETS).add("counter", json!({"count": 0})).await;
    join_all((0..32).map(async |writer| {
        let widgets = replicas[writer % 2].objects(WIDGETS);
        for _ in 0..50 {
            widgets.update_stream("counter", |_| (), async |current| incremented(current)).await.unwrap();
        }
    }))
    .await;
    for replica in &replicas {
        assert_eq!(replica.objects(WIDGETS).get("counter").await.unwrap()["spec"]["count"], 1600);
    }
}

async fn a_lost_race_brings_the_winners_object(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    widgets.add("counter", json!({"count": 0})).await;
    let mut seen = Vec::new();
    let propose = async |current: Value| {
        if seen.is_empty() {
            // This would hang if the stream held a lock.
            widgets.patch("counter", json!({"spec": {"count": 10}})).await.unwrap();
        }
        seen.push(current["spec"]["count"].clone());
        incremented(current)
    };
    let result = widgets.update_stream("counter", |_| (), propose).await.unwrap();
    assert_eq!(seen, [0, 10]);
    assert_eq!(parse(result.object)["spec"]["count"], 11);
}

async fn a_stream_creates_only_where_that_is_allowed(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let propose = async |current: Value| {
        assert_eq!(current, Value::Null);
        WIDGETS.object("new", json!({}))
    };
    widgets.update_stream("new", |_| (), propose).await.refused("NotFound");
    let result = widgets.update_stream("new", |start| start.allow_create = true, propose).await.unwrap();
    assert!(result.created);
    assert_eq!(parse(result.object), widgets.get("new").await.unwrap());
}

async fn a_proposal_that_changes_nothing_writes_nothing(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let created = widgets.add("same", json!({"count": 0})).await;
    let result = widgets.update_stream("same", |_| (), async |current| current).await.unwrap();
    assert_eq!(parse(result.object), created);
    assert_eq!(widgets.get("same").await.unwrap(), created);
}

async fn a_stream_must_open_with_its_start(backend: &Backend) {
    use api::guaranteed_update_stream_request::{Proposal, Step};

    let server = backend.serve();
    let request = api::GuaranteedUpdateStreamRequest { step: Some(Step::Proposal(Proposal::default())) };
    let call = async {
        server.storage().guaranteed_update_stream(tokio_stream::once(request)).await?.into_inner().message().await
    };
    call.await.refused("BadRequest").mentions("start");
}

async fn concurrent_patches_are_all_applied(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    widgets.add("busy", json!({})).await;
    let patches = (0..32).map(|writer| widgets.patch("busy", json!({"spec": {format!("writer{writer}"): true}})));
    for outcome in join_all(patches).await {
        outcome.unwrap();
    }
    let patched = widgets.get("busy").await.unwrap();
    assert_eq!(patched["spec"].as_object().unwrap().len(), 32);
    assert_eq!(patched["metadata"]["generation"], 33);
}

async fn an_object_at_the_size_limit_can_still_be_deleted(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let name = |size: usize| format!("w{size:07}");
    let (mut fits, mut too_large) = (1 << 19, 3 << 20);
    while too_large - fits > 1 {
        let size = usize::midpoint(fits, too_large);
        let mut object = WIDGETS.object(&name(size), json!({"padding": "x".repeat(size)}));
        object["metadata"]["finalizers"] = json!(["example.com/hold"]);
        match widgets.create(&object).await {
            Ok(_) => fits = size,
            refusal => {
                refusal.refused("RequestEntityTooLarge");
                too_large = size;
            }
        }
    }
    assert!(fits > 1 << 20, "only {fits} bytes fit");

    let marked = widgets.delete(&name(fits)).await.unwrap();
    assert!(!marked.deleted && parse(marked.object)["metadata"]["deletionTimestamp"].is_string());
    widgets.patch(&name(fits), json!({"metadata": {"finalizers": null}})).await.unwrap();
    widgets.get(&name(fits)).await.refused("NotFound");
}

fn incremented(mut object: Value) -> Value {
    object["spec"]["count"] = json!(object["spec"]["count"].as_i64().unwrap() + 1);
    object
}

on_every_backend!(
    a_stream_scales_an_object_without_replicas,
    a_status_of_another_kind_is_refused,
    version_zero_is_none
);

async fn a_stream_scales_an_object_without_replicas(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    widgets.add("w", json!({})).await;
    let propose = async |mut scale: Value| {
        assert_eq!(scale["spec"], json!({}));
        scale["spec"]["replicas"] = 3.into();
        scale
    };
    widgets.update_stream("w", |start| start.subresource = "scale".into(), propose).await.unwrap();
    assert_eq!(widgets.get("w").await.unwrap()["spec"]["replicas"], 3);
}

async fn a_status_of_another_kind_is_refused(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let mut object = widgets.add("w", json!({})).await;
    object["kind"] = "Gadget".into();
    let change = api::guaranteed_update_request::Change::Replace(document(&object));
    let result = widgets.update_with("w", change, |request| request.subresource = "status".into()).await;
    result.refused("Invalid").mentions("must be Widget");
}

async fn version_zero_is_none(backend: &Backend) {
    let server = backend.serve();
    let mut object = WIDGETS.object("w", json!({}));
    object["metadata"]["resourceVersion"] = "0".into();
    let change = api::guaranteed_update_request::Change::Replace(document(&object));
    let created =
        server.objects(WIDGETS).update_with("w", change, |request| request.allow_create = true).await.unwrap();
    assert_eq!(created["metadata"]["generation"], 1);
}
