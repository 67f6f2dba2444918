//! A structural schema, compiled. Descriptions and examples are not kept.

use std::sync::Arc;

use super::constraints::{Choices, Numbers, Sizes};
use super::pattern::Pattern;
use super::{cel, formats};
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

    /// Whether pruning leaves a value at this path of member names.
    pub fn keeps(&self, path: &[String]) -> bool {
        let Some((name, rest)) = path.split_first() else { return true };
        self.member(name).map_or(self.preserves_unknown, |member| member.keeps(rest))
    }
}

#[derive(Debug, Default)]
pub struct Properties(Box<[Member]>);

/// Equal schemas are shared.
type Member = (String, Arc<Schema>);

impl Properties {
    pub fn shared(members: impl Iterator<Item = Member>) -> Self {
        let mut members: Box<[_]> = members.collect();
        members.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        Self(members)
    }

    pub fn get(&self, name: &str) -> Option<&Schema> {
        self.0.binary_search_by(|(other, _)| other.as_str().cmp(name)).ok().map(|at| &*self.0[at].1)
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sorted by name.
    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.0.iter().map(|(name, schema)| (name, &**schema))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(name, _)| name)
    }

    pub fn values(&self) -> impl Iterator<Item = &Schema> {
        self.0.iter().map(|(_, schema)| &**schema)
    }

    pub fn into_values(self) -> impl Iterator<Item = Arc<Schema>> {
        self.0.into_iter().map(|(_, schema)| schema)
    }
}

impl<'a> IntoIterator for &'a Properties {
    type Item = (&'a String, &'a Schema);
    type IntoIter = std::iter::Map<std::slice::Iter<'a, Member>, fn(&'a Member) -> Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl FromIterator<(String, Schema)> for Properties {
    fn from_iter<I: IntoIterator<Item = (String, Schema)>>(members: I) -> Self {
        Self::shared(members.into_iter().map(|(name, schema)| (name, Arc::new(schema))))
    }
}

#[derive(Debug, Default)]
pub struct Constraints {
    pub required: Box<[Box<str>]>,
    /// Only a format that is validated, with its name.
    pub format: Option<(Box<str>, formats::Test)>,
    pub pattern: Option<Arc<Pattern>>,
    pub choices: Option<Box<Choices>>,
    pub sizes: Option<Box<Sizes>>,
    pub numbers: Option<Box<Numbers>>,
    pub junctors: Option<Box<Junctors>>,
}

/// The branches hold only constraints, and `properties` and `items` that lead to more.
#[derive(Debug, Default)]
pub struct Junctors {
    pub all_of: Vec<Schema>,
    pub any_of: Vec<Schema>,
    pub one_of: Vec<Schema>,
    pub not: Option<Box<Schema>>,
}
