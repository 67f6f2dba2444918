//! The label selectors in objects, as the text that a Scale shows.

use crate::object::json::{Map, Value};

/// Labels that must all match.
pub fn of_map(labels: &Map) -> Option<String> {
    equalities(labels).collect::<Option<_>>().map(joined)
}

/// `matchLabels` and `matchExpressions`. `None` if it is malformed.
pub fn of_structure(selector: &Map) -> Option<String> {
    let labels = selector.get("matchLabels").and_then(Value::as_object).into_iter().flat_map(equalities);
    let expressions = selector.get("matchExpressions").and_then(Value::as_array).into_iter().flatten();
    labels.chain(expressions.map(expression)).collect::<Option<_>>().map(joined)
}

/// A key, and the requirement on it.
type Term<'a> = (&'a str, String);

fn equalities(labels: &Map) -> impl Iterator<Item = Option<Term<'_>>> {
    labels.iter().map(|(key, value)| Some((key.as_str(), format!("{key}={}", value.as_str()?))))
}

fn expression(expression: &Value) -> Option<Term<'_>> {
    let key = expression["key"].as_str()?;
    let mut values: Vec<_> = expression["values"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    values.sort_unstable();
    let text = match (expression["operator"].as_str()?, values.is_empty()) {
        ("In", false) => format!("{key} in ({})", values.join(",")),
        ("NotIn", false) => format!("{key} notin ({})", values.join(",")),
        ("Exists", true) => key.to_owned(),
        ("DoesNotExist", true) => format!("!{key}"),
        _ => return None,
    };
    Some((key, text))
}

fn joined(mut terms: Vec<Term<'_>>) -> String {
    terms.sort_by_key(|(key, _)| *key);
    terms.into_iter().map(|(_, text)| text).collect::<Vec<_>>().join(",")
}
