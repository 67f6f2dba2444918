//! Adds the CRDs that are stored in the cluster to a snapshot. One that cannot be used costs only its own resource.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{Snapshot, conversions, crds, encryption_names};
use crate::catalog::conversions::{Conversion, End};
use crate::catalog::{Catalog, KeptFields, Lifecycle, Resource, Version};
use crate::object::GroupResource;
use crate::routing::{Route, Target};

impl Snapshot {
    /// The snapshot with `stored` added in order, and those that were left out, each with its reason.
    /// A local or built-in definition of the same name wins, unless it is a CRD that would prune a field of the stored one.
    pub fn with_stored(&self, stored: &[Arc<Resource>]) -> (Self, Vec<(GroupResource, String)>) {
        let (mut snapshot, mut left_out) = (self.clone(), Vec::new());
        let (mut names, mut directories) = (Names::default(), Directories::default());
        for resource in self.catalog.iter() {
            names.add(resource);
            self.route(&resource.name).iter().for_each(|route| directories.add(route));
        }
        for resource in stored {
            let local = self.catalog.get(&resource.name).filter(|local| !local.is_placeholder);
            match local.map_or(Ok(true), |local| self.yields(local, resource)) {
                Ok(true) => {}
                verdict => {
                    left_out.extend(verdict.err().map(|why| (resource.name.clone(), why)));
                    continue;
                }
            }
            let admitted = names.displaced_by(resource, local.is_some()).and_then(|displaced| {
                let displaced: Vec<_> = displaced.iter().filter_map(|name| snapshot.catalog.remove(name)).collect();
                snapshot.catalog.insert(resource.clone());
                snapshot
                    .check_slips(resource, stored)
                    .and_then(|()| snapshot.admit(resource, &displaced, &mut directories))
                    .inspect_err(|_| {
                        snapshot.catalog.remove(&resource.name);
                        displaced.into_iter().for_each(|earlier| snapshot.catalog.insert(earlier));
                    })
            });
            match admitted {
                Ok(()) => names.add(resource),
                Err(why) => left_out.push((resource.name.clone(), why)),
            }
        }
        encryption_names::mark_slips(&mut snapshot.rules, &snapshot.catalog, stored);
        (snapshot, left_out)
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
            let targets = Target::all_covering(&new.name);
            let chosen = targets.iter().find_map(|target| self.rules.overrides.get(target)?.storage_version.as_ref());
            if let Some(version) = chosen.filter(|version| new.version(&version.value).is_none()) {
                return Err(format!(
                    "it has no version {:?}, the storageVersion of the {}",
                    version.value, version.source
                ));
            }
            self.rules.check_reserved(&route)?;
            directories.claim(&route, &[displaced, &route.cohabitants].concat())?;
        }
        Ok(())
    }

    /// Fails if a Conversion was evidently meant for a resource that has just entered the catalog, and misses it.
    fn check_slips(&self, new: &Arc<Resource>, stored: &[Arc<Resource>]) -> Result<(), String> {
        let ends = self.rules.conversions.iter().flat_map(|it| [&it.from.resource, &it.to.resource]);
        for name in ends.filter(|name| self.catalog.get(name).is_none()) {
            let mut alone = Catalog::default();
            alone.insert(new.clone());
            if !name.group.is_empty()
                && conversions::correction(name, &alone, &self.rules).is_some()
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

/// Who has each name and each kind of a group. The flag tells a kind from a name.
#[derive(Default)]
struct Names<'r>(HashMap<(&'r str, bool, &'r str), &'r Resource>);

impl<'r> Names<'r> {
    fn of(resource: &'r Resource) -> impl Iterator<Item = (&'r str, bool, &'r str)> {
        let kinds = crds::kinds(resource).into_iter().map(|kind| (true, kind));
        let all = crds::names(resource).map(|name| (false, name)).chain(kinds);
        // A frontend's own registry says what its kinds are, and may keep one kind in two resources.
        let all = all.filter(|(_, name)| resource.registration.is_none() || **name == resource.name.plural);
        all.map(|(is_kind, name)| (&*resource.name.group, is_kind, &**name))
    }

    fn add(&mut self, resource: &'r Resource) {
        self.0.extend(Self::of(resource).map(|key| (key, resource)));
    }

    /// The placeholders that have to make way, and the local CRD that it replaces, unless another resource is in the way.
    fn displaced_by(&self, resource: &'r Resource, replaces_local: bool) -> Result<Vec<&'r GroupResource>, String> {
        let taken = Self::of(resource).filter_map(|key| Some((key.2, *self.0.get(&key)?)));
        taken
            .map(|(name, owner)| match owner.is_placeholder || replaces_local && owner.name == resource.name {
                true => Ok(&owner.name),
                false => Err(format!("{name:?} is already a name of {} ({})", owner.name, owner.origin)),
            })
            .collect()
    }
}

/// The owner of each directory, by endpoint. No directory lies within another.
#[derive(Default)]
struct Directories(HashMap<String, BTreeMap<String, Arc<Resource>>>);

impl Directories {
    fn add(&mut self, route: &Route) {
        for endpoint in route.cluster.value.endpoints() {
            self.0.entry(endpoint).or_default().insert(route.directory(), route.stored_as.value.clone());
        }
    }

    /// Adds the route's directory, in place of those of `yielding`.
    fn claim(&mut self, route: &Route, yielding: &[Arc<Resource>]) -> Result<(), String> {
        let directory = route.directory();
        let stays = |owner: &Resource| yielding.iter().all(|other| other.name != owner.name);
        for owners in route.cluster.value.endpoints().iter().filter_map(|endpoint| self.0.get(endpoint)) {
            let before = owners.range::<String, _>(..&directory).next_back();
            let outer = before.filter(|(other, _)| directory.starts_with(*other));
            let inner = owners.range::<String, _>(&directory..).take_while(|(other, _)| other.starts_with(&directory));
            if let Some((other, owner)) = outer.into_iter().chain(inner).find(|(_, owner)| stays(owner)) {
                let verb = if *other == directory { "collide" } else { "nest" };
                return Err(format!("its keys ({directory}) would {verb} with those of {} ({other})", owner.name));
            }
        }
        if !yielding.is_empty() {
            self.0.values_mut().for_each(|owners| owners.retain(|_, owner| stays(owner)));
        }
        self.add(route);
        Ok(())
    }
}
