//! A CRD's schema as it is published: what every object has is added, and what an extension implies is spelled out.

use serde_json::json;

use crate::object::json::{Map, Value};

/// A structural schema has no room for these.
const UNPUBLISHED: [&str; 4] = ["example", "externalDocs", "id", "$schema"];
/// Here false, or an empty list, is a value and not the absence of one.
const KEPT_WHEN_EMPTY: [&str; 2] = ["default", "additionalProperties"];

/// `common` holds the properties that every object has.
pub fn publish(declared: &Value, common: &Map) -> Value {
    let mut root = declared.clone();
    if let Value::Object(node) = &mut root {
        visit(node, common);
        add_properties(node, common);
    }
    root
}

fn visit(node: &mut Map, common: &Map) {
    node.retain(|keyword, value| {
        let is_empty = *value == false || *value == "" || value.as_array().is_some_and(Vec::is_empty);
        !(value.is_null() || UNPUBLISHED.contains(&&**keyword) || is_empty && !KEPT_WHEN_EMPTY.contains(&&**keyword))
    });
    for (keyword, value) in node.iter_mut() {
        let children: Vec<&mut Value> = match (&**keyword, value) {
            ("properties", Value::Object(properties)) => properties.values_mut().collect(),
            ("allOf" | "anyOf" | "oneOf", Value::Array(choices)) => choices.iter_mut().collect(),
            ("items" | "additionalProperties" | "not", child) => vec![child],
            _ => continue,
        };
        children.into_iter().filter_map(Value::as_object_mut).for_each(|child| visit(child, common));
    }
    if node.contains_key("x-kubernetes-int-or-string") {
        spell_out_int_or_string(node);
    }
    if node.contains_key("x-kubernetes-embedded-resource") {
        add_properties(node, common);
        if let Value::Array(required) = node.entry("required").or_insert(json!([])) {
            let missing = ["kind", "apiVersion"].map(Value::from).into_iter().filter(|name| !required.contains(name));
            required.extend(missing.collect::<Vec<_>>());
        }
    }
}

fn add_properties(node: &mut Map, common: &Map) {
    if let Value::Object(properties) = node.entry("properties").or_insert(json!({})) {
        properties.extend(common.clone());
    }
}

fn spell_out_int_or_string(node: &mut Map) {
    let either = json!([{"type": "integer"}, {"type": "string"}]);
    if node.get("allOf").is_some_and(|all| all[0]["anyOf"] == either)
        || *node.entry("anyOf").or_insert(either.clone()) == either
    {
        return;
    }
    if let Value::Array(all) = node.entry("allOf").or_insert(json!([])) {
        all.insert(0, json!({"anyOf": either}));
    }
}
