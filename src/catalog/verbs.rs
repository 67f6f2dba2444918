//! What can be done with a resource and with its subresources, in the words of API discovery.

use super::{Lifecycle, Resource, Version};

pub struct ServedSubresource<'a> {
    pub name: &'a str,
    /// The type of what it reads and writes.
    pub group: &'a str,
    pub version: &'a str,
    pub kind: &'a str,
    pub verbs: &'static [&'static str],
}

pub fn of_resource(resource: &Resource, is_writable: bool) -> &'static [&'static str] {
    match is_writable {
        true if resource.is_namespaces() => &["create", "delete", "get", "list", "patch", "update", "watch"],
        true => &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"],
        false => &["get", "list", "watch"],
    }
}

/// Sorted by name.
pub fn declared_subresources<'a>(resource: &'a Resource, version: &Version) -> Vec<&'a str> {
    let usual = [
        ("finalize", matches!(resource.lifecycle, Lifecycle::Terminating { .. })),
        ("scale", version.scale.is_some()),
        ("status", version.has_status),
    ];
    let usual = usual.into_iter().filter_map(|(name, is_declared)| is_declared.then_some(name));
    let mut names: Vec<_> = usual.chain(resource.own_subresources.iter().map(|it| it.name.as_str())).collect();
    names.sort_unstable();
    names
}

/// Those that are served, by name. A Passthrough resource has none, whatever its CRD declares.
pub fn subresources<'a>(resource: &'a Resource, version: &'a Version, is_writable: bool) -> Vec<ServedSubresource<'a>> {
    let verbs: &[&str] = if is_writable { &["get", "patch", "update"] } else { &["get"] };
    let served = |name| match name {
        "scale" => ServedSubresource { name, group: "autoscaling", version: "v1", kind: "Scale", verbs },
        _ => {
            ServedSubresource { name, group: &resource.name.group, version: &version.name, kind: &resource.kind, verbs }
        }
    };
    let is_served = resource.lifecycle != Lifecycle::Passthrough;
    declared_subresources(resource, version).into_iter().filter(|_| is_served).map(served).collect()
}
