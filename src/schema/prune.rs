//! Takes out of an object what its schema has no place for.

use super::path::Path;
use super::{Additional, Schema};
use crate::object::json::{Map, Value};
use crate::object::meta;

/// The members that every resource has, whatever its schema says.
pub(super) const RESOURCE_MEMBERS: [&str; 3] = ["apiVersion", "kind", "metadata"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Pruned {
    /// The paths of the fields that were dropped as unknown.
    pub unknown: Vec<String>,
    /// A sentence for each part of an embedded resource's metadata that was dropped for its type.
    /// A request with one is refused; a stored object does without.
    pub malformed: Vec<String>,
    pub changed: bool,
}

impl Schema {
    /// Drops unknown fields and the nulls that are neither allowed nor defaulted, and coerces the metadata of
    /// embedded resources. The root's `apiVersion`, `kind` and `metadata` are left alone.
    pub fn prune(&self, object: &mut Map) -> Pruned {
        let Pruner { mut pruned, mut unknown_metadata } = Pruner::run(self, object);
        pruned.unknown.sort_unstable();
        unknown_metadata.sort_unstable();
        pruned.unknown.append(&mut unknown_metadata);
        pruned
    }
}

/// What becomes of the members that a schema does not name.
#[derive(Clone, Copy, PartialEq)]
enum Unknown {
    Dropped,
    KeptAtThisLevel,
    KeptThroughout,
}

#[derive(Default)]
pub(super) struct Pruner {
    pub pruned: Pruned,
    unknown_metadata: Vec<String>,
}

impl Pruner {
    pub fn run(root: &Schema, object: &mut Map) -> Self {
        let mut pruner = Self::default();
        pruner.members(root, object, Unknown::Dropped, &Path::Root);
        pruner
    }

    fn value(&mut self, schema: Option<&Schema>, value: &mut Value, unknown: Unknown, path: &Path) {
        match (value, schema) {
            (Value::Object(members), Some(schema)) => {
                self.members(schema, members, unknown, path);
                if schema.is_resource {
                    self.coerce(members, path);
                }
            }
            (Value::Object(members), None) if unknown == Unknown::Dropped => {
                members.keys().for_each(|name| self.note_unknown(&Path::Member(path, name)));
                members.clear();
            }
            (Value::Array(items), _) if schema.is_some() || unknown == Unknown::Dropped => {
                let unknown = schema.map_or(unknown, |schema| unknown.under(schema));
                let item_schema = schema.and_then(|schema| schema.items.as_deref());
                for (index, item) in items.iter_mut().enumerate() {
                    self.value(item_schema, item, unknown, &Path::Index(path, index));
                }
            }
            _ => {}
        }
    }

    fn members(&mut self, schema: &Schema, members: &mut Map, unknown: Unknown, path: &Path) {
        let unknown = unknown.under(schema);
        members.retain(|name, value| {
            let is_implicit = schema.is_resource && RESOURCE_MEMBERS.contains(&name.as_str());
            if is_implicit && matches!(path, Path::Root) {
                return true;
            }
            let (member, path) = match (schema.properties.get(name), &schema.additional) {
                (Some(property), _) => (Some(property), Path::Member(path, name)),
                (None, Additional::Values(values)) => (Some(&**values), Path::Key(path, name)),
                (None, Additional::Allowed | Additional::Forbidden) => (None, Path::Key(path, name)),
                (None, Additional::Unspecified) if is_implicit || unknown != Unknown::Dropped => return true,
                (None, Additional::Unspecified) => {
                    self.note_unknown(&Path::Member(path, name));
                    return false;
                }
            };
            if value.is_null() && member.is_some_and(|member| !member.nullable && member.default.is_none()) {
                self.pruned.changed = true;
                return false;
            }
            let is_kept = is_implicit || unknown == Unknown::KeptThroughout;
            self.value(member, value, if is_kept { Unknown::KeptThroughout } else { Unknown::Dropped }, &path);
            true
        });
    }

    fn coerce(&mut self, resource: &mut Map, path: &Path) {
        for name in ["apiVersion", "kind"] {
            if resource.get(name).is_some_and(|value| !value.is_string()) {
                resource.remove(name);
                self.pruned.malformed.push(format!("{path}.{name} must be a string"));
                self.pruned.changed = true;
            }
        }
        let before = resource.get("metadata").cloned();
        let dropped = meta::coerce(resource);
        self.pruned.changed |= before.as_ref() != resource.get("metadata");
        self.unknown_metadata.extend(dropped.unknown.iter().map(|below| format!("{path}.{below}")));
        self.pruned.malformed.extend(dropped.malformed.iter().map(|below| format!("{path}.{below}")));
    }

    fn note_unknown(&mut self, path: &Path) {
        self.pruned.unknown.push(path.dotted());
        self.pruned.changed = true;
    }
}

impl Unknown {
    fn under(self, schema: &Schema) -> Self {
        if self == Self::Dropped && schema.preserves_unknown { Self::KeptAtThisLevel } else { self }
    }
}
