//! A Conversion: the fields that two versions keep in different places.
//!
//! A move exchanges what is at its two ends. So it overwrites nothing, and doing it again undoes it.

mod check;
mod read;
#[cfg(test)]
mod tests;

use std::{fmt, iter};

use crate::object::GroupResource;
use crate::object::json::{Map, Value};

/// The step of a path that stands for each item of a list.
const EACH_ITEM: &str = "[]";

/// An Event's fields in the core group, and in `events.k8s.io`.
const EVENT_MOVES: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("source", "deprecatedSource"),
    ("count", "deprecatedCount"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
];

#[derive(Debug, PartialEq, Eq)]
pub struct Conversion {
    pub from: End,
    pub to: End,
    /// As declared.
    moves: Vec<Move>,
    /// In the order in which they are made, going from `from` to `to`.
    exchanges: Vec<Move>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    pub resource: GroupResource,
    pub version: String,
}

/// Two paths from the object's root. Neither is within the other, and they part below the last list.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Move {
    from: Vec<String>,
    to: Vec<String>,
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.resource, self.version)
    }
}

impl Conversion {
    pub fn built_in() -> impl Iterator<Item = Self> {
        let events = |group| End { resource: GroupResource::new(group, "events"), version: "v1".into() };
        let moves = Vec::from(EVENT_MOVES.map(|(from, to)| Move { from: vec![from.into()], to: vec![to.into()] }));
        iter::once(Self { from: events(""), to: events("events.k8s.io"), exchanges: moves.clone(), moves })
    }

    /// Whether it links the same versions as `other`, and makes each of its moves.
    pub fn includes(&self, other: &Self) -> bool {
        (&self.from, &self.to) == (&other.from, &other.to) && other.moves.iter().all(|it| self.moves.contains(it))
    }

    pub fn forward(&self, object: &mut Map) {
        self.exchanges.iter().for_each(|it| exchange(object, &it.from, &it.to));
    }

    pub fn backward(&self, object: &mut Map) {
        self.exchanges.iter().rev().for_each(|it| exchange(object, &it.from, &it.to));
    }
}

fn exchange(holder: &mut Map, one: &[String], other: &[String]) {
    match (one, other) {
        ([name, one @ ..], [same, other @ ..]) if name == same => match (holder.get_mut(name), one, other) {
            (Some(Value::Array(items)), [step, one @ ..], [_, other @ ..]) if step == EACH_ITEM => {
                items.iter_mut().filter_map(Value::as_object_mut).for_each(|item| exchange(item, one, other));
            }
            (Some(Value::Object(inner)), [step, ..], _) if step != EACH_ITEM => exchange(inner, one, other),
            _ => {}
        },
        _ if has_room(holder, one) && has_room(holder, other) => {
            let (first, second) = (take(holder, one), take(holder, other));
            for (path, value) in [(other, first), (one, second)] {
                value.into_iter().for_each(|value| put(holder, path, value));
            }
        }
        _ => {}
    }
}

/// Whether nothing but objects, or nulls, lie on the way.
fn has_room(holder: &Map, path: &[String]) -> bool {
    let [name, rest @ ..] = path else { return true };
    match holder.get(name) {
        Some(Value::Object(inner)) => has_room(inner, rest),
        Some(other) => rest.is_empty() || other.is_null(),
        None => true,
    }
}

/// An object that held nothing else goes too.
fn take(holder: &mut Map, path: &[String]) -> Option<Value> {
    let (name, rest) = path.split_first()?;
    if rest.is_empty() {
        return holder.remove(name);
    }
    let inner = holder.get_mut(name)?.as_object_mut()?;
    let value = take(inner, rest)?;
    if inner.is_empty() {
        holder.remove(name);
    }
    Some(value)
}

fn put(holder: &mut Map, path: &[String], value: Value) {
    let [name, rest @ ..] = path else { return };
    let place = holder.entry(name).or_insert(Value::Null);
    if rest.is_empty() {
        *place = value;
    } else if let Value::Object(inner) = place {
        put(inner, rest, value);
    } else {
        let mut inner = Map::new();
        put(&mut inner, rest, value);
        *place = inner.into();
    }
}
