//! Adds the CRDs that are stored in the cluster to a snapshot. One that cannot be used costs only its own resource.

use std::sync::Arc;

use super::claims::{Claims, Directories};
use super::{Snapshot, conversions, encryption_names};
use crate::catalog::conversions::{Conversion, End};
use crate::catalog::{Catalog, KeptFields, Lifecycle, Resource, Version};
use crate::object::GroupResource;
use crate::routing::{Route, Setting, Target};

impl Snapshot {
    /// The snapshot with `stored` added in order, those that were left out, each with its reason, and what all have taken.
    /// A local or built-in definition of the same name wins, unless it is a CRD that would prune a field of the stored one.
    pub fn with_stored(&self, stored: &[Arc<Resource>]) -> (Self, Vec<(GroupResource, String)>, Claims) {
        let (mut snapshot, mut left_out, mut claims) = (self.clone(), Vec::new(), Claims::default());
        self.catalog.iter().flat_map(|resource| self.route(&resource.name)).for_each(|route| claims.add(&route));
        for resource in stored {
            let local = self.catalog.get(&resource.name).filter(|local| !local.is_placeholder);
            match local.map_or(Ok(true), |local| self.yields(local, resource)) {
                Ok(true) => {}
                verdict => {
                    left_out.extend(verdict.err().map(|why| (resource.name.clone(), why)));
                    continue;
                }
            }
            let admitted = claims.names.displaced_by(resource, local.is_some()).and_then(|displaced| {
                claims.displacing.extend((!displaced.is_empty()).then(|| resource.name.clone()));
                let displaced: Vec<_> = displaced.iter().filter_map(|name| snapshot.catalog.remove(name)).collect();
                snapshot.catalog.insert(resource.clone());
                snapshot
                    .check_slips(resource, stored)
                    .and_then(|()| snapshot.admit(resource, &displaced, &mut claims.directories))
                    .inspect_err(|_| {
                        snapshot.catalog.remove(&resource.name);
                        displaced.into_iter().for_each(|earlier| snapshot.catalog.insert(earlier));
                    })
            });
            match admitted {
                Ok(()) => claims.names.add(resource),
                Err(why) => {
                    claims.refused.push((resource.clone(), self.route_alone(resource).directory()));
                    left_out.push((resource.name.clone(), why));
                }
            }
        }
        encryption_names::mark_slips(&mut snapshot.rules, &snapshot.catalog, stored);
        (snapshot, left_out, claims)
    }

    /// Whether a stored CRD can come, change or go with no effect on any other resource, and be served. `None` is its
    /// deletion. If so, `change_stored` gives what `with_stored` would, without a look at the others.
    pub fn is_independent(&self, claims: &Claims, name: &GroupResource, new: Option<&Arc<Resource>>) -> bool {
        let (rules, old) = (&self.rules, self.catalog.get(name));
        let is_alone = |resource: &Arc<Resource>| {
            let route = self.route_alone(resource);
            claims.is_uncontested(&route, old)
                && self.check_slips(resource, &[]).and_then(|()| self.check_storage(&route)).is_ok()
                && !encryption_names::may_change_slips(rules, &self.catalog, resource)
        };
        rules.cohabitation.iter().all(|list| !list.value.contains(name))
            && rules.conversions.iter().all(|it| it.from.resource != *name && it.to.resource != *name)
            && old.into_iter().chain(new).all(is_alone)
    }

    /// Only for a change that is independent.
    pub fn change_stored(&mut self, claims: &mut Claims, name: &GroupResource, new: Option<&Arc<Resource>>) {
        if let Some(old) = self.catalog.remove(name) {
            claims.remove(&self.route_alone(&old));
        }
        if let Some(new) = new {
            claims.add(&self.route_alone(new));
            self.catalog.insert(new.clone());
        }
    }

    /// As if it were in the catalog, and stored as itself.
    fn route_alone(&self, resource: &Arc<Resource>) -> Route {
        self.rules.route_as(&self.catalog, resource, Setting::new(resource.clone(), ""))
    }

    /// One of these fields that this definition would prune.
    pub fn field_pruned_by(&self, resource: &Resource, fields: &KeptFields) -> Option<String> {
        let mut ends = self.rules.conversions.iter().flat_map(|it| [&it.from, &it.to]);
        fields.pruned_by(resource, ends.any(|end| end.resource == resource.name))
    }

