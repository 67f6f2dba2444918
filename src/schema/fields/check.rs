//! Whether an object has its shape. This is looser than validation: null fits anywhere, and any number is as good as another.

use super::path;
use super::shape::{Shape, Structure};
use crate::object::json::{self, Map, Value};
use crate::object::status::excerpt;
use crate::schema::{ListType, Type};

/// Two items of a set or map with one identity. A stored object may have them; an applied one may not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duplicates {
    Allowed,
    Refused,
}

/// The first fault, as `<path>: <why>`. The path grows at the front on the way out.
type Checked = Result<(), String>;

impl Shape<'_> {
    pub fn check(self, members: &Map, duplicates: Duplicates) -> Checked {
        members.iter().try_for_each(|(name, value)| {
            match self.property(name).or_else(|| self.other_members()) {
                Some(shape) => shape.check_value(value, duplicates),
                None => Err(": field not declared in schema".into()),
            }
            .map_err(|fault| format!(".{}{fault}", excerpt(name, 256)))
        })
    }

    fn check_value(self, value: &Value, duplicates: Duplicates) -> Checked {
        let wanted = match (self.schema.kind, value) {
            _ if self.is_deduced() => return Ok(()),
            (Some(Type::Object) | None, Value::Object(members)) => return self.check(members, duplicates),
            (Some(Type::Array) | None, Value::Array(items)) => {
                return self.check_items(items, self.structure(value) == Structure::Items, duplicates);
            }
            (None, _)
            | (_, Value::Null)
            | (Some(Type::String), Value::String(_))
            | (Some(Type::Boolean), Value::Bool(_))
            | (Some(Type::Integer | Type::Number), Value::Number(_)) => return Ok(()),
            (Some(Type::String), Value::Bool(_) | Value::Number(_)) if self.schema.format.is_some() => return Ok(()),
            (Some(Type::Object), _) => "object",
            (Some(Type::Array), _) => "array",
            (Some(Type::String), _) => "string",
            (Some(Type::Boolean), _) => "boolean",
            (Some(Type::Integer | Type::Number), _) => "number",
        };
        Err(format!(": expected {wanted}, got {}", json::type_name(value)))
    }

    fn check_items(self, items: &[Value], are_named: bool, duplicates: Duplicates) -> Checked {
        for (index, item) in items.iter().enumerate() {
            if are_named && !self.identifies(item) {
                return Err(match &self.schema.list_type {
                    ListType::Map(keys) => format!("[{index}]: expected an object with one of the keys {keys:?}"),
                    _ => format!("[{index}]: expected a scalar in a set, got {}", json::type_name(item)),
                });
            }
            self.item().check_value(item, duplicates).map_err(|fault| format!("[{index}]{fault}"))?;
        }
        if are_named && duplicates == Duplicates::Refused && items.len() > 1 {
            let sorted = self.sorted_items(items);
            if let Some(pair) = sorted.windows(2).find(|pair| pair[0].0 == pair[1].0) {
                return Err(format!(": duplicate entries for key {}", excerpt(&path::display(&pair[0].0), 256)));
            }
        }
        Ok(())
    }
}
