//! CEL rules in a CRD: what they see, when they run, and which are refused at load.

use crate::support::*;

fn ruled(mut schema: Value, rule: Value) -> Value {
    schema["x-kubernetes-validations"] = json!([if rule.is_string() { json!({"rule": rule}) } else { rule }]);
    schema
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn list(kind: &str, items: Value) -> Value {
    let mut list = json!({"type": "array", "x-kubernetes-list-type": kind, "items": items});
    if kind == "map" {
        list["x-kubernetes-list-map-keys"] = json!(["name"]);
        list["items"]["required"] = json!(["name"]);
    }
    list
}

fn slot() -> Value {
    object(json!({"name": {"type": "string"}, "size": {"type": "integer"}}))
}

fn setup(spec: Value) -> Setup {
    let mut crd = WIDGETS.crd();
    for version in crd["spec"]["versions"].as_array_mut().unwrap() {
        version["schema"]["openAPIV3Schema"] = object(json!({"spec": spec}));
    }
    Setup::default().config(&crd.to_string())
}

/// The field of each cause.
fn faults(answer: Result<Value, tonic::Status>) -> Vec<String> {
    if answer.is_ok() {
        return Vec::new();
    }
    let status = answer.refused("Invalid").status;
    status["details"]["causes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|cause| cause["field"].as_str().unwrap().into())
        .collect()
}

#[tokio::test]
async fn a_rule_sees_values_through_their_schema() {
    let text = |format: &str| json!({"type": "string", "format": format});
    let pair = |schema: Value| object(json!({"a": schema, "b": schema}));
    let nullable = json!({"type": "string", "nullable": true});
    let embedded =
        json!({"type": "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true});
    let cases = [
        (json!({"type": "number"}), json!(1), "self + 0.5 == 1.5"),
        (json!({"x-kubernetes-int-or-string": true}), json!(1), "type(self) == int"),
        (text("date"), json!("2024-02-29"), "self == timestamp('2024-02-29T00:00:00Z')"),
        (text("duration"), json!("1h"), "self == duration('60m')"),
        (text("byte"), json!("aGk="), "self == b'hi'"),
        (pair(nullable.clone()), json!({"a": null}), "!has(self.a) && !self.?a.hasValue()"),
        (
            json!({"type": "object", "additionalProperties": nullable}),
            json!({"a__dot__b": null}),
            "has(self.a__dot__b)",
        ),
        (object(json!({"a/b": slot(), "if": slot()})), json!({"a/b": {}, "if": {}}), "self.a__slash__b == self.__if__"),
        (pair(list("atomic", text(""))), json!({"a": ["x", "y"], "b": ["y", "x"]}), "self.a != self.b"),
        (pair(list("set", text(""))), json!({"a": ["x", "y"], "b": ["y", "x"]}), "self.a + self.b == self.b"),
        (
            pair(list("map", slot())),
            json!({"a": [{"name": "x", "size": 1}, {"name": "y"}], "b": [{"name": "y"}, {"name": "x", "size": 2}]}),
            "self.a != self.b && self.a + self.b == self.b && (self.a + self.b)[0].size == 2",
        ),
        (
            embedded,
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}),
            "self.kind + self.metadata.name == 'Poda'",
        ),
    ];
    let (mut properties, mut spec) = (json!({}), json!({}));
    for (index, (mut schema, value, rule)) in cases.iter().cloned().enumerate() {
        // Its negation must fail, which shows that the rule ran.
        schema["x-kubernetes-validations"] = json!([{"rule": rule}, {"rule": format!("!({rule})")}]);
        (properties[format!("case{index:02}")], spec[format!("case{index:02}")]) = (schema, value);
    }
    let server = setup(object(properties)).start();
    let refusal = server.objects(WIDGETS).create(&WIDGETS.object("a", spec)).await.refused("Invalid");

    let causes = refusal.status["details"]["causes"].as_array().unwrap();
    assert_eq!(causes.len(), cases.len(), "{causes:?}");
    for (cause, (_, _, rule)) in causes.iter().zip(cases) {
        assert!(cause["message"].as_str().unwrap().ends_with(&format!("failed rule: !({rule})")), "{cause}");
    }
}

#[tokio::test]
async fn a_transition_rule_follows_an_item_by_its_keys() {
    let slots = list("map", ruled(slot(), json!({"rule": "self.size >= oldSelf.size", "fieldPath": ".size"})));
    let server = setup(object(json!({"slots": slots}))).start();
    let widgets = server.objects(WIDGETS);
    widgets.add("a", json!({"slots": [{"name": "x", "size": 1}, {"name": "y", "size": 5}]})).await;

    for (slots, expected) in [
        (json!([{"name": "x", "size": 9}, {"name": "y", "size": 4}]), vec!["spec.slots[1].size"]),
        (json!([{"name": "y", "size": 5}, {"name": "x", "size": 2}, {"name": "z", "size": 0}]), vec![]),
    ] {
        assert_eq!(faults(widgets.patch("a", json!({"spec": {"slots": slots}})).await), expected);
    }
}

#[tokio::test]
async fn a_value_may_break_a_rule_until_it_changes() {
    // The first version has no rules, so it can store what v9 would refuse.
    let small = ruled(json!({"type": "integer"}), json!("self < 5"));
    let mut crd = WIDGETS.crd();
    let strict = object(
        json!({"spec": object(json!({"n": small, "all": list("atomic", small), "other": {"type": "integer"}}))}),
    );
    let mut version = crd["spec"]["versions"][0].clone();
    (version["name"], version["storage"], version["schema"]) =
        (json!("v9"), json!(false), json!({"openAPIV3Schema": strict}));
    crd["spec"]["versions"].as_array_mut().unwrap().push(version);
    let server = Setup::default().config(&crd.to_string()).start();
    server.objects(WIDGETS).add("a", json!({"n": 7, "all": [7]})).await;
    let widgets = server.objects(Kind { versions: &["v9"], ..WIDGETS });

    for (spec, expected) in [
        (json!({"other": 1}), vec![]),
        (json!({"n": 8}), vec!["spec.n"]),
        (json!({"all": [7, 1]}), vec!["spec.all[0]"]),
    ] {
        assert_eq!(faults(widgets.patch("a", json!({"spec": spec})).await), expected);
    }
}

#[tokio::test]
async fn an_expensive_rule_is_refused_past_its_limit() {
    let numbers = ruled(list("atomic", json!({"type": "integer"})), json!("self.all(a, self.exists_one(b, a == b))"));
    let server = setup(object(json!({"numbers": numbers}))).start();
    let widgets = server.objects(WIDGETS);
    let counting = |count| json!({"numbers": (0..count).collect::<Vec<u32>>()});

    widgets.add("few", counting(100)).await;
    widgets.create(&WIDGETS.object("many", counting(10_000))).await.refused("Invalid").mentions("cost limit exceeded");
}

#[test]
fn a_rule_that_cannot_be_enforced_is_refused_at_load() {
    let cases = [
        (json!("self.size >"), "[0].rule", "syntax error"),
        (json!("self.colour == 'red'"), "[0].rule", "undefined field 'colour'"),
        (json!("self == oldSelf"), "[0].rule", "oldSelf cannot be used"),
        (json!({"rule": "true", "fieldPath": ".colour"}), "[0].fieldPath", "no field"),
        (json!({"rule": "true", "messageExpression": "self.size"}), "[0].messageExpression", "string"),
        (json!({"rule": "true", "optionalOldSelf": true}), "[0].optionalOldSelf", "only if oldSelf"),
        (json!({"rule": "true", "reason": "Because"}), "[0].reason", "FieldValueInvalid"),
    ];
    for (rule, place, why) in cases {
        let stderr = setup(list("atomic", ruled(slot(), rule))).fail_to_start().stderr;
        assert!(stderr.contains(&format!("x-kubernetes-validations{place}")) && stderr.contains(why), "{stderr}");
    }
}
