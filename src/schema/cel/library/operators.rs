//! Operators, `size`, and the functions of optionals.

use jiff::SignedDuration;

use super::definition::Library;
use super::time;
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::value::{List, Val, equal, order};

pub const LIBRARY: Library = Library {
    functions: &[
        (2, &["==", "!=", "<", "<=", ">", ">=", "in", "+", "-", "*", "/", "%"]),
        (1, &["!", "-", "size", "optional.of", "optional.ofNonZeroValue"]),
        (0, &["optional.none"]),
    ],
    methods: &[(1, &["size", "hasValue", "value"])],
    run: Some(run),
};

fn run<'a>(name: &str, arguments: &[Val<'a>], budget: &Budget) -> Result<Val<'a>> {
    Ok(match (name, arguments) {
        ("==", [left, right]) => Val::Bool(equal(left, right, budget)?),
        ("!=", [left, right]) => Val::Bool(!equal(left, right, budget)?),
        ("<", [left, right]) => Val::Bool(order(left, right)?.is_lt()),
        ("<=", [left, right]) => Val::Bool(order(left, right)?.is_le()),
        (">", [left, right]) => Val::Bool(order(left, right)?.is_gt()),
        (">=", [left, right]) => Val::Bool(order(left, right)?.is_ge()),
        ("in", [item, Val::List(list)]) => Val::Bool(position(list, item, false, budget)?.is_some()),
        ("in", [key, Val::Map(map)]) => Val::Bool(map.get(key, budget)?.is_some()),
        ("!", [Val::Bool(value)]) => Val::Bool(!value),
        ("-", [Val::Int(value)]) => Val::Int(value.checked_neg().ok_or("integer overflow")?),
        ("-", [Val::Double(value)]) => Val::Double(-value),
        ("size", [Val::Str(text)]) => Val::count(text.chars().count()),
        ("size", [Val::Bytes(bytes)]) => Val::count(bytes.len()),
        ("size", [Val::List(list)]) => Val::count(list.size()),
        ("size", [Val::Map(map)]) => Val::count(map.size()),
        ("optional.none", []) => Val::Optional(None),
        ("optional.of", [value]) => Val::optional(Some(value.clone())),
        ("optional.ofNonZeroValue", [value]) => Val::optional((!is_zero(value)).then(|| value.clone())),
        ("hasValue", [Val::Optional(content)]) => Val::Bool(content.is_some()),
        ("value", [Val::Optional(content)]) => content.as_deref().ok_or("optional.none() dereference")?.clone(),
        (_, [left, right]) => arithmetic(name, left, right, budget)?,
        _ => return Err(Error::NoOverload),
    })
}

pub fn arithmetic<'a>(operator: &str, left: &Val<'a>, right: &Val<'a>, budget: &Budget) -> Result<Val<'a>> {
    Ok(match (operator, left, right) {
        (_, &Val::Int(left), &Val::Int(right)) => Val::Int(integer(operator, left, right)?),
        (_, &Val::Uint(left), &Val::Uint(right)) => Val::Uint(integer(operator, left, right)?),
        ("+", Val::Double(left), Val::Double(right)) => Val::Double(left + right),
        ("-", Val::Double(left), Val::Double(right)) => Val::Double(left - right),
        ("*", Val::Double(left), Val::Double(right)) => Val::Double(left * right),
        ("/", Val::Double(left), Val::Double(right)) => Val::Double(left / right),
        ("+", Val::Str(left), Val::Str(right)) => Val::text(&[&**left, &**right].concat()),
        ("+", Val::Bytes(left), Val::Bytes(right)) => Val::Bytes([&**left, &**right].concat().into()),
        ("+", Val::List(left), Val::List(right)) => Val::List(left.concatenate(right, budget)?),
        ("+", Val::Time(at), Val::Duration(span)) | ("+", Val::Duration(span), Val::Time(at)) => {
            time::timestamp(at.as_duration() + *span)?
        }
        ("-", Val::Time(at), Val::Duration(span)) => time::timestamp(at.as_duration() - *span)?,
        ("-", Val::Time(left), Val::Time(right)) => duration(left.duration_since(*right))?,
        ("+", Val::Duration(left), Val::Duration(right)) => duration(*left + *right)?,
        ("-", Val::Duration(left), Val::Duration(right)) => duration(*left - *right)?,
        _ => return Err(Error::NoOverload),
    })
}

fn integer<T: Into<i128> + TryFrom<i128>>(operator: &str, left: T, right: T) -> Result<T> {
    let (left, right): (i128, i128) = (left.into(), right.into());
    let exact = match operator {
        "+" => left + right,
        "-" => left - right,
        "*" => left.saturating_mul(right),
        "/" => left.checked_div(right).ok_or("division by zero")?,
        "%" => left.checked_rem(right).ok_or("modulus by zero")?,
        _ => return Err(Error::NoOverload),
    };
    T::try_from(exact).map_err(|_| "integer overflow".into())
}

/// A duration's nanoseconds fit in 64 bits.
fn duration<'a>(span: SignedDuration) -> Result<Val<'a>> {
    i64::try_from(span.as_nanos()).map(|_| Val::Duration(span)).map_err(|_| "integer overflow".into())
}

fn is_zero(value: &Val) -> bool {
    match value {
        Val::Null | Val::Bool(false) | Val::Int(0) | Val::Uint(0) | Val::Double(0.0) => true,
        Val::Str(_) | Val::Bytes(_) => value.bytes() == 0,
        Val::List(list) => list.size() == 0,
        Val::Map(map) => map.size() == 0,
        Val::Duration(span) => span.is_zero(),
        Val::Time(at) => at.as_second() == time::FIRST_SECOND,
        _ => false,
    }
}

pub fn position<'a>(list: &List<'a>, item: &Val<'a>, from_end: bool, budget: &Budget) -> Result<Option<usize>> {
    for count in 0..list.size() {
        let index = if from_end { list.size() - 1 - count } else { count };
        if equal(&list.get(index, budget)?, item, budget)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}
