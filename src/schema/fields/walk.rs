//! The fields of an object, and what a schema says of a set of fields.

use super::path;
use super::set::{self, FieldSet, ITSELF, node};
use super::shape::{Shape, Structure};
use crate::object::json::{Map, Value};
use crate::schema::{ListType, Type};

impl Shape<'_> {
    /// What a manager owns by applying `object`.
    pub fn fields(self, object: &Map) -> FieldSet {
        FieldSet(self.member_fields(object))
    }

    fn member_fields(self, members: &Map) -> Map {
        let mut fields = Map::new();
        for (name, value) in members {
            let property = self.property(name);
            // A declared object or list is owned only through its parts, unless it is applied as null or `{}`.
            let is_owned = property.is_none() || value.is_null() || value.as_object().is_some_and(Map::is_empty);
            if let Some(node) = property.unwrap_or_else(|| self.member(name)).value_fields(value, is_owned) {
                fields.insert(path::member_step(name), node);
            }
        }
        fields
    }

    fn value_fields(self, value: &Value, is_owned: bool) -> Option<Value> {
        match (self.structure(value), value) {
            (Structure::Whole, _) => node(true, Map::new()),
            (Structure::Members, Value::Object(members)) => node(is_owned, self.member_fields(members)),
            (Structure::Items, Value::Array(items)) => node(is_owned, self.item_fields(items)),
            _ => node(is_owned, Map::new()),
        }
    }

    fn item_fields(self, items: &[Value]) -> Map {
        let mut fields = Map::new();
        for item in items {
            // Items that share an identity are owned together, and whole.
            fields
                .entry(self.item_step(item))
                .and_modify(|node| *node = Map::new().into())
                .or_insert_with(|| self.item().value_fields(item, true).unwrap_or_default());
        }
        fields
    }

    /// Adds each declared member that a path of the set leads through, so that it goes when the last of its parts does.
    pub fn with_holders(self, mut fields: FieldSet) -> FieldSet {
        self.add_holders(&mut fields.0);
        fields
    }

    fn add_holders(self, fields: &mut Map) {
        for (step, below) in branches(fields) {
            let name = path::member_name(step);
            name.map_or_else(|| self.item(), |name| self.member(name)).add_holders(below);
            if name.is_some_and(|name| self.property(name).is_some()) && !below.contains_key(ITSELF) {
                below.insert(ITSELF.into(), Map::new().into());
            }
        }
    }

    /// Follows a change of schema: whoever owned a part of what is now atomic owns all of it.
    pub fn reconcile(self, fields: &mut FieldSet) {
        self.reconcile_steps(&mut fields.0);
    }

    fn reconcile_steps(self, fields: &mut Map) {
        for (step, below) in branches(fields) {
            let shape = path::member_name(step).map_or_else(|| self.item(), |name| self.member(name));
            match shape.schema.kind {
                Some(Type::Array) if shape.schema.list_type == ListType::Atomic => below.clear(),
                Some(Type::Array) => shape.reconcile_steps(below),
                Some(Type::Object) | None if shape.is_free_form() => {}
                Some(Type::Object) | None if shape.schema.is_atomic_map => below.clear(),
                Some(Type::Object) | None => shape.reconcile_steps(below),
                Some(_) => {}
            }
        }
    }

    fn is_free_form(self) -> bool {
        !self.has_properties() && self.other_members().is_some_and(|others| others.schema.kind.is_none())
    }
}

/// The steps that have others below them.
fn branches(fields: &mut Map) -> impl Iterator<Item = (&String, &mut Map)> {
    let branches = fields.iter_mut().filter(|(_, node)| set::below(node).is_some());
    branches.filter_map(|(step, node)| Some((step, node.as_object_mut()?)))
}
