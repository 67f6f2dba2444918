//! Laying an applied object over a stored one, and taking fields out of it.

use std::collections::HashMap;
use std::mem;

use super::path;
use super::set::{self, FieldSet};
use super::shape::{Shape, Structure};
use crate::object::json::{Map, Value};

/// Which stored items have the identity of an applied one.
#[derive(Clone, Copy, PartialEq)]
enum Counterpart {
    None,
    One(usize),
    /// The applied item replaces them all.
    Many,
}

impl Shape<'_> {
    /// `applied` must have passed `check`, without duplicates.
    pub fn merge(self, stored: &mut Map, applied: &Map) {
        for (name, applied) in applied {
            match stored.get_mut(name) {
                Some(stored) => self.member(name).merge_value(stored, applied),
                None => drop(stored.insert(name.clone(), applied.clone())),
            }
        }
    }

    fn merge_value(self, stored: &mut Value, applied: &Value) {
        match (self.structure(applied), stored) {
            // An applied null says no more here than an empty object or list would.
            (Structure::Members, Value::Object(members)) if !members.is_empty() => {
                if let Value::Object(applied) = applied {
                    self.merge(members, applied);
                }
            }
            (Structure::Items, Value::Array(items)) if !items.is_empty() => {
                if let Some(applied) = applied.as_array().filter(|applied| *applied != items) {
                    *items = self.merge_items(mem::take(items), applied);
                }
            }
            (_, stored) if stored != applied => *stored = applied.clone(),
            _ => {}
        }
    }

    /// Applied items come in the applied order. The others stay among them, as near as can be to where they were.
    fn merge_items(self, mut stored: Vec<Value>, applied: &[Value]) -> Vec<Value> {
        let ranks: HashMap<String, usize> = applied.iter().map(|item| self.item_step(item)).zip(0..).collect();
        let ranks: Vec<Option<usize>> = stored.iter().map(|item| ranks.get(&self.item_step(item)).copied()).collect();
        let mut counterparts = vec![Counterpart::None; applied.len()];
        for (index, rank) in ranks.iter().enumerate().filter_map(|(index, rank)| Some((index, (*rank)?))) {
            let is_first = counterparts[rank] == Counterpart::None;
            counterparts[rank] = if is_first { Counterpart::One(index) } else { Counterpart::Many };
        }
        let mut shared = (0..applied.len()).filter(|&rank| counterparts[rank] != Counterpart::None).peekable();
        let mut merged = Vec::with_capacity(stored.len().max(applied.len()));
        let (mut index, mut due) = (0, 0);
        while index < stored.len() || due < applied.len() {
            match ranks.get(index) {
                Some(None) => {
                    merged.push(stored[index].take());
                    index += 1;
                    continue;
                }
                // Out of turn: it comes, or came, where it was applied.
                Some(Some(rank)) if shared.peek().is_some_and(|next| next != rank) => {
                    index += 1;
                    continue;
                }
                Some(Some(rank)) if *rank <= due => index += 1,
                _ => {}
            }
            if let Some(item) = applied.get(due) {
                let mut base =
                    if let Counterpart::One(at) = counterparts[due] { stored[at].take() } else { Value::Null };
                self.item().merge_value(&mut base, item);
                merged.push(base);
                shared.next_if_eq(&due);
                due += 1;
            }
        }
        merged
    }

    /// An object or list that this empties becomes null.
    pub fn remove(self, object: &mut Map, fields: &FieldSet) {
        self.remove_members(object, &fields.0);
    }

    fn remove_members(self, members: &mut Map, fields: &Map) {
        for (name, node) in fields.iter().filter_map(|(step, node)| Some((path::member_name(step)?, node))) {
            if members.get_mut(name).is_some_and(|value| !self.member(name).remove_within(value, node)) {
                members.remove(name);
            }
        }
    }

    /// Says whether the value stays.
    fn remove_within(self, value: &mut Value, node: &Value) -> bool {
        let Some(fields) = set::below(node).filter(|_| !set::is_member(node)) else { return false };
        let is_left = match (self.structure(value), &mut *value) {
            (Structure::Members, Value::Object(members)) => {
                self.remove_members(members, fields);
                !members.is_empty()
            }
            (Structure::Items, Value::Array(items)) => {
                items.retain_mut(|item| {
                    fields.get(&self.item_step(item)).is_none_or(|node| self.item().remove_within(item, node))
                });
                !items.is_empty()
            }
            (_, value) => !value.is_object() && !value.is_array(),
        };
        if !is_left {
            *value = Value::Null;
        }
        true
    }
}
