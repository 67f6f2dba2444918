//! The rules that make a schema structural, which tie its keywords to each other.

use super::SchemaErrors;
use super::ancestry::Ancestry;
use crate::object::json::Value;
use crate::schema::path::Path;
use crate::schema::{Additional, ListType, Schema, Type};

/// These say what a value is, which a branch must leave to the node that it belongs to.
const NOT_IN_BRANCHES: [&str; 13] = [
    "type",
    "title",
    "description",
    "default",
    "nullable",
    "additionalProperties",
    "x-kubernetes-preserve-unknown-fields",
    "x-kubernetes-embedded-resource",
    "x-kubernetes-int-or-string",
    "x-kubernetes-list-type",
    "x-kubernetes-list-map-keys",
    "x-kubernetes-map-type",
    "x-kubernetes-validations",
];

impl SchemaErrors {
    pub(super) fn check_branch(&mut self, branch: &Schema, source: &Value, path: &Path) {
        for keyword in NOT_IN_BRANCHES {
            if says_something(&source[keyword]) || keyword == "default" && branch.default.is_some() {
                self.fault_at(path, keyword, "is not allowed inside allOf, anyOf, oneOf or not");
            }
        }
        if branch.properties.contains_key("metadata") {
            self.fault_at(path, "properties.metadata", "is not allowed inside allOf, anyOf, oneOf or not");
        }
    }

    pub(super) fn check_structure(
        &mut self,
        node: &Schema,
        source: &Value,
        is_embedded: bool,
        ancestry: Ancestry,
        path: &Path,
    ) {
        let mut refuse = |is_wrong: bool, keyword, why| {
            if is_wrong {
                self.fault_at(path, keyword, why);
            }
        };
        let is = |kind| node.kind == Some(kind);
        let is_open = node.preserves_unknown;
        let is_untyped = node.kind.is_none();
        if is_embedded || ancestry.depth == 0 && !(is_untyped && is_open) {
            refuse(!is(Type::Object), "type", "must be object at the root and in an embedded resource");
        } else {
            refuse(is_untyped && !node.int_or_string && !is_open, "type", "is required");
        }
        refuse(is(Type::Array) && node.items.is_none(), "items", "is required in an array");
        refuse(node.int_or_string && is_open, "x-kubernetes-int-or-string", "cannot go with preserved unknown fields");
        refuse(node.int_or_string && node.is_resource, "x-kubernetes-int-or-string", "cannot be true of a resource");
        for (keyword, kind, why) in [
            ("x-kubernetes-map-type", Type::Object, "is allowed only in an object"),
            ("x-kubernetes-list-type", Type::Array, "is allowed only in an array"),
        ] {
            refuse(!is(kind) && !source[keyword].is_null(), keyword, why);
        }
        match node.additional {
            Additional::Unspecified => {}
            _ if node.is_resource => refuse(true, "additionalProperties", "is not allowed at the top of a resource"),
            Additional::Allowed => {}
            _ => refuse(!node.properties.is_empty(), "additionalProperties", "cannot go with properties"),
        }
        if is_embedded {
            let why = "is required in an embedded resource that does not preserve unknown fields";
            refuse(node.properties.is_empty() && !is_open, "properties", why);
            refuse(ancestry.in_resource_member, "x-kubernetes-embedded-resource", "is not allowed inside metadata");
        }
        if node.is_resource {
            let is_not = |name, kind| node.properties.get(name).is_some_and(|member| member.kind != Some(kind));
            refuse(is_not("apiVersion", Type::String), "properties.apiVersion.type", "must be string");
            refuse(is_not("kind", Type::String), "properties.kind.type", "must be string");
            refuse(is_not("metadata", Type::Object), "properties.metadata.type", "must be object");
        }
        if let Some(items) = node.items.as_deref().filter(|_| node.list_type != ListType::Atomic) {
            self.check_unique_items(&node.list_type, items, path);
        }
    }

