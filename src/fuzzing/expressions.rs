//! The small languages. The first byte of an input picks one, and what parses is also run.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use crate::object::json;
use crate::object::quantity::Quantity;
use crate::object::selector::Field;
use crate::object::{Object, Selector};
use crate::schema::jsonpath::JsonPath;
use crate::schema::{Schema, pattern};
use crate::store::Token;

const OBJECT: &str =
    r#"{"metadata":{"labels":{"a":"1","b":"x"},"name":"n"},"spec":{"a":[{"b":"é","n":1},{"n":-2.5}]}}"#;

pub fn expressions(data: &[u8]) {
    let Some((language, Ok(text))) = data.split_first().map(|(first, rest)| (first, str::from_utf8(rest))) else {
        return;
    };
    match language {
        b'c' => cel(text),
        b'f' => selector("", text),
        b'j' => json_path(text),
        b'l' => selector(text, ""),
        b'q' => drop(Quantity::parse(text).map(|quantity| (quantity.as_i64(), quantity.as_f64()))),
        b'r' => drop(pattern::compile(text).map(|regex| regex.is_match(OBJECT))),
        b't' => [text, &BASE64_URL_SAFE_NO_PAD.encode(text)].into_iter().for_each(token),
        _ => {}
    }
}

fn cel(rule: &str) {
    let (schema, flaws) = Schema::compile(&json!({
        "type": "object",
        "properties": {"spec": {"type": "object", "properties": {"a": {"type": "array", "items": {
            "type": "object",
            "properties": {"b": {"type": "string"}, "n": {"type": "number"}},
        }}}}},
        "x-kubernetes-validations": [{"rule": rule}],
    }));
    if flaws.faults.is_empty() {
        let tree = Object::new(OBJECT, None).tree().unwrap();
        crate::schema::cel::validate(&schema, &tree, Some(&tree), &mut Vec::new());
    }
}

fn selector(labels: &str, fields: &str) {
    let field = |name: &str| Ok(Field::Path(name.split('.').map(String::from).collect()));
    if let Ok(selector) = Selector::parse(labels, fields, field) {
        assert!(selector.matches(&Object::new(OBJECT, None)) || !selector.is_empty());
    }
}

fn json_path(text: &str) {
    let Ok(path) = JsonPath::parse(text) else { return };
    if let Some(found) = path.first(OBJECT) {
        assert!(json::parse(found.as_bytes()).is_ok(), "{found:?} is not JSON");
    }
}

fn token(text: &str) {
    let Ok(token) = Token::parse(text) else { return };
    assert!(!token.start.starts_with('/') && !token.start.split('/').any(|part| part == ".."));
    assert_eq!(Token::parse(&token.encode()), Ok(token));
}
