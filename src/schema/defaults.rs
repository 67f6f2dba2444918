//! Fills in a schema's defaults, from the top down: a default gets the defaults of its own members.

use super::{Additional, Schema};
use crate::object::json::{self, HasRoom, Map, Value};

/// Twice what can be stored. Without a limit, a small list of empty items could fill the memory.
const MAX_ADDED_BYTES: usize = 3 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the schema's defaults would add more than {MAX_ADDED_BYTES} bytes to the object")]
pub struct TooManyDefaults;

impl Schema {
    /// Whether anything changed. After an error the object has only some of its defaults.
    pub fn apply_defaults(&self, object: &mut Map) -> Result<bool, TooManyDefaults> {
        self.apply_defaults_within(object, &mut |_| true)
    }

    pub fn apply_defaults_within(&self, object: &mut Map, has_room: &mut HasRoom<'_>) -> Result<bool, TooManyDefaults> {
        let mut added = Added { text: 0, has_room };
        self.fill_members(object, &mut added).map(|()| added.text > 0)
    }

    fn fill_members(&self, object: &mut Map, added: &mut Added<'_>) -> Result<(), TooManyDefaults> {
        if !self.contents.defaults {
            return Ok(());
        }
        for (name, property) in self.properties.iter().filter(|(_, property)| property.contents.defaults) {
            match (object.get_mut(name), &property.default) {
                (Some(value), _) => property.fill(value, added)?,
                (None, Some(default)) => {
                    let mut value = added.copy(name, default)?;
                    property.fill(&mut value, added)?;
                    // The first member of a map takes a whole node of its B-tree.
                    let is_first = object.is_empty();
                    object.insert(name.clone(), value);
                    if is_first && !(added.has_room)(json::NODE_BYTES) {
                        return Err(TooManyDefaults);
                    }
                }
                (None, None) => {}
            }
        }
        match &self.additional {
            Additional::Values(values) => object.values_mut().try_for_each(|value| values.fill(value, added)),
            _ => Ok(()),
        }
    }

    fn fill(&self, value: &mut Value, added: &mut Added<'_>) -> Result<(), TooManyDefaults> {
        if let Some(default) = self.default.as_ref().filter(|_| value.is_null() && !self.nullable) {
            *value = added.copy("", default)?;
        }
        match (value, &self.items) {
            (Value::Object(members), _) => self.fill_members(members, added),
            (Value::Array(items), Some(schema)) => items.iter_mut().try_for_each(|item| schema.fill(item, added)),
            _ => Ok(()),
        }
    }
}

struct Added<'a> {
    /// At least this many bytes.
    text: usize,
    has_room: &'a mut HasRoom<'a>,
}

impl Added<'_> {
    fn copy(&mut self, name: &str, default: &Value) -> Result<Value, TooManyDefaults> {
        self.text += name.len() + weight(default);
        let tree = size_of::<(String, Value)>() + name.len() + json::footprint(default);
        if self.text <= MAX_ADDED_BYTES && (self.has_room)(tree) { Ok(default.clone()) } else { Err(TooManyDefaults) }
    }
}

fn weight(value: &Value) -> usize {
    2 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(members) => members.iter().map(|(name, member)| name.len() + weight(member)).sum(),
        _ => 0,
    }
}
