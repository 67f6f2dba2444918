//! A default must be a value that its own schema would keep and accept.

use std::sync::Arc;

use super::SchemaErrors;
use super::ancestry::Ancestry;
use crate::object::json::{Map, Value};
use crate::object::meta;
use crate::schema::model::Contents;
use crate::schema::path::Path;
use crate::schema::prune::{Pruner, RESOURCE_MEMBERS};
use crate::schema::validate::check_resource;
use crate::schema::{Part, Schema, cel};

impl SchemaErrors {
    /// Hands the node back. Like kube-apiserver, it does not look below `additionalProperties`.
    pub(super) fn check_defaults(&mut self, node: Schema, ancestry: Ancestry, path: &Path) -> Schema {
        if ancestry.in_map || !node.contents.defaults {
            return node;
        }
        if node.is_resource {
            self.check_defaults_of_metadata(&node, path);
        }
        let Some(default) = node.default.clone() else { return node };

        // As the one member of an object, the default is checked like any other value.
        let contents = Contents { unique_lists: false, ..node.contents };
        let properties = [("default".to_owned(), node)].into_iter().collect();
        let mut holder = Schema { properties, contents, ..Schema::default() };
        holder.rules = cel::Rules::compile(&Value::Null, &holder, true).unwrap_or_default();
        let object = Map::from_iter([("default".to_owned(), default)]);

        let pruned = Pruner::run(&holder, &mut object.clone()).pruned;
        if !ancestry.in_resource_member {
            pruned.unknown.iter().for_each(|field| self.fault_at(path, field, "is not a field of the schema"));
        }
        pruned.malformed.into_iter().for_each(|why| self.fault_at(path, "default", why));
        let mut causes = Vec::new();
        holder.validate(&object, None, Part::Whole, &mut causes);
        for cause in causes {
            self.fault_at(path, if cause.field.is_empty() { "default" } else { &cause.field }, cause.message);
        }
        holder.properties.into_values().next().and_then(Arc::into_inner).unwrap_or_default()
    }

    fn check_defaults_of_metadata(&mut self, node: &Schema, path: &Path) {
        let mut resource = Map::from_iter([("apiVersion".into(), "v1".into()), ("kind".into(), "Kind".into())]);
        for name in RESOURCE_MEMBERS {
            resource.extend(node.properties.get(name).and_then(all_defaults).map(|value| (name.to_owned(), value)));
        }
        let mut faults = meta::coerce(&mut resource).malformed;
        let mut causes = Vec::new();
        check_resource(&resource, &Path::Root, &mut causes);
        faults.extend(causes.iter().map(ToString::to_string));
        for why in faults {
            self.fault_at(path, "properties", format!("the defaults make an invalid resource: {why}"));
        }
    }
}

/// A value in which every default at or below the node has come about.
fn all_defaults(node: &Schema) -> Option<Value> {
    let members = || node.properties.iter().filter_map(|(name, member)| Some((name.clone(), all_defaults(member)?)));
    match (&node.default, &node.items) {
        (Some(default), _) => Some(default.clone()),
        _ if !node.contents.defaults => None,
        (None, Some(items)) => all_defaults(items).map(|item| vec![item].into()),
        (None, None) => Some(members().collect::<Map>().into()),
    }
}
