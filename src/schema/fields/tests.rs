use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::object::json::{Map, Value};

fn shape() -> Shape<'static> {
    Shape::of_resource(None)
}

fn object(value: Value) -> Map {
    serde_json::from_value(value).unwrap()
}

/// An object whose finalizers, a set, are these letters.
fn with_set(letters: &str) -> Map {
    object(json!({"metadata": {"finalizers": letters.chars().map(String::from).collect::<Vec<_>>()}}))
}

#[test]
fn applied_items_take_the_applied_order_and_the_others_stay_among_them() {
    for (stored, applied, merged) in [
        ("abc", "", "abc"),
        ("ab", "cd", "abcd"),
        ("abc", "cba", "cba"),
        ("abc", "ca", "bca"),
        ("axb", "anb", "axnb"),
        ("aab", "a", "ab"),
        ("aab", "b", "aab"),
    ] {
        let mut result = with_set(stored);
        shape().merge(&mut result, &with_set(applied));
        assert_eq!(result, with_set(merged), "{stored} + {applied}");
    }
}

#[test]
fn a_difference_names_what_came_what_changed_and_what_went() {
    let set = |letters| Value::from(with_set(letters));
    let cases: [(Value, Value, &[&str], &[&str]); 7] = [
        (json!({"a": 1}), json!({"a": 1.0}), &[], &[]),
        (json!({}), json!({"a": {"b": [1]}}), &[".a", ".a.b"], &[]),
        (json!({"a": {"b": 1}}), json!({"a": {}}), &[], &[".a.b"]),
        (json!({"a": {"b": 1}}), json!({"a": 1}), &[".a"], &[".a.b"]),
        (json!({"a": null}), json!({"a": {"b": 1}}), &[".a.b"], &[]),
        (set("ab"), set("cb"), &[r#".metadata.finalizers[="c"]"#], &[r#".metadata.finalizers[="a"]"#]),
        (set("ab"), set("baa"), &[r#".metadata.finalizers[="a"]"#], &[r#".metadata.finalizers[="a"]"#]),
    ];
    for (old, new, changed, removed) in cases {
        let difference = shape().compare(&object(old.clone()), &object(new.clone()));
        assert_eq!(difference.changed.paths(), changed, "{old} to {new}");
        assert_eq!(difference.removed.paths(), removed, "{old} to {new}");
    }
}

#[test]
fn what_does_not_fit_its_shape_is_named() {
    for (metadata, fault) in [
        (json!({"colour": 1}), ".metadata.colour: field not declared in schema"),
        (json!({"labels": {"a": 1}}), ".metadata.labels.a: expected string, got integer"),
        (json!({"finalizers": ["a", null]}), ".metadata.finalizers[1]: expected a scalar in a set, got null"),
        (json!({"ownerReferences": [{}, {}]}), r#".metadata.ownerReferences: duplicate entries for key [uid=""]"#),
    ] {
        assert_eq!(shape().check(&object(json!({"metadata": metadata})), Duplicates::Refused), Err(fault.into()));
    }
}

#[test]
fn a_callers_fields_are_respelled_or_refused() {
    for (given, expected) in [
        (json!({"k:{\"b\": 1.0, \"a\":\"<\"}": {".": {}}}), Some(json!({"k:{\"a\":\"\\u003c\",\"b\":1}": {}}))),
        (json!({"v:\"\\b\\\\b\"": null, "z:later": {}}), Some(json!({"v:\"\\u0008\\\\b\"": {}}))),
        (json!({"é": {}}), None),
        (json!({"k:[]": {}}), None),
        (json!({"f:a": 1}), None),
    ] {
        assert_eq!(FieldSet::parse(&given).map(|set| Value::from(set.into_map())), expected, "{given}");
    }
}

#[test]
fn a_huge_set_is_merged_compared_and_pruned() {
    let numbered = |numbers: std::ops::Range<u32>| {
        object(json!({"metadata": {"finalizers": numbers.rev().map(|it| it.to_string()).collect::<Vec<_>>()}}))
    };
    let (stored, applied) = (numbered(0..20_000), numbered(10_000..30_000));
    let mut merged = stored.clone();
    shape().merge(&mut merged, &applied);
    let added = shape().compare(&stored, &merged).changed;
    assert_eq!(added, shape().fields(&numbered(20_000..30_000)));
    shape().remove(&mut merged, &added);
    assert_eq!(merged, stored);
}

type Paths = BTreeSet<Vec<String>>;

fn paths() -> impl Strategy<Value = Paths> {
    prop::collection::btree_set(prop::collection::vec("[ab]", 1..4), 0..6)
}

fn set_of<'a>(paths: impl IntoIterator<Item = &'a Vec<String>>) -> FieldSet {
    let mut set = FieldSet::default();
    paths.into_iter().for_each(|path| set.add(FieldSet::of_path(path)));
    set
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn field_sets_behave_as_sets_of_paths(one in paths(), other in paths()) {
        let (ours, theirs) = (set_of(&one), set_of(&other));
        let listed: BTreeSet<_> = ours.paths().into_iter().collect();
        prop_assert_eq!(listed, one.iter().map(|path| format!(".{}", path.join("."))).collect::<BTreeSet<_>>());
        let (mut union, mut difference) = (ours.clone(), ours.clone());
        union.add(theirs.clone());
        difference.subtract(&theirs);
        prop_assert_eq!(union, set_of(one.union(&other)));
        prop_assert_eq!(difference, set_of(one.difference(&other)));
        prop_assert_eq!(ours.intersection(&theirs), set_of(one.intersection(&other)));
        prop_assert_eq!(ours.includes(&theirs), one.is_superset(&other));
    }
}
