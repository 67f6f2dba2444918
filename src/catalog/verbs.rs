//! What can be done with a resource and with its subresources, in the words of API discovery.

use super::{Lifecycle, Resource, Version};

pub struct ServedSubresource<'a> {
    pub name: &'static str,
    /// The type of what it reads and writes.
    pub group: &'a str,
    pub version: &'a str,
    pub kind: &'a str,
    pub verbs: &'static [&'static str],
}

pub fn of_resource(is_writable: bool) -> &'static [&'static str] {
    match is_writable {
        true => &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"],
        false => &["get", "list", "watch"],
    }
}

/// Those that are served, by name. A Passthrough resource has none, whatever its CRD declares.
pub fn subresources<'a>(resource: &'a Resource, version: &'a Version, is_writable: bool) -> Vec<ServedSubresource<'a>> {
    let verbs: &[&str] = if is_writable { &["get", "patch", "update"] } else { &["get"] };
    let own = |name| ServedSubresource {
        name,
        group: &resource.name.group,
        version: &version.name,
        kind: &resource.kind,
        verbs,
    };
    let scale = ServedSubresource { name: "scale", group: "autoscaling", version: "v1", kind: "Scale", verbs };
    let all = [
        (own("finalize"), matches!(resource.lifecycle, Lifecycle::Terminating { .. })),
        (scale, version.scale.is_some()),
        (own("status"), version.has_status),
    ];
    let is_served = resource.lifecycle != Lifecycle::Passthrough;
    all.into_iter().filter_map(|(subresource, is_declared)| (is_declared && is_served).then_some(subresource)).collect()
}
