//! A structural schema, compiled. Descriptions and examples are not kept.

use std::sync::Arc;

use super::constraints::Constraints;
use super::{Properties, cel};
use crate::object::json::Value;

#[derive(Debug, Default)]
pub struct Schema {
    /// `None` with `int_or_string`, and where unknown fields of any type are preserved.
    pub kind: Option<Type>,
    pub nullable: bool,
    pub format: Option<Box<str>>,
    pub default: Option<Value>,
    pub properties: Properties,
    pub additional: Additional,
    /// Shared, because the built-in kinds have the same large items in many lists.
    pub items: Option<Arc<Schema>>,
    pub list_type: ListType,
    /// `x-kubernetes-map-type: atomic`.
    pub is_atomic_map: bool,
    pub preserves_unknown: bool,
    /// An object with `apiVersion`, `kind` and `metadata` of its own: the root, or an embedded resource.
    pub is_resource: bool,
    pub int_or_string: bool,
    pub rules: cel::Rules,
    pub constraints: Option<Box<Constraints>>,
    pub contents: Contents,
}

/// What there is at a node or below it, so that a walk can pass by the rest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    pub defaults: bool,
    pub embedded_resources: bool,
    pub unique_lists: bool,
    pub rules: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Object,
    Array,
    String,
    Integer,
    Number,
    Boolean,
}

impl Type {
    pub fn name(self) -> &'static str {
        match self {
            Self::Object => "object",
            Self::Array => "array",
            Self::String => "string",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Boolean => "boolean",
        }
    }
}

/// `additionalProperties`.
#[derive(Debug, Default)]
pub enum Additional {
    #[default]
    Unspecified,
    Allowed,
    Forbidden,
    Values(Box<Schema>),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub enum ListType {
    #[default]
    Atomic,
    Set,
    /// Items are told apart by these members.
    Map(Vec<String>),
}

impl Schema {
    /// The schema of an object's member, if it has one.
    pub fn member(&self, name: &str) -> Option<&Self> {
        match (self.properties.get(name), &self.additional) {
            (None, Additional::Values(values)) => Some(values),
            (property, _) => property,
        }
    }
}
