//! The fields in which two objects differ.

use std::cmp::Ordering;
use std::iter;

use super::path;
use super::set::{FieldSet, node};
use super::shape::{Shape, Structure};
use crate::object::json::{Map, Value};

#[derive(Debug, Default)]
pub struct Difference {
    /// Added, or given another value.
    pub changed: FieldSet,
    pub removed: FieldSet,
}

/// What became of one path, and of those below it.
#[derive(Default)]
struct Outcome {
    is_changed: bool,
    is_removed: bool,
    below: Difference,
}

impl Difference {
    fn note(&mut self, step: impl Fn() -> String, outcome: Outcome) {
        if let Some(node) = node(outcome.is_changed, outcome.below.changed.0) {
            self.changed.0.insert(step(), node);
        }
        if let Some(node) = node(outcome.is_removed, outcome.below.removed.0) {
            self.removed.0.insert(step(), node);
        }
    }
}

impl Shape<'_> {
    pub fn compare(self, old: &Map, new: &Map) -> Difference {
        let mut difference = Difference::default();
        self.compare_members(Some(old), Some(new), &mut difference);
        difference
    }

    fn compare_values(self, old: Option<&Value>, new: Option<&Value>) -> Outcome {
        let mut outcome = Outcome { is_changed: old.is_none(), is_removed: new.is_none(), ..Outcome::default() };
        let differ = || old.zip(new).is_some_and(|(old, new)| !same(old, new));
        // Where the schema names no type, the two may be of different structures, and each has its say.
        let [of_old, of_new] = [old, new].map(|value| value.map(|value| self.structure(value)));
        for structure in of_old.into_iter().chain(of_new.filter(|_| of_new != of_old)) {
            let has_parts = match structure {
                Structure::Whole => false,
                Structure::Members => {
                    let [old, new] = [old, new].map(|value| value?.as_object().filter(|members| !members.is_empty()));
                    self.compare_members(old, new, &mut outcome.below);
                    old.is_some() || new.is_some()
                }
                Structure::Items => {
                    let [old, new] = [old, new].map(|value| value.and_then(Value::as_array).map_or(&[][..], |it| it));
                    if !same_items(old, new) {
                        self.compare_items(old, new, &mut outcome.below);
                    }
                    !old.is_empty() || !new.is_empty()
                }
            };
            outcome.is_changed |= !has_parts && differ();
        }
        outcome
    }

    fn compare_members(self, old: Option<&Map>, new: Option<&Map>, difference: &mut Difference) {
        for (name, old, new) in paired(old.into_iter().flatten(), new.into_iter().flatten()) {
            let is_same_scalar = old.is_some_and(|old| !old.is_object() && !old.is_array()) && old == new;
            if !is_same_scalar {
                difference.note(|| path::member_step(name), self.member(name).compare_values(old, new));
            }
        }
    }

    fn compare_items(self, old: &[Value], new: &[Value], difference: &mut Difference) {
        let (old, new) = (self.sorted_items(old), self.sorted_items(new));
        let [old, new] = [&old, &new].map(|items| items.chunk_by(|a, b| a.0 == b.0).map(|alike| (&alike[0].0, alike)));
        for (step, old, new) in paired(old, new) {
            let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
            let [only_old, only_new] = [old, new].map(|alike| if let [(_, only)] = alike { Some(*only) } else { None });
            // Items that share an identity are owned together, and whole.
            let outcome = if old.len() > 1 && new.len() > 1 {
                let are_same = old.len() == new.len() && iter::zip(old, new).all(|(old, new)| same(old.1, new.1));
                Outcome { is_changed: !are_same, ..Outcome::default() }
            } else if only_old.is_none() && only_new.is_none() {
                Outcome { is_changed: old.is_empty(), is_removed: new.is_empty(), ..Outcome::default() }
            } else {
                let mut outcome = self.item().compare_values(only_old, only_new);
                outcome.is_removed |= old.len() > 1;
                outcome.is_changed |= new.len() > 1;
                outcome
            };
            difference.note(|| step.clone(), outcome);
        }
    }
}

/// Joins two sequences that are sorted by name.
fn paired<'a, T>(
    left: impl Iterator<Item = (&'a String, T)>,
    right: impl Iterator<Item = (&'a String, T)>,
) -> impl Iterator<Item = (&'a String, Option<T>, Option<T>)> {
    let (mut left, mut right) = (left.peekable(), right.peekable());
    iter::from_fn(move || {
        let (name, order) = match (left.peek(), right.peek()) {
            (Some((one, _)), Some((other, _))) => {
                let order = one.cmp(other);
                (if order.is_le() { *one } else { *other }, order)
            }
            (Some((name, _)), None) => (*name, Ordering::Less),
            (None, Some((name, _))) => (*name, Ordering::Greater),
            (None, None) => return None,
        };
        let (left, right) = (left.next_if(|_| order.is_le()), right.next_if(|_| order.is_ge()));
        Some((name, left.map(|(_, value)| value), right.map(|(_, value)| value)))
    })
}

/// Equality, with 1 the same as 1.0.
fn same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) if one.is_f64() || other.is_f64() => one.as_f64() == other.as_f64(),
        (Value::Array(one), Value::Array(other)) => same_items(one, other),
        (Value::Object(one), Value::Object(other)) => same_members(one, other, &[]),
        _ => one == other,
    }
}

fn same_items(one: &[Value], other: &[Value]) -> bool {
    one.len() == other.len() && iter::zip(one, other).all(|(one, other)| same(one, other))
}

/// Whether two objects are equal, apart from what is at the path `except`. 1 is the same as 1.0.
pub fn same_members(one: &Map, other: &Map, except: &[&str]) -> bool {
    paired(one.iter(), other.iter()).all(|(name, one, other)| match (except, one, other) {
        ([last], ..) if last == name => true,
        ([first, rest @ ..], Some(Value::Object(one)), Some(Value::Object(other))) if first == name => {
            same_members(one, other, rest)
        }
        (_, Some(one), Some(other)) => same(one, other),
        _ => false,
    })
}
