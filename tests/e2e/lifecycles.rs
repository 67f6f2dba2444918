//! Terminating and Passthrough.

use api::Propagation;
use api::document::Body;
use api::guaranteed_update_request::Change::{Apply, MergePatch, Replace};

use crate::support::*;

on_every_backend!(
    termination_takes_two_phases,
    the_first_delete_settles_the_collectors_finalizers,
    an_object_without_finalizers_goes_at_the_second_delete_or_any_update,
    a_collection_terminates_in_two_phases_and_can_be_deleted_again,
    passthrough_keeps_the_text_and_takes_the_key_from_the_request,
    passthrough_is_bound_only_by_preconditions_and_the_version,
);

const HOLD: &str = "example.com/hold";

fn serve(backend: &Backend, annotations: Value) -> Server {
    let mut crd = WIDGETS.crd();
    crd["metadata"]["annotations"] = annotations;
    backend.setup("").config(&crd.to_string()).start()
}

fn terminating(backend: &Backend, finalizer: Option<&str>) -> Server {
    let mut annotations = json!({"stowage.dev/lifecycle": "Terminating"});
    if let Some(finalizer) = finalizer {
        annotations["stowage.dev/finalizer"] = finalizer.into();
    }
    serve(backend, annotations)
}

fn passthrough(backend: &Backend) -> Server {
    serve(backend, json!({"stowage.dev/lifecycle": "Passthrough"}))
}

async fn termination_takes_two_phases(backend: &Backend) {
    let server = terminating(backend, Some(HOLD));
    let widgets = server.objects(WIDGETS);
    let created = widgets.add("a", json!({"size": 1})).await;
    assert_eq!((&created["status"], &created["metadata"]["finalizers"]), (&json!({"phase": "Active"}), &json!([HOLD])));

    let preconditions = Some(api::Preconditions { uid: "another".into(), ..Default::default() });
    widgets.delete_with("a", api::DeleteOptions { preconditions, ..Default::default() }).await.refused("Conflict");
    let dry = widgets.delete_with("a", api::DeleteOptions { dry_run: true, ..Default::default() }).await.unwrap();
    assert_eq!(parse(dry.object)["status"]["phase"], "Terminating");
    assert_eq!(widgets.get("a").await.unwrap(), created);

    let first = widgets.delete("a").await.unwrap();
    let marked = parse(first.object);
    assert!(!first.deleted && marked["metadata"]["deletionTimestamp"].is_string());
    assert_eq!((&marked["status"]["phase"], &marked["metadata"]["generation"]), (&json!("Terminating"), &json!(1)));
    widgets.delete("a").await.refused("Conflict").mentions(HOLD);

    let finalize = |request: &mut api::GuaranteedUpdateRequest| request.subresource = "finalize".into();
    let elsewhere = json!({"spec": {"size": 2}, "status": {"phase": "x"}, "metadata": {"labels": {"a": "b"}}});
    assert_eq!(widgets.update_with("a", MergePatch(document(&elsewhere)), finalize).await.unwrap(), marked);
    let release = json!({"spec": {"size": 2}, "metadata": {"finalizers": []}});
    let last = widgets.update_with("a", MergePatch(document(&release)), finalize).await.unwrap();
    assert_eq!((&last["spec"]["size"], last["metadata"].get("finalizers")), (&json!(1), None));
    widgets.get("a").await.refused("NotFound");
}

async fn the_first_delete_settles_the_collectors_finalizers(backend: &Backend) {
    let server = terminating(backend, None);
    let widgets = server.objects(WIDGETS);
    for (name, propagation, expected) in [
        ("none", Propagation::Unspecified, json!(["z.io/z", "orphan", HOLD])),
        ("orphan", Propagation::Orphan, json!(["z.io/z", "orphan", HOLD])),
        ("foreground", Propagation::Foreground, json!(["z.io/z", HOLD, "foregroundDeletion"])),
        ("background", Propagation::Background, json!(["z.io/z", HOLD])),
    ] {
        let mut object = WIDGETS.object(name, json!({}));
        object["metadata"]["finalizers"] = json!(["z.io/z", "orphan", HOLD]);
        widgets.create(&object).await.unwrap();
        let options = api::DeleteOptions { propagation: propagation.into(), ..Default::default() };
        let marked = parse(widgets.delete_with(name, options).await.unwrap().object);
        assert_eq!(marked["metadata"]["finalizers"], expected, "{name}");
    }
}

