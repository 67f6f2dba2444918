//! Finds the objects of stored CRDs that are not in the catalog, because they cannot be used or have not loaded yet.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::rerouting::keeps_keys;
use super::stored_crds::ORIGIN;
use crate::catalog::{Resource, Scope, crd};
use crate::config::Snapshot;
use crate::object::GroupResource;
use crate::routing::{Route, Rules, Target};

/// Stands for every plural, or group, that no rule names.
pub const ANY_PLURAL: &str = "any-other-resource";
pub const ANY_GROUP: &str = "any-other-group.invalid";

const OUTLINE_KIND: &str = "UnusableResource";

/// Its scope is a guess.
pub fn is_outline(resource: &Resource) -> bool {
    resource.kind == OUTLINE_KIND
}

/// Tells where a resource would be kept from nothing but its name.
pub struct Outlines(Snapshot);

impl Outlines {
    pub fn of(snapshot: &Snapshot) -> Self {
        Self(snapshot.clone())
    }

    /// `None` if no CRD can have this name.
    pub fn route(&mut self, name: &GroupResource, scope: Scope) -> Option<Route> {
        if self.0.catalog.get(name).is_some() {
            return self.0.route(name).ok();
        }
        self.0.catalog.insert(Arc::new(outline(name, scope)?));
        let route = self.0.route(name).ok();
        self.0.catalog.remove(name);
        route
    }
}

/// A resource with nothing in it but names.
fn outline(name: &GroupResource, scope: Scope) -> Option<Resource> {
    let names = json!({"plural": name.plural, "kind": OUTLINE_KIND});
    let versions = json!([{"name": "v1", "served": true, "storage": true}]);
    let spec = json!({"group": name.group, "scope": "Cluster", "names": names, "versions": versions});
    let resource = crd::read(&json!({"metadata": {"name": name.to_string()}, "spec": spec}), ORIGIN).0?;
    Some(Resource { scope, ..resource })
}

/// Whether the keys there are those of a resource that is served, and so not the outline's own.
pub fn is_taken(snapshot: &Snapshot, outline: &Route) -> bool {
    let directory = outline.directory();
    let mut served = snapshot.catalog.iter().filter_map(|resource| snapshot.route(&resource.name).ok());
    served.any(|other| directory.starts_with(&other.directory()) && other.shares_endpoint_with(outline))
}

/// Whether `next` would displace a stored CRD of any name, if there were one.
pub fn may_displace_unknown(now: &Snapshot, next: &Snapshot) -> bool {
    let lists = |rules: &Rules| rules.cohabitation.iter().map(|list| list.value.clone()).collect::<BTreeSet<_>>();
    let targets = now.rules.overrides.keys().chain(next.rules.overrides.keys());
    let names = targets.map(|target| match target {
        Target::Group(group) => GroupResource::new(group, ANY_PLURAL),
        Target::Resource(name) => name.clone(),
    });
    let names = names.chain([GroupResource::new(ANY_GROUP, ANY_PLURAL)]);
    let (mut before, mut after) = (Outlines::of(now), Outlines::of(next));
    lists(&now.rules) != lists(&next.rules)
        || names.filter(|name| now.catalog.get(name).is_none_or(|known| known.is_placeholder)).any(|name| {
            let to = after.route(&name, Scope::Namespaced);
            let scope = to.as_ref().map_or(Scope::Namespaced, |to| to.requested.scope);
            before.route(&name, scope).zip(to).is_some_and(|(from, to)| !keeps_keys(&from, &to))
        })
}
