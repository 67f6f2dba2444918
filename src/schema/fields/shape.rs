//! A schema as field management reads it: which values are owned whole, and how the parts of the others are named.

use std::sync::LazyLock;

use super::path;
use crate::object::json::Value;
use crate::schema::{Additional, ListType, Schema, Type};

#[derive(Clone, Copy)]
pub struct Shape<'s> {
    pub(super) schema: &'s Schema,
    /// Whether undeclared members are taken. Unlike in pruning, all that is below a preserving node inherits this.
    is_open: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Structure {
    /// A scalar, or an atomic list or map.
    Whole,
    Members,
    /// A list of type set or map.
    Items,
}

impl<'s> Shape<'s> {
    /// Without a schema, the metadata is an ObjectMeta and the rest is deduced from the values.
    pub fn of_resource(schema: Option<&'s Schema>) -> Self {
        Self::closed(schema.unwrap_or(&KNOWN.any_resource))
    }

    pub fn of_scale() -> Self {
        Self::closed(&KNOWN.scale)
    }

    fn closed(schema: &'s Schema) -> Self {
        Self { schema, is_open: schema.preserves_unknown }
    }

    /// Objects have members, and lists are atomic.
    fn deduced() -> Self {
        Self::closed(&KNOWN.anything)
    }

    fn nested(self, schema: &'s Schema) -> Self {
        Self { schema, is_open: self.is_open || schema.preserves_unknown }
    }

    pub(super) fn structure(self, value: &Value) -> Structure {
        match (self.schema.kind, value) {
            (Some(Type::Object), _) | (None, Value::Object(_) | Value::Null) if !self.schema.is_atomic_map => {
                Structure::Members
            }
            (Some(Type::Array), _) | (None, Value::Array(_)) if self.schema.list_type != ListType::Atomic => {
                Structure::Items
            }
            _ => Structure::Whole,
        }
    }

    /// A member that the schema names.
    pub(super) fn property(self, name: &str) -> Option<Self> {
        match name {
            "metadata" if self.schema.is_resource => Some(Self::closed(&KNOWN.object_meta)),
            "apiVersion" | "kind" if self.schema.is_resource => Some(Self::closed(&KNOWN.text)),
            _ => self.schema.properties.get(name).map(|schema| self.nested(schema)),
        }
    }

    pub(super) fn has_properties(self) -> bool {
        self.schema.is_resource || !self.schema.properties.is_empty()
    }

    /// The members that the schema does not name, if there may be any.
    pub(super) fn other_members(self) -> Option<Self> {
        match &self.schema.additional {
            Additional::Values(schema) => Some(self.nested(schema)),
            Additional::Allowed => Some(Self::deduced()),
            Additional::Unspecified if self.is_open || !self.has_properties() => Some(Self::deduced()),
            Additional::Unspecified | Additional::Forbidden => None,
        }
    }

    pub(super) fn member(self, name: &str) -> Self {
        self.property(name).or_else(|| self.other_members()).unwrap_or_else(Self::deduced)
    }

    pub(super) fn item(self) -> Self {
        self.schema.items.as_deref().map_or_else(Self::deduced, |schema| self.nested(schema))
    }

    /// Whether nothing is said of the value, or of anything in it.
    pub(super) fn is_deduced(self) -> bool {
        std::ptr::eq(self.schema, &KNOWN.anything)
    }

    /// Whether an item of this set or map can be told from the others.
    pub(super) fn identifies(self, item: &Value) -> bool {
        match &self.schema.list_type {
            ListType::Map(names) => item.is_object() && names.iter().any(|name| self.key(item, name).is_some()),
            _ => matches!(item, Value::Bool(_) | Value::Number(_) | Value::String(_)),
        }
    }

    pub(super) fn item_step(self, item: &Value) -> String {
        let ListType::Map(names) = &self.schema.list_type else { return path::value_step(item) };
        let keys = names.iter().filter_map(|name| Some((name.as_str(), self.key(item, name)?)));
        if names.is_sorted() {
            return path::key_step(keys);
        }
        let mut keys: Vec<_> = keys.collect();
        keys.sort_unstable_by_key(|(name, _)| *name);
        path::key_step(keys.into_iter())
    }

    fn key<'v>(self, item: &'v Value, name: &str) -> Option<&'v Value>
    where
        's: 'v,
    {
        item.get(name).or_else(|| self.item().schema.properties.get(name)?.default.as_ref())
    }

    /// The items with their steps, in the order of the steps. Duplicates are neighbours, in the list's order.
    pub(super) fn sorted_items(self, items: &[Value]) -> Vec<(String, &Value)> {
        let mut sorted: Vec<_> = items.iter().map(|item| (self.item_step(item), item)).collect();
        sorted.sort_by(|one, other| one.0.cmp(&other.0));
        sorted
    }
}

/// The schemas that no CRD declares.
struct Known {
    anything: Schema,
    any_resource: Schema,
    text: Schema,
    object_meta: Schema,
    scale: Schema,
}

static KNOWN: LazyLock<Known> = LazyLock::new(|| {
    let spec = object([("replicas", of(Type::Integer))]);
    let status = object([("replicas", of(Type::Integer)), ("selector", of(Type::String))]);
    Known {
        anything: Schema::default(),
        any_resource: Schema { is_resource: true, preserves_unknown: true, ..of(Type::Object) },
        text: of(Type::String),
        object_meta: object_meta(),
        scale: Schema { is_resource: true, ..object([("spec", spec), ("status", status)]) },
    }
});

fn object_meta() -> Schema {
    let text = || of(Type::String);
    let time = || Schema { format: Some("date-time".into()), ..text() };
    let texts = || Schema { additional: Additional::Values(Box::new(text())), ..of(Type::Object) };
    let list = |list_type, items: Schema| Schema { list_type, items: Some(items.into()), ..of(Type::Array) };
    let owner = object([
        ("apiVersion", text()),
        ("kind", text()),
        ("name", text()),
        ("uid", Schema { default: Some("".into()), ..text() }),
        ("controller", of(Type::Boolean)),
        ("blockOwnerDeletion", of(Type::Boolean)),
    ]);
    object([
        ("name", text()),
        ("generateName", text()),
        ("namespace", text()),
        ("selfLink", text()),
        ("uid", text()),
        ("resourceVersion", text()),
        ("generation", of(Type::Integer)),
        ("creationTimestamp", time()),
        ("deletionTimestamp", time()),
        ("deletionGracePeriodSeconds", of(Type::Integer)),
        ("labels", texts()),
        ("annotations", texts()),
        ("ownerReferences", list(ListType::Map(vec!["uid".into()]), Schema { is_atomic_map: true, ..owner })),
        ("finalizers", list(ListType::Set, text())),
        ("managedFields", of(Type::Array)),
    ])
}

fn of(kind: Type) -> Schema {
    Schema { kind: Some(kind), ..Schema::default() }
}

fn object<const N: usize>(properties: [(&str, Schema); N]) -> Schema {
    Schema {
        properties: properties.map(|(name, schema)| (name.to_owned(), schema)).into_iter().collect(),
        ..of(Type::Object)
    }
}