async fn an_object_without_finalizers_goes_at_the_second_delete_or_any_update(backend: &Backend) {
    let server = terminating(backend, None);
    let widgets = server.objects(WIDGETS);
    for name in ["deleted", "updated"] {
        widgets.add(name, json!({})).await;
        assert!(!widgets.delete(name).await.unwrap().deleted);
    }
    assert!(widgets.delete("deleted").await.unwrap().deleted);
    widgets.patch("updated", json!({})).await.unwrap();
    assert_eq!(widgets.list().await.unwrap().items, [] as [Value; 0]);
}

async fn a_collection_terminates_in_two_phases_and_can_be_deleted_again(backend: &Backend) {
    let server = terminating(backend, None);
    let widgets = server.objects(WIDGETS);
    widgets.add("free", json!({})).await;
    widgets.add("held", json!({})).await;
    widgets.patch("held", json!({"metadata": {"finalizers": [HOLD]}})).await.unwrap();
    for expected in [(0, 2), (1, 1), (0, 1)] {
        let counts = widgets.delete_all().await.unwrap();
        assert_eq!((counts.deleted, counts.terminating), expected);
    }
}

async fn passthrough_keeps_the_text_and_takes_the_key_from_the_request(backend: &Backend) {
    let server = passthrough(backend);
    let widgets = server.objects(WIDGETS);
    let text = r#"{"z":1.50,"kind":"Odd","apiVersion":"x/v9","metadata":{"name":"Not/This","finalizers":["f"],"creationTimestamp":null},"status":{"a":"<"}}"#;
    let request = api::CreateRequest {
        resource: WIDGETS.resource(),
        namespace: "default".into(),
        name: "key".into(),
        object: Some(api::Document::json(text)),
        ..Default::default()
    };
    let version = version_of(&parse(widgets.raw().create(request).await.unwrap().into_inner().object)).to_owned();
    let stored = async || {
        let read = widgets.raw().get(widgets.get_request("key")).await.unwrap().into_inner().object.unwrap();
        let version = version_of(&parse(Some(read.clone()))).to_owned();
        (read.as_json().unwrap().replace(&format!(r#","resourceVersion":"{version}""#), ""), version)
    };
    assert_eq!(stored().await, (text.into(), version.clone()));

    widgets.update_with("key", Replace(api::Document::json(text)), |_| ()).await.unwrap();
    assert_eq!(stored().await.1, version);
    widgets.patch("key", json!({"kind": "Even"})).await.unwrap();
    assert_eq!(stored().await.0, text.replace("Odd", "Even"));

    widgets.create_document(Body::Json(r#"{"metadata":7}"#.into())).await.refused("BadRequest").mentions("metadata");
    let manage = |request: &mut api::GuaranteedUpdateRequest| {
        request.options = Some(api::WriteOptions { field_manager: "m".into(), ..Default::default() });
    };
    widgets.update_with("key", Apply(document(&json!({}))), manage).await.refused("BadRequest").mentions("Passthrough");
    assert_eq!(widgets.delete_all().await.unwrap().deleted, 1);
}

async fn passthrough_is_bound_only_by_preconditions_and_the_version(backend: &Backend) {
    let server = passthrough(backend);
    let widgets = server.objects(WIDGETS);
    let first = widgets.create(&json!({"metadata": {"name": "a", "uid": "one"}})).await.unwrap();
    widgets.replace(&json!({"metadata": {"name": "a", "uid": "two"}})).await.unwrap();
    widgets.replace(&first).await.refused("Conflict");
    let pin = |request: &mut api::GuaranteedUpdateRequest| {
        request.preconditions = Some(api::Preconditions { uid: "one".into(), ..Default::default() });
    };
    widgets.update_with("a", Replace(document(&json!({}))), pin).await.refused("Conflict");
    assert!(widgets.delete("a").await.unwrap().deleted);
    widgets.create(&first).await.refused("BadRequest");
}
