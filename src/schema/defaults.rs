//! Fills in a schema's defaults, from the top down: a default gets the defaults of its own members.

use super::{Additional, Schema};
use crate::object::json::{Map, Value};

/// Twice what can be stored. Without a limit, a small list of empty items could fill the memory.
const MAX_ADDED_BYTES: usize = 3 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the schema's defaults would add more than {MAX_ADDED_BYTES} bytes to the object")]
pub struct TooManyDefaults;

impl Schema {
    /// Whether anything changed. After an error the object has only some of its defaults.
    pub fn apply_defaults(&self, object: &mut Map) -> Result<bool, TooManyDefaults> {
        let mut added = Added(0);
        self.fill_members(object, &mut added).map(|()| added.0 > 0)
    }

    fn fill_members(&self, object: &mut Map, added: &mut Added) -> Result<(), TooManyDefaults> {
        if !self.contents.defaults {
            return Ok(());
        }
        for (name, property) in self.properties.iter().filter(|(_, property)| property.contents.defaults) {
            match (object.get_mut(name), &property.default) {
                (Some(value), _) => property.fill(value, added)?,
                (None, Some(default)) => {
                    let mut value = added.copy(name, default)?;
                    property.fill(&mut value, added)?;
                    object.insert(name.clone(), value);
                }
                (None, None) => {}
            }
        }
        match &self.additional {
            Additional::Values(values) => object.values_mut().try_for_each(|value| values.fill(value, added)),
            _ => Ok(()),
        }
    }

    fn fill(&self, value: &mut Value, added: &mut Added) -> Result<(), TooManyDefaults> {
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

/// At least this many bytes of text.
struct Added(usize);

impl Added {
    fn copy(&mut self, name: &str, default: &Value) -> Result<Value, TooManyDefaults> {
        self.0 += name.len() + weight(default);
        if self.0 > MAX_ADDED_BYTES { Err(TooManyDefaults) } else { Ok(default.clone()) }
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
