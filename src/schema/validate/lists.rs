//! The items of a set, and the keys of a map list, are unique.

use std::collections::HashMap;

use super::MAX_CAUSES;
use super::causes::described;
use super::scalars::shown;
use crate::object::json::{self, Map, Value};
use crate::object::{Cause, CauseReason};
use crate::schema::path::Path;
use crate::schema::{ListType, Schema};

#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Absent,
    Scalar(&'a Value),
    /// As JSON, in which 1.0 is 1.
    Written(String),
}

pub fn duplicates(root: &Schema, object: &Map) -> Vec<Cause> {
    let mut causes = Vec::new();
    if root.contents.unique_lists {
        described(root, object, &Path::Root).for_each(|(schema, value, path)| check(schema, value, &path, &mut causes));
    }
    causes
}

fn check(schema: &Schema, value: &Value, path: &Path, causes: &mut Vec<Cause>) {
    if !schema.contents.unique_lists || causes.len() > MAX_CAUSES {
        return;
    }
    match value {
        Value::Object(members) => {
            described(schema, members, path).for_each(|(schema, value, path)| check(schema, value, &path, causes));
        }
        Value::Array(items) => {
            check_list(&schema.list_type, items, path, causes);
            if let Some(schema) = &schema.items {
                items.iter().enumerate().for_each(|(at, item)| check(schema, item, &Path::Index(path, at), causes));
            }
        }
        _ => {}
    }
}

fn check_list(list_type: &ListType, items: &[Value], path: &Path, causes: &mut Vec<Cause>) {
    let keys = match list_type {
        ListType::Atomic => return,
        ListType::Set => &[][..],
        ListType::Map(keys) => match items.iter().position(|item| !item.is_object() && !item.is_null()) {
            Some(at) => {
                let why = "must be an object, because the list is a map";
                return causes.push(Cause::invalid(Path::Index(path, at), items[at].clone(), why));
            }
            None => keys,
        },
    };
    if items.len() < 2 {
        return;
    }
    let mut counts = HashMap::with_capacity(items.len());
    for (at, item) in items.iter().enumerate() {
        let count: &mut usize = counts.entry(identity(keys, item)).or_default();
        *count += 1;
        if *count == 2 && causes.len() <= MAX_CAUSES {
            let repeated = if keys.is_empty() { shown(item) } else { shown(&key_members(keys, item)) };
            let message = format!("Duplicate value: {repeated}");
            causes.push(Cause::new(CauseReason::FieldValueDuplicate, Path::Index(path, at), message));
        }
    }
}

fn identity<'a>(keys: &[String], item: &'a Value) -> Identity<'a> {
    let of = |value: &'a Value| match value {
        Value::Array(_) | Value::Object(_) => Identity::Written(json::to_string(value)),
        scalar => Identity::Scalar(scalar),
    };
    match keys {
        [] => of(item),
        [key] => item.get(key).map_or(Identity::Absent, of),
        _ => {
            let written = |key| item.get(key).map(json::to_string).unwrap_or_default();
            Identity::Written(keys.iter().fold(String::new(), |all, key| all + &written(key) + ","))
        }
    }
}

fn key_members(keys: &[String], item: &Value) -> Value {
    keys.iter().filter_map(|key| Some((key.clone(), item.get(key)?.clone()))).collect::<Map>().into()
}