    fn check_unique_items(&mut self, list_type: &ListType, items: &Schema, list: &Path) {
        if items.nullable {
            self.fault_at(list, "items.nullable", "cannot be true in a list of type set or map");
        }
        match (list_type, items.kind) {
            (ListType::Map(keys), Some(Type::Object)) => {
                for (index, key) in keys.iter().enumerate() {
                    if let Err(why) = check_key(key, &keys[..index], items) {
                        let at = Path::Member(list, "x-kubernetes-list-map-keys");
                        self.fault(&Path::Index(&at, index), format!("{key:?} {why}"));
                    }
                }
            }
            (ListType::Map(_), _) => self.fault_at(list, "items.type", "must be object in a list of type map"),
            (_, Some(Type::Object)) if !items.is_atomic_map => {
                self.fault_at(list, "items.x-kubernetes-map-type", "must be atomic in a list of type set");
            }
            (_, Some(Type::Array)) if items.list_type != ListType::Atomic => {
                self.fault_at(list, "items.x-kubernetes-list-type", "must be atomic in a list of type set");
            }
            _ => {}
        }
    }

    pub(super) fn check_root(&mut self, root: &Schema, source: &Value) {
        if root.nullable {
            self.fault_at(&Path::Root, "nullable", "cannot be true at the root");
        }
        if let Some(metadata) = root.properties.get("metadata") {
            let is_harmless = |(keyword, value): (&String, &Value)| {
                ["type", "properties", "default", "example", "externalDocs"].contains(&keyword.as_str())
                    || !says_something(value)
                    || !super::KEYWORDS.contains(&keyword.as_str())
            };
            if !source["properties"]["metadata"].as_object().into_iter().flatten().all(is_harmless)
                || metadata.properties.keys().any(|name| name != "name" && name != "generateName")
            {
                self.fault_at(&Path::Root, "properties.metadata", "may describe only name and generateName");
            }
        }
        self.check_branches_are_declared(root, root, &Path::Root);
    }

    /// Like kube-apiserver, this starts only from the root's own junctors.
    fn check_branches_are_declared(&mut self, holder: &Schema, node: &Schema, path: &Path) {
        let Some(junctors) = holder.constraints.as_ref().and_then(|it| it.junctors.as_ref()) else { return };
        let lists = [&junctors.all_of, &junctors.any_of, &junctors.one_of];
        for branch in lists.into_iter().flatten().chain(junctors.not.as_deref()) {
            self.check_is_declared(branch, Some(node), path);
        }
    }

    fn check_is_declared(&mut self, branch: &Schema, node: Option<&Schema>, path: &Path) {
        let Some(node) = node else {
            return self.fault(path, "is required, because allOf, anyOf, oneOf or not constrains it");
        };
        self.check_branches_are_declared(branch, node, path);
        if let Some(items) = &branch.items {
            self.check_is_declared(items, node.items.as_deref(), &Path::Member(path, "items"));
        }
        let properties = Path::Member(path, "properties");
        for (name, member) in &branch.properties {
            self.check_is_declared(member, node.properties.get(name), &Path::Member(&properties, name));
        }
    }
}

fn check_key(key: &String, earlier: &[String], items: &Schema) -> Result<(), &'static str> {
    let member = items.properties.get(key).ok_or("must be a property of the items")?;
    let is_required = items.constraints.as_ref().is_some_and(|it| it.required.iter().any(|name| **name == **key));
    if earlier.contains(key) {
        Err("is listed twice")
    } else if matches!(member.kind, Some(Type::Object | Type::Array)) || member.nullable {
        Err("must be a scalar that is not nullable")
    } else if !is_required && member.default.is_none() {
        Err("must be required, or have a default")
    } else {
        Ok(())
    }
}

/// Go cannot tell false, the empty text and the empty list from a keyword that is left out.
fn says_something(value: &Value) -> bool {
    !(value.is_null() || *value == false || value == "" || value.as_array().is_some_and(Vec::is_empty))
}
