//! An `openAPIV3Schema` to a `Schema`. What is not structural, or cannot be enforced in full, is refused.

mod ancestry;
mod defaults;
mod keywords;
mod sharing;
mod structure;

pub use keywords::{KEYWORDS, UNSUPPORTED_KEYWORDS};

use std::sync::Arc;

use super::model::Contents;
use super::path::Path;
use super::prune::RESOURCE_MEMBERS;
use super::{Additional, ListType, Properties, Schema, cel};
use crate::object::json::Value;
use ancestry::Ancestry;
use sharing::Identity;

/// Levels of schemas within schemas.
pub const MAX_DEPTH: usize = 100;

#[derive(Debug, Default)]
pub struct SchemaErrors {
    /// Each is a path from the root, such as `properties.spec.type`, and a reason. The root's path is empty.
    pub faults: Vec<(String, String)>,
}

impl Schema {
    /// The schema may be used only if there is no fault.
    pub fn compile(root: &Value) -> (Self, SchemaErrors) {
        let mut errors = SchemaErrors::default();
        let schema = errors.node(root, Ancestry::default(), &Path::Root);
        errors.check_root(&schema, root);
        (schema, errors)
    }
}

impl SchemaErrors {
    fn fault(&mut self, path: &Path, why: impl Into<String>) {
        self.faults.push((path.to_string(), why.into()));
    }

    fn fault_at(&mut self, node: &Path, keyword: &str, why: impl Into<String>) {
        self.fault(&Path::Member(node, keyword), why);
    }

    fn node(&mut self, source: &Value, ancestry: Ancestry, path: &Path) -> Schema {
        let faults = self.faults.len();
        let schema = self.structure(source, ancestry, path);
        if ancestry.in_branch || self.faults.len() > faults {
            schema
        } else {
            self.finish(schema, source, ancestry, path)
        }
    }

    /// As `node`, but one that is in use already is not finished again.
    fn shared_node(&mut self, source: &Value, ancestry: Ancestry, path: &Path) -> Arc<Schema> {
        let faults = self.faults.len();
        let schema = self.structure(source, ancestry, path);
        if ancestry.in_branch || self.faults.len() > faults {
            return Arc::new(schema);
        }
        let identity = Identity::of(&schema, source, ancestry);
        identity.and_then(Identity::find).unwrap_or_else(|| {
            let schema = Arc::new(self.finish(schema, source, ancestry, path));
            match identity {
                Some(identity) if self.faults.len() == faults => identity.share(schema),
                _ => schema,
            }
        })
    }

    /// All of a node but its rules and the check of its default.
    fn structure(&mut self, source: &Value, ancestry: Ancestry, path: &Path) -> Schema {
        let mut schema = Schema::default();
        let Some(keywords) = source.as_object() else {
            self.fault(path, "must be a schema, which is a mapping");
            return schema;
        };
        if ancestry.depth > MAX_DEPTH {
            self.fault(path, format!("is nested more than {MAX_DEPTH} schemas deep"));
            return schema;
        }
        let faults = self.faults.len();
        for (keyword, value) in keywords.iter().filter(|(_, value)| !value.is_null()) {
            self.keyword(&mut schema, keyword, value, ancestry, path);
        }
        if !ancestry.in_branch {
            self.list_type(&mut schema, source, path);
        }
        let is_embedded = schema.is_resource;
        schema.is_resource |= ancestry.depth == 0;
        self.children(&mut schema, source, ancestry, path);
        if ancestry.in_branch {
            self.check_branch(&schema, source, path);
            return schema;
        }
        // A keyword that was refused would only look absent to the checks that follow.
        if self.faults.len() == faults {
            self.check_structure(&schema, source, is_embedded, ancestry, path);
        }
        schema.contents = contents(&schema, is_embedded, &source["x-kubernetes-validations"]);
        schema
    }

    fn finish(&mut self, mut schema: Schema, source: &Value, ancestry: Ancestry, path: &Path) -> Schema {
        let faults = self.faults.len();
        self.rules(&mut schema, &source["x-kubernetes-validations"], ancestry, path);
        if self.faults.len() == faults { self.check_defaults(schema, ancestry, path) } else { schema }
    }

    fn children(&mut self, schema: &mut Schema, source: &Value, ancestry: Ancestry, path: &Path) {
        let below = ancestry.below();
        let at = Path::Member(path, "properties");
        if let Some(properties) = self.typed(&source["properties"], Value::as_object, "a mapping", &at) {
            let compile = |(name, source): (&String, &Value)| {
                let mut below = below;
                if schema.is_resource && RESOURCE_MEMBERS.contains(&name.as_str()) {
                    below.in_resource_member = true;
                    below.forbids_defaults |= ancestry.depth == 0;
                }
                (name.clone(), self.shared_node(source, below, &Path::Member(&at, name)))
            };
            schema.properties = Properties::shared(properties.iter().map(compile));
        }
        schema.additional = match &source["additionalProperties"] {
            Value::Null => Additional::Unspecified,
            Value::Bool(true) => Additional::Allowed,
            Value::Bool(false) => Additional::Forbidden,
            values => {
                let forbids_defaults = ancestry.forbids_defaults || ancestry.in_resource_member;
                let below = Ancestry { in_map: true, forbids_defaults, ..below };
                Additional::Values(Box::new(self.node(values, below, &Path::Member(path, "additionalProperties"))))
            }
        };
        if !source["items"].is_null() {
            let is_uncorrelated = ancestry.is_uncorrelated || !matches!(schema.list_type, ListType::Map(_));
            let items =
                self.shared_node(&source["items"], Ancestry { is_uncorrelated, ..below }, &Path::Member(path, "items"));
            schema.items = Some(items);
        }
    }

    fn rules(&mut self, schema: &mut Schema, source: &Value, ancestry: Ancestry, path: &Path) {
        let at = Path::Member(path, "x-kubernetes-validations");
        self.typed(source, Value::as_array, "a list", &at);
        match cel::Rules::compile(source, schema, !ancestry.is_uncorrelated) {
            Ok(rules) => schema.rules = rules,
            Err(faults) => self.faults.extend(faults.into_iter().map(|(below, why)| (format!("{at}{below}"), why))),
        }
    }

    /// Null is left out, not mistyped.
    fn typed<'v, T>(
        &mut self,
        value: &'v Value,
        read: impl FnOnce(&'v Value) -> Option<T>,
        expected: &str,
        path: &Path,
    ) -> Option<T> {
        let found = read(value);
        if found.is_none() && !value.is_null() {
            self.fault(path, format!("must be {expected}"));
        }
        found
    }
}

fn contents(schema: &Schema, is_embedded: bool, rules: &Value) -> Contents {
    let own = Contents {
        defaults: schema.default.is_some(),
        embedded_resources: is_embedded,
        unique_lists: schema.list_type != ListType::Atomic,
        rules: rules.get(0).is_some(),
    };
    let values = if let Additional::Values(values) = &schema.additional { Some(&**values) } else { None };
    schema.properties.values().chain(values).chain(schema.items.as_deref()).fold(own, |all, child| Contents {
        defaults: all.defaults || child.contents.defaults,
        embedded_resources: all.embedded_resources || child.contents.embedded_resources,
        unique_lists: all.unique_lists || child.contents.unique_lists,
        rules: all.rules || child.contents.rules,
    })
}
