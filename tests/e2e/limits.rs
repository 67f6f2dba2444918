//! Small requests that would cost much, and views of an object that must not lose the rest of it.

use api::guaranteed_update_request::Change::Apply;

use crate::support::*;

fn with_spec(kind: Kind, spec: Value) -> Value {
    let mut crd = kind.crd();
    crd["spec"]["versions"][0]["subresources"] = json!({});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
    crd
}

fn serve(crds: &[Value], rules: &str) -> Server {
    crds.iter().fold(Backend::Embedded.setup(rules), |setup, crd| setup.config(&crd.to_string())).start()
}

#[tokio::test]
async fn defaults_cannot_multiply_a_small_request() {
    let item = json!({"type": "object", "properties": {"x": {"type": "string", "default": "x".repeat(2000)}}});
    let server = serve(&[with_spec(WIDGETS, json!({"type": "array", "items": item}))], "");
    let object = WIDGETS.object("a", json!(vec![json!({}); 10_000]));
    server.objects(WIDGETS).create(&object).await.refused("BadRequest").mentions("defaults");
}

#[tokio::test]
async fn a_large_expression_is_not_run_on_a_long_text() {
    let rule = json!([{"rule": "self.matches('a[ab]{999}c')"}]);
    for check in [json!({"pattern": "a[ab]{999}c"}), json!({"x-kubernetes-validations": rule})] {
        let mut spec = check;
        spec["type"] = "string".into();
        let server = serve(&[with_spec(WIDGETS, spec)], "");
        let widgets = server.objects(WIDGETS);
        widgets.add("short", json!("a".repeat(1000) + "c")).await;
        widgets
            .create(&WIDGETS.object("long", json!("a".repeat(500_000) + "c")))
            .await
            .refused("Invalid")
            .mentions("steps");
    }
}

#[tokio::test]
async fn a_delete_through_a_narrower_cohabitant_keeps_what_that_cannot_see() {
    let spec = |names: &[&str]| {
        let members: serde_json::Map<_, _> =
            names.iter().map(|name| (name.to_string(), json!({"type": "integer"}))).collect();
        json!({"type": "object", "properties": members})
    };
    let crds = [with_spec(WIDGETS, spec(&["a", "b"])), with_spec(LEGACY_WIDGETS, spec(&["a"]))];
    let server = serve(&crds, "cohabitation: [[widgets.example.com, widgets.legacy.example.com]]");
    let mut object = WIDGETS.object("a", json!({"a": 1, "b": 2}));
    object["metadata"]["finalizers"] = json!(["example.com/hold"]);
    server.objects(WIDGETS).create(&object).await.unwrap();
    assert_eq!(parse(server.objects(LEGACY_WIDGETS).delete("a").await.unwrap().object)["spec"], json!({"a": 1}));
    assert_eq!(server.objects(WIDGETS).get("a").await.unwrap()["spec"], json!({"a": 1, "b": 2}));
}

#[tokio::test]
async fn an_applier_can_give_up_its_last_finalizer_through_finalize() {
    let mut crd = WIDGETS.crd();
    crd["metadata"]["annotations"] = json!({"stowage.dev/lifecycle": "Terminating"});
    let server = serve(&[crd], "");
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({})).await;
    for (applied, expected) in [(json!(["example.com/hold"]), json!(["example.com/hold"])), (json!([]), Value::Null)] {
        let mut object = WIDGETS.object("a", json!({}));
        object["metadata"]["finalizers"] = applied;
        let finalize = |request: &mut api::GuaranteedUpdateRequest| {
            request.subresource = "finalize".into();
            request.options = Some(api::WriteOptions { field_manager: "m".into(), ..Default::default() });
        };
        let result = widgets.update_with("a", Apply(document(&object)), finalize).await.unwrap();
        assert_eq!(result["metadata"]["finalizers"], expected);
    }
}

#[test]
fn a_terminating_resource_whose_new_status_would_be_invalid_is_refused() {
    let mut crd = WIDGETS.crd();
    crd["metadata"]["annotations"] = json!({"stowage.dev/lifecycle": "Terminating"});
    let text = json!({"type": "string"});
    let status = json!({"type": "object", "required": ["x"], "properties": {"x": text, "phase": text}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = json!({"status": status});
    let stderr = Backend::Embedded.setup("").config(&crd.to_string()).fail_to_start().stderr;
    assert!(stderr.contains("Terminating needs"), "{stderr}");
}
