//! Keeps a CRD of a file or a ConfigMap from pruning what the stored CRD of its name knows.

use std::sync::Arc;

use super::stored_crds::ORIGIN;
use crate::catalog::{KeptFields, Resource};
use crate::config::Snapshot;
use crate::object::GroupResource;
use crate::routing::Route;

/// Whether a file or a ConfigMap defines it.
pub fn is_local_crd(resource: &Resource) -> bool {
    !resource.is_built_in() && !resource.is_placeholder && resource.registration.is_none() && resource.origin != ORIGIN
}

/// Those by whose schemas the route's objects are pruned.
fn local_crds(route: &Route) -> impl Iterator<Item = &Arc<Resource>> {
    [&route.requested].into_iter().chain(&route.cohabitants).filter(|it| is_local_crd(it))
}

/// Whether a stored CRD that has not loaded yet could know a field that the resource's local CRD prunes.
pub fn may_prune_stored_fields(snapshot: &Snapshot, name: &GroupResource) -> bool {
    let prunes = |local: &Arc<Resource>| snapshot.field_pruned_by(local, &KeptFields::all()).is_some();
    !name.is_crds() && snapshot.route(name).is_ok_and(|route| local_crds(&route).any(prunes))
}

/// The stored CRD whose fields the route would prune, and why it cannot be served instead.
pub fn in_the_way<'p>(unusable: &'p [(GroupResource, String)], route: &Route) -> Option<&'p (GroupResource, String)> {
    unusable.iter().find(|(name, _)| local_crds(route).any(|local| local.name == *name))
}

/// Whether a write by this route of an earlier snapshot could prune a field that `next` knows.
pub fn is_outdated(route: &Route, next: &Snapshot, unusable: &[(GroupResource, String)]) -> bool {
    let prunes = |old: &Arc<Resource>| {
        let new = next.catalog.get(&old.name).filter(|new| new.fingerprint != old.fingerprint);
        new.is_some_and(|new| next.field_pruned_by(old, &KeptFields::of(new)).is_some())
    };
    in_the_way(unusable, route).is_some() || [&route.requested].into_iter().chain(&route.cohabitants).any(prunes)
}
