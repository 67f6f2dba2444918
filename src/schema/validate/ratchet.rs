//! Pairs the parts of an object with their old selves, so that an update need not mend what it leaves alone.

use std::collections::HashMap;

use crate::object::json::Value;
use crate::schema::{ListType, Schema};

/// The items of a map list, by their keys. The items of other lists have no old selves.
pub struct OldItems<'a> {
    key_names: &'a [String],
    by_key: HashMap<Vec<&'a Value>, &'a Value>,
}

impl<'a> OldItems<'a> {
    pub fn of(list: &'a Schema, items: &'a [Value]) -> Option<Self> {
        let ListType::Map(key_names) = &list.list_type else { return None };
        // Backwards, so that the first of several with one key wins.
        let by_key = items.iter().rev().filter_map(|item| Some((key(key_names, item)?, item))).collect();
        Some(Self { key_names, by_key })
    }

    pub fn find(&self, item: &'a Value) -> Option<&'a Value> {
        self.by_key.get(&key(self.key_names, item)?).copied()
    }
}

fn key<'a>(names: &[String], item: &'a Value) -> Option<Vec<&'a Value>> {
    let is_scalar = |value: &&Value| value.is_string() || value.is_number() || value.is_boolean();
    names.iter().map(|name| item.get(name).filter(is_scalar)).collect()
}

/// The order of a map list does not matter. An object with a member that has no schema counts as changed.
pub fn is_unchanged(schema: &Schema, new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            let is_same = |(name, value): (&String, &Value)| {
                schema.member(name).zip(old.get(name)).is_some_and(|(member, old)| is_unchanged(member, value, old))
            };
            new.len() == old.len() && new.iter().all(is_same)
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            match OldItems::of(schema, old).zip(schema.items.as_deref()) {
                Some((old, items)) => {
                    new.iter().all(|new| old.find(new).is_some_and(|old| is_unchanged(items, new, old)))
                }
                None => new == old,
            }
        }
        _ => new == old,
    }
}
