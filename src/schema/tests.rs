use serde_json::{Value, json};

use super::validate::MAX_CAUSES;
use super::{Part, Schema};

fn with_spec(spec: Value) -> Value {
    json!({"type": "object", "properties": {"spec": spec}})
}

fn compiled(root: &Value) -> Schema {
    let (schema, errors) = Schema::compile(root);
    assert_eq!(errors.faults, []);
    schema
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn map_list(properties: Value) -> Value {
    let items = json!({"type": "object", "required": ["k"], "properties": properties});
    json!({"type": "array", "items": items, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["k"]})
}

fn set_of(kind: &str) -> Value {
    json!({"type": "array", "items": {"type": kind}, "x-kubernetes-list-type": "set"})
}

fn embedded() -> Value {
    json!({"type": "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true})
}

/// Each as `<field> <reason>`, sorted.
fn causes(schema: &Schema, new: &Value, old: Option<&Value>, part: Part) -> Vec<String> {
    let mut causes = Vec::new();
    schema.validate(new.as_object().unwrap(), old.and_then(Value::as_object), part, &mut causes);
    let mut lines: Vec<_> =
        causes.iter().map(|c| format!("{} {:?}", c.field, c.reason).replace("FieldValue", "")).collect();
    lines.sort();
    lines
}

#[test]
fn pruning_drops_what_has_no_place_and_says_so() {
    let open =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"a": object(json!({}))}});
    let nulls = object(json!({
        "a": {"type": "string"}, "b": {"type": "string", "nullable": true}, "c": {"type": "string", "default": "x"},
    }));
    let open_list = json!({"type": "array", "x-kubernetes-preserve-unknown-fields": true, "items": {"type": "object"}});
    for (spec, given, expected, unknown) in [
        (object(json!({})), json!({"a": 1}), json!({}), &["spec.a"][..]),
        (open, json!({"a": {"x": 1}, "b": {"x": null}}), json!({"a": {}, "b": {"x": null}}), &["spec.a.x"]),
        (nulls, json!({"a": null, "b": null, "c": null}), json!({"b": null, "c": null}), &[]),
        (open_list, json!([{"a": 1}]), json!([{"a": 1}]), &[]),
        (
            json!({"type": "object", "additionalProperties": true}),
            json!({"a": [{"b": 1}]}),
            json!({"a": [{}]}),
            &["spec.a[0].b"],
        ),
        (
            embedded(),
            json!({"metadata": {"name": "a", "x": 1}}),
            json!({"metadata": {"name": "a"}}),
            &["spec.metadata.x"],
        ),
    ] {
        let mut whole = json!({"metadata": {"odd": null}, "spec": given});
        let pruned = compiled(&with_spec(spec)).prune(whole.as_object_mut().unwrap());
        assert_eq!(whole, json!({"metadata": {"odd": null}, "spec": expected}));
        assert_eq!(pruned.unknown, unknown);
        assert_eq!(pruned.changed, given != expected, "{given}");
    }
}

#[test]
fn mistyped_members_of_an_embedded_resource_are_dropped_as_malformed() {
    let mut whole = json!({"spec": {"kind": 1, "metadata": {"labels": []}}});
    let pruned = compiled(&with_spec(embedded())).prune(whole.as_object_mut().unwrap());
    assert_eq!(whole, json!({"spec": {"metadata": {}}}));
    assert_eq!(pruned.malformed, ["spec.kind must be a string", "spec.metadata.labels must be a map of strings"]);
}

#[test]
fn defaults_fill_what_is_absent_or_a_forbidden_null_from_the_top_down() {
    let one = json!({"type": "integer", "default": 1});
    let nested = json!({"type": "object", "default": {}, "properties": {"b": one}});
    for (spec, given, expected) in [
        (object(json!({"a": nested})), json!({}), json!({"a": {"b": 1}})),
        (object(json!({"a": object(json!({"b": one}))})), json!({}), json!({})),
        (object(json!({"a": one})), json!({"a": 0}), json!({"a": 0})),
        (
            object(json!({"a": {"type": "integer", "default": 1, "nullable": true}})),
            json!({"a": null}),
            json!({"a": null}),
        ),
        (json!({"type": "array", "items": one}), json!([null, 2]), json!([1, 2])),
        (json!({"type": "object", "additionalProperties": nested}), json!({"a": null}), json!({"a": {"b": 1}})),
    ] {
        let mut whole = json!({"spec": given});
        let changed = compiled(&with_spec(spec)).apply_defaults(whole.as_object_mut().unwrap()).unwrap();
        assert_eq!((&whole["spec"], changed), (&expected, given != expected));
    }
}

