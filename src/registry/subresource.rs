//! The ways into an object: whole, or through a subresource. Each is a small strategy for the one update loop.

use std::borrow::Cow;

use super::change::{FieldValidation, RequestDecoder};
use super::{ResourceHandler, managed, scale};
use crate::catalog::{Lifecycle, OwnSubresource, Resource, ScalePaths};
use crate::object::json::{self, Map, Value};
use crate::object::status::excerpt;
use crate::object::{Cause, Object, Status, meta};
use crate::store::Footprint;

#[derive(Clone, Copy)]
pub(super) enum Subresource<'a> {
    Main,
    Status,
    Scale(&'a ScalePaths),
    Finalize,
    Own(&'a OwnSubresource),
}

impl ResourceHandler {
    pub(super) fn subresource(&self, subresource: &str, name: &str) -> Result<Subresource<'_>, Status> {
        let (resource, version) = (self.resource(), self.form.version());
        let missing = |why: &str| {
            let message = format!("{} has no subresource {:?} {why}", resource.name, excerpt(subresource, 100));
            Err(self.not_found(name).with(|it| it.message = message))
        };
        match (subresource, &version.scale, &resource.lifecycle) {
            ("", ..) => Ok(Subresource::Main),
            (.., Lifecycle::Passthrough) => missing("here: it is Passthrough, so subresources are its frontend's"),
            ("status", ..) if version.has_status => Ok(Subresource::Status),
            ("scale", Some(paths), _) => Ok(Subresource::Scale(paths)),
            ("finalize", _, Lifecycle::Terminating { .. }) => Ok(Subresource::Finalize),
            _ if let Some(own) = resource.own_subresources.iter().find(|it| it.name == subresource) => {
                Ok(Subresource::Own(own))
            }
            _ => missing(&format!("in {}", version.name)),
        }
    }

    pub(super) fn decoder<'a>(
        &'a self,
        subresource: Subresource<'_>,
        validation: FieldValidation,
        footprint: &'a Footprint,
    ) -> RequestDecoder<'a> {
        let (api_version, kind, schema) = match subresource {
            Subresource::Main | Subresource::Status | Subresource::Finalize | Subresource::Own(_) => {
                (self.form.api_version(), self.resource().kind.as_str(), self.form.version().schema())
            }
            Subresource::Scale(_) => (scale::API_VERSION, scale::KIND, Some(scale::schema())),
        };
        let message_version = self.message_version().filter(|_| !matches!(subresource, Subresource::Scale(_)));
        let is_built_in = self.resource().is_built_in();
        RequestDecoder { api_version, kind, schema, is_built_in, message_version, validation, footprint }
    }
}

