//! The steps of a field's path: `f:<member>`, `k:<an item's keys>`, `v:<an item of a set>` and `i:<index>`.
//!
//! Each step has one spelling, so steps are compared as text.

use std::fmt::Write;

use crate::object::json::{self, Value};

pub fn member_step(name: &str) -> String {
    ["f:", name].concat()
}

pub fn member_name(step: &str) -> Option<&str> {
    step.strip_prefix("f:")
}

pub fn value_step(item: &Value) -> String {
    let mut step = String::from("v:");
    write_value(&mut step, item);
    step
}

/// `keys` must be sorted by name.
pub fn key_step<'a>(keys: impl Iterator<Item = (&'a str, &'a Value)>) -> String {
    let mut step = String::with_capacity(48);
    step.push_str("k:{");
    for (index, (name, value)) in keys.enumerate() {
        if index > 0 {
            step.push(',');
        }
        json::write_string(&mut step, name);
        step.push(':');
        write_value(&mut step, value);
    }
    step.push('}');
    step
}

/// Kubernetes writes steps with a JSON library that lacks the short escapes for backspace and form feed.
fn write_value(step: &mut String, value: &Value) {
    let start = step.len();
    json::write_value(step, value);
    if value.as_str().is_some_and(|text| text.contains(['\u{8}', '\u{c}'])) {
        let written = step.split_off(start);
        let parts = written.split(r"\\").map(|part| part.replace(r"\b", r"\u0008").replace(r"\f", r"\u000c"));
        step.push_str(&parts.collect::<Vec<_>>().join(r"\\"));
    }
}

pub struct Malformed;

/// `None` for a kind of step that a later Kubernetes may know.
pub fn respell(step: &str) -> Result<Option<String>, Malformed> {
    let [kind, b':', rest @ ..] = step.as_bytes() else { return Err(Malformed) };
    let value = || json::parse(rest).map_err(|_| Malformed);
    Ok(Some(match kind {
        b'f' => step.to_owned(),
        b'v' => value_step(&value()?),
        b'k' => key_step(value()?.as_object().ok_or(Malformed)?.iter().map(|(name, value)| (name.as_str(), value))),
        b'i' => format!("i:{}", step[2..].parse::<i64>().map_err(|_| Malformed)?),
        _ => return Ok(None),
    }))
}

/// A step as it reads in the path of a conflict.
pub fn display(step: &str) -> String {
    let (kind, rest) = step.split_once(':').unwrap_or(("f", step));
    let value = || json::parse(rest.as_bytes()).unwrap_or_default();
    match kind {
        "f" => format!(".{rest}"),
        "v" => format!("[={}]", display_value(&value())),
        "k" => format!("[{}]", display_value(&value())),
        _ => format!("[{rest}]"),
    }
}

fn display_value(value: &Value) -> String {
    match value {
        Value::Object(keys) => {
            keys.iter().map(|(name, key)| format!("{name}={}", display_value(key))).collect::<Vec<_>>().join(",")
        }
        Value::String(text) => quote(text),
        Value::Number(number) => display_number(number.as_f64().unwrap_or_default()),
        _ => json::to_string(value),
    }
}

/// Go's `%v` of a float, which every number in a stored step is to Kubernetes.
fn display_number(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}

/// Go's `%q`.
fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        let code = u32::from(c);
        let _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            '\u{7}'..='\r' => write!(quoted, "\\{}", char::from(b"abtnvfr"[code as usize - 7])),
            _ if c.is_ascii_control() => write!(quoted, "\\x{code:02x}"),
            _ if c.is_control() || (c.is_whitespace() && c != ' ') => write!(quoted, "\\u{code:04x}"),
            _ => quoted.write_char(c),
        };
    }
    quoted + "\""
}
