//! A frontend has the last word on a write.

use api::guaranteed_update_request::Change::{Apply, MergePatch};
use api::guaranteed_update_stream_request::Verdict;

use crate::support::*;

on_every_backend!(
    a_refused_patch_writes_nothing,
    an_apply_that_creates_is_reviewed_in_its_final_state,
    scale_that_loses_to_a_spec_update_is_reviewed_again_and_keeps_both,
    a_review_needs_the_stream,
);

fn allow() -> Verdict {
    Verdict { allowed: true, ..Default::default() }
}

async fn a_refused_patch_writes_nothing(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    let created = widgets.add("a", json!({"size": 1})).await;
    for (reason, expected) in [("", "Forbidden"), ("Invalid", "Invalid")] {
        let judge = async |old: Value, new: Value| {
            assert_eq!(
                (old, &new["spec"]["size"], &new["metadata"]["generation"]),
                (created.clone(), &json!(2), &json!(2))
            );
            Verdict { reason: reason.into(), message: "too big".into(), ..Default::default() }
        };
        let patch = MergePatch(document(&json!({"spec": {"size": 2}})));
        widgets.update_reviewed("a", patch, |_| (), judge).await.refused(expected).mentions("too big");
    }
    assert_eq!(widgets.get("a").await.unwrap(), created);
}

async fn an_apply_that_creates_is_reviewed_in_its_final_state(backend: &Backend) {
    let server = backend.serve();
    let mut seen = Value::Null;
    let judge = async |old: Value, new: Value| {
        assert_eq!(old, Value::Null);
        seen = new;
        Verdict { warnings: vec!["mind the size".into()], ..allow() }
    };
    let manage = |start: &mut api::GuaranteedUpdateRequest| {
        start.options = Some(api::WriteOptions { field_manager: "m".into(), ..Default::default() });
    };
    let apply = Apply(document(&WIDGETS.object("a", json!({"size": 1}))));
    let result = server.objects(WIDGETS).update_reviewed("a", apply, manage, judge).await.unwrap();
    assert_eq!((result.created, result.warnings), (true, vec!["mind the size".to_owned()]));
    let mut stored = parse(result.object);
    stored["metadata"].as_object_mut().unwrap().remove("resourceVersion");
    assert_eq!(seen, stored);
}

async fn scale_that_loses_to_a_spec_update_is_reviewed_again_and_keeps_both(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({"replicas": 1})).await;
    let mut seen = Vec::new();
    let judge = async |old: Value, new: Value| {
        if seen.is_empty() {
            widgets.patch("a", json!({"spec": {"replicas": 2, "image": "new"}})).await.unwrap();
        }
        seen.push(json!([old["kind"], old["spec"]["replicas"], new["kind"], new["spec"]["replicas"]]));
        allow()
    };
    let patch = MergePatch(document(&json!({"spec": {"replicas": 5}})));
    widgets.update_reviewed("a", patch, |start| start.subresource = "scale".into(), judge).await.unwrap();
    assert_eq!(seen, [json!(["Scale", 1, "Scale", 5]), json!(["Scale", 2, "Scale", 5])]);
    assert_eq!(widgets.get("a").await.unwrap()["spec"], json!({"replicas": 5, "image": "new"}));
}

async fn a_review_needs_the_stream(backend: &Backend) {
    let server = backend.serve();
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({})).await;
    let patch = MergePatch(document(&json!({"spec": {"size": 2}})));
    widgets.update_with("a", patch, |request| request.review = true).await.refused("BadRequest").mentions("review");
}
