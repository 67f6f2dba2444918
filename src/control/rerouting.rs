//! What a change of configuration means for the keys of one resource.

use std::time::Duration;

use crate::config::Snapshot;
use crate::routing::{Route, Rules};

/// How long a cluster gets to answer a check, which fails otherwise.
pub const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether both keep our own records in the same place.
pub fn keeps_records(now: &Rules, next: &Rules) -> bool {
    now.reserved_directory() == next.reserved_directory()
        && now.default.cluster.value.has_any_of(&next.default.cluster.value.endpoints())
}

pub fn silent(route: &Route) -> String {
    format!("cluster {} does not answer", route.cluster.value.name)
}

pub fn stored_objects(count: u64) -> String {
    format!("{count} stored object{}", if count == 1 { "" } else { "s" })
}

/// Whether a placement lets `to` serve the objects of `from` where they are, until they are moved.
pub fn can_stay([now, next]: [&Snapshot; 2], from: &Route, to: &Route) -> bool {
    let stored = &from.stored_as.value;
    keeps_scope(from, to)
        && keeps_records(&now.rules, &next.rules)
        && next.rules.cohabit(&to.requested.name, &stored.name)
        && next.catalog.get(&stored.name).is_some_and(|still| still.registration == stored.registration)
}

/// The keys of a namespaced resource have one part more.
pub fn keeps_scope(from: &Route, to: &Route) -> bool {
    from.requested.scope == to.requested.scope
}

/// Whether `to` is sure to find the objects of `from`.
pub fn keeps_keys(from: &Route, to: &Route) -> bool {
    keeps_scope(from, to) && to.directory() == from.directory() && to.shares_endpoint_with(from)
}

/// The same keys, through the same backend.
pub fn keeps_store(from: &Route, to: &Route) -> bool {
    keeps_keys(from, to) && from.cluster.value.has_backend_of(&to.cluster.value)
}

pub fn describe(from: &Route, to: Option<&Route>) -> String {
    let (name, scope) = (&from.requested.name, from.requested.scope);
    match to {
        None => format!("{name} would be dropped"),
        Some(to) if !keeps_scope(from, to) => {
            format!("{name} would change its scope from {scope:?} to {:?}", to.requested.scope)
        }
        Some(to) => format!("{name} would go from {} to {}", from.place(), to.place()),
    }
}
