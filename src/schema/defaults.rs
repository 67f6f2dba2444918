//! Fills in a schema's defaults, from the top down: a default gets the defaults of its own members.

use super::{Additional, Schema};
use crate::object::json::{Map, Value};

impl Schema {
    /// Whether anything changed.
    pub fn apply_defaults(&self, object: &mut Map) -> bool {
        if !self.contents.defaults {
            return false;
        }
        let mut changed = false;
        for (name, property) in self.properties.iter().filter(|(_, property)| property.contents.defaults) {
            match (object.get_mut(name), &property.default) {
                (Some(value), _) => changed |= property.fill(value),
                (None, Some(default)) => {
                    let mut value = default.clone();
                    property.fill(&mut value);
                    object.insert(name.clone(), value);
                    changed = true;
                }
                (None, None) => {}
            }
        }
        if let Additional::Values(values) = &self.additional {
            object.values_mut().for_each(|value| changed |= values.fill(value));
        }
        changed
    }

    fn fill(&self, value: &mut Value) -> bool {
        let mut changed = false;
        if let Some(default) = self.default.as_ref().filter(|_| value.is_null() && !self.nullable) {
            *value = default.clone();
            changed = true;
        }
        match (value, &self.items) {
            (Value::Object(members), _) => changed |= self.apply_defaults(members),
            (Value::Array(items), Some(schema)) => items.iter_mut().for_each(|item| changed |= schema.fill(item)),
            _ => {}
        }
        changed
    }
}