    /// Whether a local definition gives way to a stored one. An error if neither can be served without a loss.
    fn yields(&self, local: &Resource, stored: &Resource) -> Result<bool, String> {
        if local.is_built_in() || stored.registration.is_some() || local.fingerprint == stored.fingerprint {
            return Ok(false);
        }
        let Some(field) = self.field_pruned_by(local, &KeptFields::of(stored)) else { return Ok(false) };
        let obstacle = match self.field_pruned_by(stored, &KeptFields::of(local)) {
            Some(field) => format!("would prune {field}"),
            None if (stored.scope, &stored.kind, &stored.lifecycle) != (local.scope, &local.kind, &local.lifecycle) => {
                "has another scope, kind or lifecycle".to_owned()
            }
            None => return Ok(true),
        };
        Err(format!(
            "the CRD at {} would prune {field}, and the stored one {obstacle}; give one of them every field of the \
             other, or remove the file",
            local.origin
        ))
    }

    /// Holds a resource that has just entered the catalog against the rules.
    fn admit(&self, new: &Resource, displaced: &[Arc<Resource>], directories: &mut Directories) -> Result<(), String> {
        let route = self.route(&new.name).map_err(|error| error.to_string())?;
        if let Some(other) = route.cohabitants.iter().find(|other| other.scope != new.scope) {
            return Err(format!("it is {:?}, but its cohabitant {} is {:?}", new.scope, other.name, other.scope));
        }
        let touches = |it: &&Arc<Conversion>| it.from.resource == new.name || it.to.resource == new.name;
        self.rules.conversions.iter().filter(touches).try_for_each(|it| self.check_conversion(it))?;
        if route.stored_as.value.name == new.name {
            self.check_storage(&route)?;
            directories.claim(&route, &[displaced, &route.cohabitants].concat())?;
        }
        Ok(())
    }

    fn check_storage(&self, route: &Route) -> Result<(), String> {
        let targets = Target::all_covering(&route.requested.name);
        let chosen = targets.iter().find_map(|target| self.rules.overrides.get(target)?.storage_version.as_ref());
        if let Some(version) = chosen.filter(|version| route.requested.version(&version.value).is_none()) {
            return Err(format!("it has no version {:?}, the storageVersion of the {}", version.value, version.source));
        }
        self.rules.check_reserved(route)
    }

    /// Fails if a Conversion was evidently meant for a resource that has just entered the catalog, and misses it.
    fn check_slips(&self, new: &Arc<Resource>, stored: &[Arc<Resource>]) -> Result<(), String> {
        let ends = self.rules.conversions.iter().flat_map(|it| [&it.from.resource, &it.to.resource]);
        for name in ends.filter(|name| self.catalog.get(name).is_none()) {
            if !name.group.is_empty()
                && conversions::correction(name, &Catalog::of_one(new), &self.rules).is_some()
                && stored.iter().all(|it| it.name != *name)
            {
                return Err(format!("a Conversion names {name}, which does not exist; did you mean \"{}\"?", new.name));
            }
        }
        Ok(())
    }

    fn check_conversion(&self, conversion: &Conversion) -> Result<(), String> {
        let Conversion { from, to, .. } = conversion;
        let fault = |why| format!("the Conversion from {from} to {to} does not fit: {why}");
        if from.resource == to.resource && self.catalog.get(&to.resource).is_some_and(|it| it.webhook.is_some()) {
            return Err(fault("a webhook already links these versions".to_owned()));
        }
        let versions = self.version_at(from).map_err(fault)?.zip(self.version_at(to).map_err(fault)?);
        match versions.and_then(|(from, to)| conversion.faults(from, to).into_iter().next()) {
            Some(first) => Err(fault(format!("{}: {}", first.field, first.message))),
            None => Ok(()),
        }
    }

    /// `None` if the resource is not there yet.
    fn version_at(&self, End { resource: name, version }: &End) -> Result<Option<&Version>, String> {
        match self.catalog.get(name) {
            None => Ok(None),
            Some(resource) if resource.lifecycle == Lifecycle::Passthrough => Err(format!("{name} is Passthrough")),
            Some(resource) => resource.version(version).map(Some).ok_or(format!("{name} has no version {version:?}")),
        }
    }
}
