use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::catalog::{config_reader, crd};

/// `moves` are written as `a>b c>d`.
fn read(moves: &str) -> Result<Conversion, String> {
    let moves = moves.split(' ').filter_map(|it| it.split_once('>')).map(|(from, to)| json!({"from": from, "to": to}));
    let end = |version| json!({"resource": "ws.a.io", "version": version});
    let document = json!({"from": end("v1"), "to": end("v2"), "moves": moves.collect::<Value>()});
    let (conversion, findings) = config_reader::read(&document, Conversion::read);
    conversion.ok_or_else(|| said(&findings.faults))
}

fn said(faults: &[config_reader::Fault]) -> String {
    faults.iter().map(|fault| format!("{}: {} {:?}\n", fault.field, fault.message, fault.suggestion)).collect()
}

#[test]
fn fields_move_and_come_back() {
    for (moves, before, after) in [
        ("a>b", json!({"a": null, "c": 1}), json!({"b": null, "c": 1})),
        ("a>b", json!({}), json!({})),
        ("s.a.b>s.c", json!({"s": {"a": {"b": 1}}}), json!({"s": {"c": 1}})),
        ("s.a.b>t.c", json!({"s": {"a": {"b": 1}, "x": 2}}), json!({"s": {"x": 2}, "t": {"c": 1}})),
        ("l[].a>l[].b.c", json!({"l": [{"a": 1}, {}, 3]}), json!({"l": [{"b": {"c": 1}}, {}, 3]})),
        ("a>b b>c", json!({"a": 1, "b": 2}), json!({"b": 1, "c": 2})),
        ("a>b b>c c>a", json!({"a": 1, "b": 2, "c": 3}), json!({"b": 1, "c": 2, "a": 3})),
        // What only a schemaless object can hold: a value at the target, or in the way.
        ("a>b", json!({"a": 1, "b": 2}), json!({"b": 1, "a": 2})),
        ("a>b.c", json!({"a": 1, "b": 2}), json!({"a": 1, "b": 2})),
    ] {
        let (conversion, mut object) = (read(moves).unwrap(), before.as_object().unwrap().clone());
        conversion.forward(&mut object);
        assert_eq!(json!(object), after, "{moves}");
        conversion.backward(&mut object);
        assert_eq!(json!(object), before, "{moves}");
    }
}

#[test]
fn moves_that_could_not_be_undone_are_refused() {
    for (moves, expected) in [
        ("a>b a>c", "moves[1].from: overlaps the source of moves[0]"),
        ("a>c b>c.d", "moves[1].to: overlaps the target of moves[0]"),
        ("a>b b.c>d", "moves[1].from: overlaps the target"),
        ("a.b>c d>a", "moves[1].to: overlaps the source"),
        ("a>a", "moves[0].to: is the same"),
        ("a>a.b", "neither lie within"),
        ("l[].a>b", "same list item"),
        ("l[].a>m[].a", "same list item"),
        ("l[]>m[]", "must end in a field's name"),
        ("l[0].a>b", "is not a path"),
        ("a..b>c", "is not a path"),
        ("a>metadata.labels", "moves[0].to: metadata is the same in every version"),
        ("kind>a", "moves[0].from: kind is"),
    ] {
        let error = read(moves).unwrap_err();
        assert!(error.contains(expected), "{moves}: {error}");
    }
}

#[test]
fn moves_must_fit_both_schemas() {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = |name: &str, mut properties: Value| {
        (properties["both"], properties["open"], properties["status"]) = (text.clone(), open.clone(), open.clone());
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": properties}});
        json!({"name": name, "served": true, "storage": name == "v1", "schema": schema, "subresources": {"status": {}}})
    };
    let versions = [version("v1", json!({"older": text})), version("v2", json!({"newer": text, "count": number}))];
    let names = json!({"plural": "ws", "kind": "W"});
    let spec = json!({"group": "a.io", "scope": "Cluster", "names": names, "versions": versions});
    let resource = crd::read(&json!({"metadata": {"name": "ws.a.io"}, "spec": spec}), "here").0.unwrap();
    for (moves, expected) in [
        ("older>newer", ""),
        ("older>both both>newer", ""),
        ("older>open.a.b open.c>open.d", ""),
        ("oldre>newer", r#"moves[0].from: is not in the schema of a.io/v1 Some("did you mean \"older\"?")"#),
        ("older>absent", "moves[0].to: is not in the schema of a.io/v2"),
        ("older>both", "moves[0].to: is a field of a.io/v1 too"),
        ("both>newer", "moves[0].from: is a field of a.io/v2 too"),
        ("older>count", "has the type integer"),
        ("older>status.a", "`status`"),
    ] {
        let [from, to] = ["v1", "v2"].map(|name| resource.version(name).unwrap());
        let faults = said(&read(moves).unwrap().faults(from, to));
        assert!(faults.contains(expected) && faults.is_empty() == expected.is_empty(), "{moves}: {faults}");
    }
}

/// Without nulls and empty objects, which a move may clear out of its way.
fn objects() -> impl Strategy<Value = Map> {
    let members = |values| prop::collection::btree_map("[a-d]", values, 1..4).prop_map(Map::from_iter);
    let leaves = any::<u8>().prop_map(Value::from);
    members(leaves.prop_recursive(3, 20, 3, move |inner| members(inner).prop_map(Value::from)).boxed())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_is_accepted_can_be_undone(moves in r"([a-d](\.[a-d])?>[a-d](\.[a-d])? ){1,3}", object in objects()) {
        if let Ok(conversion) = read(&moves) {
            let mut moved = object.clone();
            conversion.forward(&mut moved);
            conversion.backward(&mut moved);
            prop_assert_eq!(moved, object);
        }
    }
}
