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
