//! JSON and YAML. The parser's tree is the judge of what scanning and splicing make of the text.

use crate::object::json::{self, Map, Value, scan, splice};
use crate::object::{Object, ResourceVersion, yaml};

fn parsed(text: &str) -> Value {
    json::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// As it is once stored: a whole number has lost its fraction.
fn stored(value: &Value) -> Value {
    parsed(&json::to_string(value))
}

pub fn json(data: &[u8]) {
    let read = json::parse_noting_duplicates(data);
    let Ok(text) = str::from_utf8(data) else { return };
    let Ok((value, duplicates)) = read else {
        // Here the answers mean nothing, but they must come.
        scan::members(text, 0).count();
        scan::items(text, 0).count();
        splice::without(text, &["metadata"], "name");
        return;
    };
    assert_eq!(parsed(text), value);
    assert_eq!(json::to_string(&stored(&value)), json::to_string(&value));
    let Value::Object(tree) = &value else { return };
    assert_eq!(stored(&parsed(&splice::in_order_of(text, tree))), stored(&value));
    // Of two members with one name, a scan finds the first and the parser keeps the last.
    if duplicates.is_empty() {
        scanning_agrees(text.trim_ascii(), &value);
        splicing_agrees(text.trim_ascii(), tree.clone());
    }
}

fn scanning_agrees(text: &str, value: &Value) {
    match value {
        Value::Object(members) => {
            assert_eq!(scan::members(text, 0).count(), members.len());
            scan::members(text, 0).for_each(|member| scanning_agrees(&text[member.value], &members[&*member.name]));
        }
        Value::Array(items) => {
            assert_eq!(scan::items(text, 0).count(), items.len());
            scan::items(text, 0).zip(items).for_each(|(place, item)| scanning_agrees(&text[place], item));
        }
        Value::String(string) => assert_eq!(scan::string(text).as_deref(), Some(string.as_str())),
        _ => assert_eq!(parsed(text), *value),
    }
}

fn splicing_agrees(text: &str, mut tree: Map) {
    let content = splice::without(text, &["metadata"], "resourceVersion");
    let Value::Object(metadata) = tree.entry("metadata").or_insert_with(|| Map::new().into()) else { return };
    metadata.insert("resourceVersion".into(), "7".into());
    let object = Object::new(&content, Some(ResourceVersion(7)));
    assert_eq!(object.name(), json::text(metadata, "name"));
    assert!(object.has_content(&content));
    assert_eq!(parsed(object.json()), Value::Object(tree));
}

pub fn yaml(data: &[u8]) {
    let Ok(text) = str::from_utf8(data) else { return };
    for document in yaml::documents(text).flatten() {
        assert!(document.line_of("metadata.labels[0]") >= 1);
    }
    let Ok((value, _)) = yaml::parse(text) else { return };
    let written = yaml::to_string(&value);
    let (again, duplicates) = yaml::parse(&written).unwrap_or_else(|error| panic!("{error}:\n{written}"));
    assert!(duplicates.is_empty() && is_same(&stored(&again), &stored(&value)), "{value}\n{written}\n{again}");
}

/// Equal, but for the sign of zero, which kubectl drops from YAML too.
fn is_same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| is_same(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.keys().eq(right.keys()) && left.values().zip(right.values()).all(|(left, right)| is_same(left, right))
        }
        _ => left == right || (left.as_f64() == Some(0.0) && right.as_f64() == Some(0.0)),
    }
}
