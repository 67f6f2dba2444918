//! Where a built-in kind means something else than a custom resource does.

use super::ResourceHandler;
use crate::catalog::Lifecycle;
use crate::codec::protobuf;
use crate::object::json::{Map, Value};
use crate::object::meta;

impl ResourceHandler {
    /// The `apiVersion` whose protobuf message has this version's fields, if there is one.
    pub(super) fn message_version(&self) -> Option<&str> {
        let resource = Some(self.resource()).filter(|resource| resource.has_protobuf())?;
        Some(&resource.version(&resource.storage_version)?.api_version)
    }

    pub(super) fn has_generation(&self) -> bool {
        self.resource().built_in.is_none_or(|traits| traits.has_generation)
    }

    /// Namespaces are held by `spec.finalizers` too.
    pub(super) fn is_namespaces(&self) -> bool {
        self.resource().is_built_in() && matches!(self.resource().lifecycle, Lifecycle::Terminating { .. })
    }

    /// Takes from a new object the status that its creator may not set.
    pub(super) fn reset_status(&self, object: &mut Map) {
        match self.resource().built_in {
            _ if !self.form.version().has_status => {}
            None => drop(object.remove("status")),
            Some(traits) if traits.creates_status => {}
            Some(_) => drop(object.insert("status".into(), Value::Object(Map::new()))),
        }
    }

    /// Whether a change outside `spec` is one of what is desired, as for the two kinds whose controllers act on it.
    pub(super) fn desire_changed_in_metadata(&self, new: &Map, old: &Map) -> bool {
        let member = match self.resource().kind.as_str() {
            _ if !self.resource().is_built_in() => return false,
            "Deployment" => "annotations",
            "EndpointSlice" => "labels",
            _ => return false,
        };
        meta::of(new).get(member) != meta::of(old).get(member)
    }
}

/// Gives the object the one spelling that Go would, so that it compares with a stored one.
/// An error names the field of the wrong type, and never quotes its value.
pub(super) fn normalise(object: &mut Map, message_version: &str) -> Result<(), String> {
    let own = object.insert("apiVersion".into(), message_version.into());
    *object = protobuf::decode(&protobuf::encode(object)?)?.tree;
    object.extend(own.map(|own| ("apiVersion".to_owned(), own)));
    Ok(())
}
