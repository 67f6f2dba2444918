//! A CRD's schema, from the file to the answers.

use crate::support::*;

on_every_backend!(a_write_is_pruned_defaulted_and_validated);

fn widgets_with(spec: Value) -> String {
    let mut crd = WIDGETS.crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
    crd.to_string()
}

async fn a_write_is_pruned_defaulted_and_validated(backend: &Backend) {
    let properties = json!({"size": {"type": "integer", "default": 3}, "colour": {"type": "string", "enum": ["red"]}});
    let server = backend.setup("").config(&widgets_with(json!({"type": "object", "properties": properties}))).start();
    let widgets = server.objects(WIDGETS);
    assert_eq!(widgets.add("a", json!({"weight": 1, "colour": null})).await["spec"], json!({"size": 3}));

    let refusal = widgets.patch("a", json!({"spec": {"size": "big", "colour": "blue"}})).await.refused("Invalid");
    let causes = refusal.status["details"]["causes"].as_array().unwrap();
    let found: Vec<Value> = causes.iter().map(|cause| json!([cause["field"], cause["reason"]])).collect();
    assert_eq!(
        found,
        [json!(["spec.colour", "FieldValueNotSupported"]), json!(["spec.size", "FieldValueTypeInvalid"])]
    );
}

#[test]
fn a_schema_that_cannot_be_enforced_keeps_the_server_from_starting() {
    let finished = Setup::default().config(&widgets_with(json!({"type": "string", "const": "a"}))).fail_to_start();
    assert!(finished.stderr.contains("openAPIV3Schema.properties.spec.const"), "{}", finished.stderr);
}

#[tokio::test]
async fn the_range_of_int32_is_ratcheted() {
    let file = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    let declare =
        |number: Value| std::fs::write(&file, widgets_with(json!({"type": "object", "additionalProperties": number})));
    declare(json!({"type": "integer"})).unwrap();
    let server = Setup::default().arg("-c").arg(file.path()).start();
    server.objects(WIDGETS).add("a", json!({"old": 1_i64 << 31})).await;
    let setup = server.into_setup();
    declare(json!({"type": "integer", "format": "int32"})).unwrap();
    let server = setup.start();
    let widgets = server.objects(WIDGETS);
    widgets.patch("a", json!({"spec": {"most": i32::MAX, "least": i32::MIN}})).await.unwrap();
    for spec in [json!({"new": 1_i64 << 31}), json!({"new": i64::from(i32::MIN) - 1}), json!({"old": 1_i64 << 32})] {
        widgets.patch("a", json!({"spec": spec})).await.refused("Invalid").mentions("range of int32");
    }
}

#[tokio::test]
async fn an_error_is_cut_no_more_than_it_must_be() {
    let message = "Mind the size. ".repeat(40) + "The end.";
    let properties = json!({
        "size": {"type": "integer", "x-kubernetes-validations": [{"rule": "self < 5", "message": message}]},
        "list": {"type": "array", "maxItems": 100, "items": {"type": "string", "pattern": "^a$", "minLength": 2}},
    });
    let server = Setup::default().config(&widgets_with(json!({"type": "object", "properties": properties}))).start();
    let causes = async |spec| {
        let refusal = server.objects(WIDGETS).create(&WIDGETS.object("a", spec)).await.refused("Invalid");
        refusal.status["details"]["causes"].as_array().unwrap().clone()
    };
    assert!(causes(json!({"size": 5})).await[0]["message"].as_str().unwrap().ends_with(&message));
    let causes = causes(json!({"list": vec!["b"; 2000]})).await;
    assert!(causes.iter().any(|it| it["field"] == "spec.list" && it["reason"] == "FieldValueTooMany"), "{causes:?}");
}
