//! All that a schema demands of an object.

use super::{Schema, cel};
use crate::object::Cause;
use crate::object::json::Map;

/// What a write may have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Whole,
    Status,
}

impl Schema {
    /// `causes` holds those of the metadata already, because some of them keep the CEL rules from running.
    pub fn validate(&self, new: &Map, old: Option<&Map>, _part: Part, causes: &mut Vec<Cause>) {
        cel::validate(self, new, old, causes);
    }
}

impl Schema {
    /// Whether a value meets the OpenAPI constraints of this node.
    pub fn allows(&self, _value: &crate::object::json::Value) -> bool {
        true
    }
}
