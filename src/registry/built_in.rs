//! Where a built-in kind means something else than a custom resource does.

use super::{ResourceHandler, kinds};
use crate::catalog::builtin::messages::message_of;
use crate::codec::protobuf;
use crate::object::json::{self, Map, Value};
use crate::object::meta;

impl ResourceHandler {
    /// The `apiVersion`, if it has a protobuf message.
    pub(super) fn message_version(&self) -> Option<&str> {
        self.resource().has_protobuf().then(|| self.form.api_version())
    }

    /// What a new object is compared with, so that nobody owns a field that Go writes by itself.
    pub(super) fn zero_value(&self) -> Map {
        let Some(version) = self.message_version() else { return Map::new() };
        let members = [("apiVersion", self.form.api_version()), ("kind", &self.resource().kind)];
        let mut zero = members.into_iter().map(|(name, text)| (name.to_owned(), text.into())).collect();
        normalise(&mut zero, version).map(|()| zero).unwrap_or_default()
    }

    pub(super) fn apply_kind_defaults(&self, object: &mut Map) {
        if self.resource().is_built_in() {
            kinds::apply_defaults(object, self.message_version());
        }
    }

    pub(super) fn prepare_kind(&self, new: &mut Map, old: Option<&Map>) {
        if self.resource().is_built_in() && json::text(new, "kind") == self.resource().kind {
            kinds::prepare(new, old);
        }
    }

    pub(super) fn has_generation(&self) -> bool {
        self.resource().built_in.is_none_or(|traits| traits.has_generation)
    }

    /// Whether a delete that names no propagation leaves the dependents, as it does for these two in Kubernetes.
    pub(super) fn orphans_by_default(&self) -> bool {
        self.resource().is_built_in() && matches!(self.resource().kind.as_str(), "Job" | "ReplicationController")
    }

    /// Namespaces are held by `spec.finalizers` too.
    pub(super) fn is_namespaces(&self) -> bool {
        self.resource().is_namespaces()
    }

    /// Takes from a new object the status that its creator may not set.
    pub(super) fn reset_status(&self, object: &mut Map) {
        match self.resource().built_in {
            _ if !self.form.version().has_status => {}
            None => drop(object.remove("status")),
            Some(traits) if traits.creates_status => {}
            Some(_) if self.has_added_status() => drop(object.remove("status")),
            Some(_) => drop(object.insert("status".into(), Value::Object(Map::new()))),
        }
    }

    fn has_added_status(&self) -> bool {
        let message = message_of(self.form.api_version(), &self.resource().kind);
        message.and_then(|it| it.message().member("status")).is_some_and(|it| it.is_added)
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