impl<'a> Subresource<'a> {
    /// As in a request and in managed fields. Empty for the main resource.
    pub fn name(self) -> &'a str {
        match self {
            Self::Main => "",
            Self::Status => "status",
            Self::Scale(_) => "scale",
            Self::Finalize => "finalize",
            Self::Own(own) => &own.name,
        }
    }

    /// What a read or a write answers with.
    pub fn show(self, object: Object) -> Result<Object, Status> {
        match self {
            Self::Main | Self::Status | Self::Finalize | Self::Own(_) => Ok(object),
            Self::Scale(paths) => Ok(Object::from_tree(scale::to_read(&object.tree()?, paths)?, object.version())),
        }
    }

    /// What a stream's caller sees during an update. Unlike `show`, it makes do with a parent that has no replicas.
    pub fn show_as_given(self, object: &Object) -> Result<Object, Status> {
        match self {
            Self::Main | Self::Status | Self::Finalize | Self::Own(_) => Ok(object.clone()),
            Self::Scale(paths) => {
                let scale = scale::without_unset(scale::to_change(&object.tree()?, paths)?);
                Ok(Object::from_tree(scale, object.version()))
            }
        }
    }

    /// The document that a change is made to.
    pub fn project<'o>(self, endpoint: &ResourceHandler, object: &'o Map) -> Result<Cow<'o, Map>, Status> {
        match self {
            Self::Main | Self::Status | Self::Finalize | Self::Own(_) => Ok(Cow::Borrowed(object)),
            Self::Scale(paths) => {
                let mut scale = scale::to_change(object, paths)?;
                managed::lend_to_scale(endpoint, object, &mut scale);
                Ok(Cow::Owned(scale))
            }
        }
    }

    /// The object that a changed document stands for: `old`, with what this subresource may change.
    pub fn merge(self, endpoint: &ResourceHandler, old: &Map, mut changed: Map) -> Result<Map, Status> {
        // Copying a path would hide from validation a wrong type on the way to it.
        if let Some(cause) = reserved_paths(endpoint.resource()).find_map(|path| misshapen_parent(&changed, old, path))
        {
            return Err(endpoint.invalid(json::text(meta::of(old), "name"), vec![cause]));
        }
        if matches!(self, Self::Main | Self::Status) {
            reserved_paths(endpoint.resource()).for_each(|path| copy_path(&mut changed, old, path));
        }
        match self {
            Self::Own(own) => {
                let mut new = old.clone();
                own.paths.iter().for_each(|path| copy_path(&mut new, &changed, path));
                Ok(only(&new, changed, &[], &[]))
            }
            Self::Main => {
                if endpoint.form.version().has_status {
                    json::copy_member(&mut changed, old, "status");
                }
                if endpoint.is_namespaces() {
                    json::copy_member(&mut changed, old, "spec");
                }
                json::copy_member(meta::of_mut(&mut changed), meta::of(old), "generation");
                Ok(changed)
            }
            Self::Status => Ok(only(old, changed, &["status"], &[])),
            // A Namespace's spec holds nothing but finalizers.
            Self::Finalize if endpoint.is_namespaces() => Ok(only(old, changed, &["spec"], &["finalizers"])),
            Self::Finalize => Ok(only(old, changed, &[], &["finalizers"])),
            Self::Scale(paths) => {
                let mut new = scale::merge(old, &changed, paths)?;
                managed::take_from_scale(endpoint, &changed, &mut new);
                Ok(new)
            }
        }
    }

    /// Whether a replacement has to say which version it replaces.
    pub fn needs_version(self) -> bool {
        !matches!(self, Self::Scale(_))
    }
}

/// What only a subresource of the resource's own may write.
pub(super) fn reserved_paths(resource: &Resource) -> impl Iterator<Item = &[String]> {
    resource.own_subresources.iter().flat_map(|own| &own.paths).map(Vec::as_slice)
}

fn misshapen_parent(changed: &Map, old: &Map, path: &[String]) -> Option<Cause> {
    (1..path.len()).map(|length| &path[..length]).find_map(|parent| {
        let value = json::at(changed, parent).filter(|it| !it.is_object() && !it.is_null())?;
        let why = format!("must be an object, since a subresource has {}", path.join("."));
        (json::at(old, parent) != Some(value)).then(|| Cause::forbidden(parent.join("."), why))
    })
}

/// Makes the value at `path` in `target` what it is in `source`, absence included.
pub(super) fn copy_path(target: &mut Map, source: &Map, path: &[String]) {
    let Some((name, rest)) = path.split_first() else { return };
    if rest.is_empty() {
        return json::copy_member(target, source, name);
    }
    if json::at(source, path).is_some() && !target.get(name).is_some_and(Value::is_object) {
        target.insert(name.clone(), Map::new().into());
    }
    if let Some(Value::Object(inner)) = target.get_mut(name) {
        copy_path(inner, source.get(name).and_then(Value::as_object).unwrap_or(&Map::new()), rest);
    }
}

/// `old`, with these members and these of the metadata as `changed` has them.
fn only(old: &Map, mut changed: Map, members: &[&str], of_metadata: &[&str]) -> Map {
    fn take(target: &mut Map, source: &mut Map, name: &str) {
        match source.remove_entry(name) {
            Some((name, value)) => target.insert(name, value),
            None => target.remove(name),
        };
    }
    let mut new = old.clone();
    for name in of_metadata.iter().chain(&["managedFields"]) {
        take(meta::of_mut(&mut new), meta::of_mut(&mut changed), name);
    }
    // The kind too, so that validation refuses an object of another.
    for name in members.iter().chain(&["kind"]) {
        take(&mut new, &mut changed, name);
    }
    new
}
