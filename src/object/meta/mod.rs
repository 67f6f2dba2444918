//! The `metadata` of an object that is being changed, as a tree.

mod coerce;
mod manager;
pub mod time;
mod validate;

use std::sync::LazyLock;

pub use coerce::{Dropped, coerce};
pub use manager::{changed_paths, last_manager};
pub use validate::{NameRule, validate, validate_change, validate_manager};

use super::json::{Map, Value};

/// The finalizers that tell the garbage collector what to do with dependents.
pub const ORPHAN: &str = "orphan";
pub const FOREGROUND: &str = "foregroundDeletion";

pub fn of(object: &Map) -> &Map {
    static NONE: LazyLock<Map> = LazyLock::new(Map::new);
    object.get("metadata").and_then(Value::as_object).unwrap_or(&NONE)
}

/// Adds the metadata if there is none.
pub fn of_mut(object: &mut Map) -> &mut Map {
    if !object.get("metadata").is_some_and(Value::is_object) {
        object.insert("metadata".into(), Map::new().into());
    }
    object.get_mut("metadata").and_then(Value::as_object_mut).expect("it was just made an object")
}

pub fn finalizers(metadata: &Map) -> impl Iterator<Item = &str> {
    metadata.get("finalizers").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

pub fn is_terminating(object: &Map) -> bool {
    of(object).contains_key("deletionTimestamp")
}

/// Adds one to the generation of an object that has one.
pub fn advance_generation(metadata: &mut Map) {
    if let Some(generation) = metadata.get_mut("generation") {
        *generation = generation.as_i64().unwrap_or(0).saturating_add(1).into();
    }
}
