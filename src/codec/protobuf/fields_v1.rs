//! Managed fields as text. Kubernetes orders a list's items by value, so port 80 comes before port 443.

use std::cmp::Ordering;

use crate::object::json::{self, Value};

pub fn text(fields: &Value) -> String {
    let mut out = String::new();
    write(&mut out, fields);
    out
}

fn write(out: &mut String, fields: &Value) {
    let Value::Object(members) = fields else { return json::write_value(out, fields) };
    out.push('{');
    if members.keys().all(|step| step == "." || step.starts_with("f:")) {
        write_members(out, members.iter());
    } else {
        let mut sorted: Vec<_> = members.iter().map(|member| (sort_key(member.0), member)).collect();
        sorted.sort_by(|(one, _), (other, _)| one.0.cmp(&other.0).then_with(|| compare(&one.1, &other.1)));
        write_members(out, sorted.into_iter().map(|(_, member)| member));
    }
    out.push('}');
}

fn write_members<'a>(out: &mut String, members: impl Iterator<Item = (&'a String, &'a Value)>) {
    for (index, (step, below)) in members.enumerate() {
        if index > 0 {
            out.push(',');
        }
        json::write_string(out, step);
        out.push(':');
        write(out, below);
    }
}

fn sort_key(step: &str) -> (usize, Value) {
    let rank = ["k:", "v:", "i:"].iter().position(|prefix| step.starts_with(prefix));
    rank.map_or((0, Value::Null), |rank| (rank + 1, json::parse(&step.as_bytes()[2..]).unwrap_or_default()))
}

fn compare(one: &Value, other: &Value) -> Ordering {
    let real = |number: &Value| number.as_f64().unwrap_or_default();
    match (one, other) {
        (Value::Number(_), Value::Number(_)) => real(one).total_cmp(&real(other)),
        (Value::String(one), Value::String(other)) => one.cmp(other),
        (Value::Bool(one), Value::Bool(other)) => one.cmp(other),
        (Value::Object(one), Value::Object(other)) => (one.iter().zip(other))
            .map(|(one, other)| one.0.cmp(other.0).then_with(|| compare(one.1, other.1)))
            .find(|order| order.is_ne())
            .unwrap_or(one.len().cmp(&other.len())),
        _ => rank(one).cmp(&rank(other)),
    }
}

fn rank(value: &Value) -> u8 {
    match value {
        Value::Number(_) => 0,
        Value::String(_) => 1,
        Value::Bool(_) => 2,
        Value::Array(_) => 3,
        Value::Object(_) => 4,
        Value::Null => 5,
    }
}