#[test]
fn each_fault_has_the_field_and_the_reason_of_kube_apiserver() {
    let either = |keyword: &str| {
        let branches = json!([{"required": ["a"]}, {"required": ["b"], "properties": {"c": {"minimum": 1}}}]);
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, keyword: branches})
    };
    for (spec, value, expected) in [
        (json!({"type": "integer"}), json!(2.0), &[][..]),
        (json!({"type": "integer"}), json!(1.5), &["spec TypeInvalid"]),
        (json!({"x-kubernetes-int-or-string": true}), json!(true), &["spec TypeInvalid"]),
        (
            json!({"type": "array", "items": {"type": "string"}, "maxItems": 0}),
            json!([null]),
            &["spec TooMany", "spec[0] TypeInvalid"],
        ),
        (json!({"type": "string", "maxLength": 2}), json!("éé"), &[]),
        (json!({"type": "string", "maxLength": 1, "pattern": "^a$"}), json!("bb"), &["spec TooLong"]),
        (
            json!({"type": "string", "pattern": "^\\w+$", "format": "date"}),
            json!("é"),
            &["spec Invalid", "spec TypeInvalid"],
        ),
        (json!({"type": "string", "nullable": true, "enum": ["a"]}), json!(null), &["spec NotSupported"]),
        (json!({"type": "number", "enum": [1, 2.5]}), json!(1.0), &[]),
        (json!({"type": "number", "multipleOf": 0.1}), json!(0.3), &[]),
        (
            json!({"type": "integer", "multipleOf": 2, "maximum": 3, "exclusiveMaximum": true}),
            json!(3),
            &["spec Invalid"; 2],
        ),
        (
            json!({"type": "object", "additionalProperties": {"type": "string"}}),
            json!({"a": 1}),
            &["spec.a TypeInvalid"],
        ),
        (json!({"type": "object", "additionalProperties": false}), json!({"a": 1}), &["spec Invalid"]),
        (
            json!({"type": "object", "required": ["a"], "allOf": [{"required": ["a"]}]}),
            json!({}),
            &[" Invalid", "spec.a Required"],
        ),
        (json!({"type": "string", "not": {"enum": ["a"]}}), json!("a"), &[" Invalid"]),
        (either("anyOf"), json!({}), &[" Invalid", "spec.a Required"]),
        (either("anyOf"), json!({"c": 1}), &[" Invalid", "spec.b Required"]),
        (either("oneOf"), json!({"a": 1, "b": 1}), &[" Invalid"]),
        (set_of("string"), json!(["a", "a", "a", "b"]), &["spec[1] Duplicate"]),
        (map_list(json!({"k": {"type": "string"}})), json!([{"k": "a"}, {"k": "a"}]), &["spec[1] Duplicate"]),
        (
            embedded(),
            json!({"kind": "1", "metadata": {"name": "a/b"}}),
            &["spec.apiVersion Required", "spec.kind Invalid", "spec.metadata.name Invalid"],
        ),
    ] {
        let schema = compiled(&with_spec(spec.clone()));
        assert_eq!(causes(&schema, &json!({"spec": value}), None, Part::Whole), expected, "{value} under {spec}");
    }
}

#[test]
fn an_update_is_excused_for_what_it_leaves_alone() {
    let small = json!({"type": "integer", "maximum": 1});
    let keyed = map_list(json!({"k": {"type": "string"}, "n": small}));
    let plain = json!({"type": "array", "items": small});
    let strict = json!({"type": "object", "required": ["b"], "properties": {"a": small}});
    for (spec, old, new, expected) in [
        (object(json!({"a": small, "b": small})), json!({"a": 5}), json!({"a": 5, "b": 5}), &["spec.b Invalid"][..]),
        (keyed.clone(), json!([{"k": "a", "n": 5}]), json!([{"k": "b"}, {"k": "a", "n": 5}]), &[]),
        (keyed, json!([{"k": "a", "n": 5}]), json!([{"k": "b", "n": 5}]), &["spec[0].n Invalid"]),
        (plain.clone(), json!([5]), json!([5]), &[]),
        (plain, json!([5]), json!([5, 1]), &["spec[0] Invalid"]),
        (strict.clone(), json!({"a": 1}), json!({"a": 1}), &[]),
        (strict, json!({"a": 1}), json!({"a": 0}), &["spec.b Required"]),
        (set_of("integer"), json!([1, 1]), json!([2, 2]), &[]),
    ] {
        let [old, new] = [old, new].map(|spec| json!({"spec": spec}));
        assert_eq!(causes(&compiled(&with_spec(spec)), &new, Some(&old), Part::Whole), expected, "{old} to {new}");
    }
}

