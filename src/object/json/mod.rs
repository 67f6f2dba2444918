//! JSON as Go reads and writes it, because kube-apiserver compares stored bytes.
//!
//! Trees are `serde_json` values whose keys are sorted and whose numbers are an `i64` or else an `f64`.

mod parse;
pub mod scan;
pub mod splice;
mod weigh;
mod write;

pub use parse::{MAX_DEPTH, parse, parse_noting_duplicates};
pub use serde_json::Value;
pub use weigh::{NODE_BYTES, Scale, Weight, weigh, weigh_bytes};
pub use write::{to_string, write_map, write_string, write_value};

pub type Map = serde_json::Map<String, Value>;

/// Makes each object on the way that is absent.
pub fn object_at<'a>(object: &'a mut Map, dotted: &str) -> &'a mut Map {
    dotted.split('.').fold(object, |holder, name| {
        let member = holder.entry(name).or_insert(Value::Null);
        if !member.is_object() {
            *member = Map::new().into();
        }
        member.as_object_mut().expect("it has just been made one")
    })
}

pub fn items_mut<'a>(holder: &'a mut Map, name: &str) -> impl Iterator<Item = &'a mut Map> + use<'a> {
    holder.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

/// Is asked before a tree grows by so many bytes of memory.
pub type HasRoom<'a> = dyn FnMut(usize) -> bool + 'a;

/// The name of a value's type, as an OpenAPI schema has it.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// The value that a path of member names leads to.
pub fn at<'a>(root: &'a Map, path: &[impl AsRef<str>]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    rest.iter().try_fold(root.get(first.as_ref())?, |value, name| value.get(name.as_ref()))
}

/// A member that is text, or else the empty text.
pub fn text<'a>(map: &'a Map, name: &str) -> &'a str {
    map.get(name).and_then(Value::as_str).unwrap_or_default()
}

/// Makes `name` in `target` what it is in `source`, absence included.
pub fn copy_member(target: &mut Map, source: &Map, name: &str) {
    match source.get(name) {
        Some(value) if target.get(name) == Some(value) => {}
        Some(value) => drop(target.insert(name.to_owned(), value.clone())),
        None => drop(target.remove(name)),
    }
}

/// About how much memory a tree takes, which can be fifty times its text.
pub fn footprint(value: &Value) -> usize {
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        Value::String(text) => text.len(),
        Value::Array(items) => items.capacity() * size_of::<Value>() + items.iter().map(footprint).sum::<usize>(),
        Value::Object(members) => map_footprint(members),
    }
}

pub fn map_footprint(map: &Map) -> usize {
    // A node of a B-tree has room for eleven members, and six on average.
    let nodes = map.len().div_ceil(6) * 11 * size_of::<(String, Value)>();
    nodes + map.iter().map(|(name, member)| name.len() + footprint(member)).sum::<usize>()
}

pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn rewritten(text: &str) -> String {
        to_string(&parse(text.as_bytes()).unwrap())
    }

    #[test]
    fn text_is_written_as_go_writes_it() {
        for (given, expected) in [
            (r#"{"b":1, "a":[1.0,1e3,2.50,-0.0]}"#, r#"{"a":[1,1000,2.5,-0],"b":1}"#),
            ("[0.000001,1e-7,1e20,1e21,1.5e300]", "[0.000001,1e-7,100000000000000000000,1e+21,1.5e+300]"),
            ("[9223372036854775807,9223372036854775808]", "[9223372036854775807,9223372036854776000]"),
            (
                r#""<>&\u2028\u2029é\u0001\b\f\n\/\u007f""#,
                "\"\\u003c\\u003e\\u0026\\u2028\\u2029é\\u0001\\b\\f\\n/\x7f\"",
            ),
            (r#"["\ud800","\ud83d\ude00","\\ud800","\udc00x"]"#, "[\"\u{fffd}\",\"😀\",\"\\\\ud800\",\"\u{fffd}x\"]"),
        ] {
            assert_eq!(rewritten(given), expected, "{given}");
        }
    }

    #[test]
    fn no_dependency_has_turned_on_a_feature_that_gives_keys_a_meaning() {
        for text in [r#"{"$serde_json::private::RawValue":"1"}"#, r#"{"$serde_json::private::Number":"1"}"#] {
            assert_eq!(to_string(&serde_json::from_str::<Value>(text).unwrap()), text);
        }
        assert_eq!(rewritten(r#"{"b":1.5,"a":1}"#), r#"{"a":1,"b":1.5}"#);
    }

    #[test]
    fn duplicate_keys_are_noted_by_path_and_the_last_wins() {
        let (value, duplicates) = parse_noting_duplicates(br#"{"a":[{"b":1,"b":2}],"c":1,"c":3}"#).unwrap();
        assert_eq!(to_string(&value), r#"{"a":[{"b":2}],"c":3}"#);
        assert_eq!(duplicates, ["a[0].b", "c"]);
    }

    #[test]
    fn nesting_past_the_limit_is_refused() {
        let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
        assert!(parse(nested(MAX_DEPTH).as_bytes()).is_ok());
        for levels in [MAX_DEPTH + 1, 1_000_000] {
            assert!(parse(nested(levels).as_bytes()).unwrap_err().to_string().contains("nested"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_written_reads_back(text in ".*", integer: i64, real in prop::num::f64::NORMAL) {
            let written = to_string(&serde_json::json!([text, integer, real]));
            let read = parse(written.as_bytes()).unwrap();
            prop_assert_eq!((read[0].as_str(), read[1].as_i64()), (Some(text.as_str()), Some(integer)));
            prop_assert_eq!(read[2].as_f64(), Some(real));
        }
    }
}