#[test]
fn a_write_to_the_status_checks_only_its_values() {
    let schema = compiled(&object(json!({"spec": {"type": "string"}, "status": {"type": "integer", "not": {}}})));
    let found = causes(&schema, &json!({"spec": 1, "status": 1}), Some(&json!({"spec": 2})), Part::Status);
    assert_eq!(found, ["status Invalid"]);
}

#[test]
fn huge_lists_and_enums_are_checked_and_causes_are_limited() {
    let names: Vec<String> = (0..50_000).map(|number| number.to_string()).collect();
    let spec = json!({"type": "array", "x-kubernetes-list-type": "set", "items": {"type": "string", "enum": names}});
    let schema = compiled(&with_spec(spec));
    assert_eq!(causes(&schema, &json!({"spec": names}), None, Part::Whole), [""; 0]);
    assert_eq!(causes(&schema, &json!({"spec": vec!["x"; 50_000]}), None, Part::Whole).len(), MAX_CAUSES + 1);
}

#[test]
fn a_schema_that_cannot_be_enforced_is_refused_at_its_keyword() {
    let named = json!({"type": "object", "properties": {"name": {"type": "string", "default": "a/b"}}});
    for (spec, path) in [
        (json!({}), "type"),
        (json!({"type": "null"}), "type"),
        (json!({"$ref": "#/a"}), "$ref"),
        (json!({"type": "string", "const": "a"}), "const"),
        (json!({"type": "string", "pattern": "(?=a)"}), "pattern"),
        (json!({"type": "string", "pattern": "[z-a]"}), "pattern"),
        (json!({"type": "integer", "exclusiveMinimum": 1}), "exclusiveMinimum"),
        (json!({"type": "array"}), "items"),
        (json!({"type": "array", "items": [{"type": "string"}]}), "items"),
        (json!({"type": "array", "items": {"type": "string"}, "uniqueItems": true}), "uniqueItems"),
        (json!({"type": "string", "anyOf": [{"type": "string"}]}), "anyOf[0].type"),
        (json!({"type": "string", "x-kubernetes-map-type": "atomic"}), "x-kubernetes-map-type"),
        (json!({"type": "string", "default": 1}), "default"),
        (json!({"type": "object", "default": {"a": 1}}), "default.a"),
        (
            json!({"type": "object", "properties": {"a": {"type": "string"}}, "additionalProperties": false}),
            "additionalProperties",
        ),
        (json!({"type": "object", "x-kubernetes-embedded-resource": true}), "properties"),
        (
            json!({"type": "object", "x-kubernetes-embedded-resource": true, "properties": {"metadata": named}}),
            "properties",
        ),
        (set_of("object"), "items.x-kubernetes-map-type"),
        (map_list(json!({})), "x-kubernetes-list-map-keys[0]"),
        (map_list(json!({"k": {"type": "object"}})), "x-kubernetes-list-map-keys[0]"),
    ] {
        let paths: Vec<String> =
            Schema::compile(&with_spec(spec.clone())).1.faults.into_iter().map(|(at, _)| at).collect();
        assert_eq!(paths, [format!("properties.spec.{path}")], "{spec}");
    }
}

#[test]
fn the_root_has_rules_of_its_own() {
    let deep = (0..super::compile::MAX_DEPTH + 1).fold(json!({"type": "string"}), |inner, _| with_spec(inner));
    for (root, mention) in [
        (json!({"type": "string"}), "must be object"),
        (json!({"type": "object", "additionalProperties": true}), "top of a resource"),
        (json!({"type": "object", "not": {"properties": {"a": {}}}}), "is required, because"),
        (object(json!({"metadata": object(json!({"labels": {"type": "object"}}))})), "only name and generateName"),
        (object(json!({"kind": {"type": "string", "default": "A"}})), "not allowed"),
        (deep, "nested more than"),
    ] {
        let faults = Schema::compile(&root).1.faults;
        assert!(faults.len() == 1 && faults[0].1.contains(mention), "{faults:?} for {mention}");
    }
}
