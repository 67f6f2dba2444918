//! The names and the directories that the resources of a snapshot have taken.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::crds;
use crate::catalog::Resource;
use crate::object::GroupResource;
use crate::routing::Route;

#[derive(Default)]
pub struct Claims {
    pub(super) names: Names,
    pub(super) directories: Directories,
    /// Those that serve in place of a placeholder or of a local CRD.
    pub(super) displacing: HashSet<GroupResource>,
    /// Those that were left out, each with the directory that it wants.
    pub(super) refused: Vec<(Arc<Resource>, String)>,
}

impl Claims {
    /// Whether no resource but `served` has, had or wants any name or key of the route's.
    pub(super) fn is_uncontested(&self, route: &Route, served: Option<&Arc<Resource>>) -> bool {
        let (resource, directory) = (&route.requested, route.directory());
        let is_served = |owner| served.is_some_and(|served| Arc::ptr_eq(served, owner));
        let wants_the_same = |(other, theirs): &(Arc<Resource>, String)| {
            directory.starts_with(theirs)
                || theirs.starts_with(&directory)
                || other.name.group == resource.name.group
                    && Names::of(other).any(|theirs| Names::of(resource).any(|ours| ours == theirs))
        };
        !self.displacing.contains(&resource.name)
            && self.names.owners(resource).all(|(_, owner)| is_served(owner))
            && self.directories.overlapping(route, &directory).all(|(_, owner)| is_served(owner))
            && !self.refused.iter().any(wants_the_same)
    }

    pub(super) fn add(&mut self, route: &Route) {
        self.names.add(&route.requested);
        self.directories.add(route);
    }

    /// Only for a route that is uncontested.
    pub(super) fn remove(&mut self, route: &Route) {
        for (key, _) in Names::of(&route.requested) {
            self.names.0.remove(&key);
        }
        for endpoint in route.cluster.value.endpoints() {
            self.directories.0.entry(endpoint).or_default().remove(&route.directory());
        }
    }
}

/// Who has each name and each kind of a group.
#[derive(Default)]
pub(super) struct Names(HashMap<Box<str>, Arc<Resource>>);

impl Names {
    /// Each after its key.
    fn of(resource: &Resource) -> impl Iterator<Item = (Box<str>, &str)> {
        let kinds = crds::kinds(resource).into_iter().map(|kind| ("/kind/", kind));
        let all = crds::names(resource).map(|name| ("/name/", name)).chain(kinds);
        // A frontend's own registry says what its kinds are, and may keep one kind in two resources.
        let all = all.filter(|(_, name)| resource.registration.is_none() || **name == resource.name.plural);
        all.map(|(role, name)| ([&resource.name.group, role, name].concat().into(), &**name))
    }

    fn owners<'r>(&self, resource: &'r Resource) -> impl Iterator<Item = (&'r str, &Arc<Resource>)> {
        Self::of(resource).filter_map(|(key, name)| Some((name, self.0.get(&key)?)))
    }

    pub fn add(&mut self, resource: &Arc<Resource>) {
        self.0.extend(Self::of(resource).map(|(key, _)| (key, resource.clone())));
    }

    /// The placeholders that have to make way, and the local CRD that it replaces, unless another resource is in the way.
    pub fn displaced_by(&self, resource: &Resource, replaces_local: bool) -> Result<Vec<GroupResource>, String> {
        self.owners(resource)
            .map(|(name, owner)| match owner.is_placeholder || replaces_local && owner.name == resource.name {
                true => Ok(owner.name.clone()),
                false => Err(format!("{name:?} is already a name of {} ({})", owner.name, owner.origin)),
            })
            .collect()
    }
}

/// The owner of each directory, by endpoint. No directory lies within another.
#[derive(Default)]
pub(super) struct Directories(HashMap<String, BTreeMap<String, Arc<Resource>>>);

impl Directories {
    pub fn add(&mut self, route: &Route) {
        for endpoint in route.cluster.value.endpoints() {
            self.0.entry(endpoint).or_default().insert(route.directory(), route.stored_as.value.clone());
        }
    }

    /// Those in the route's cluster that are around or within its `directory`.
    fn overlapping<'d>(
        &'d self,
        route: &Route,
        directory: &'d String,
    ) -> impl Iterator<Item = (&'d String, &'d Arc<Resource>)> {
        let at_endpoints = route.cluster.value.endpoints().into_iter().filter_map(|endpoint| self.0.get(&endpoint));
        at_endpoints.flat_map(move |owners| {
            let before = owners.range::<String, _>(..directory).next_back();
            let outer = before.filter(|(other, _)| directory.starts_with(*other));
            let inner =
                owners.range::<String, _>(directory..).take_while(move |(other, _)| other.starts_with(directory));
            outer.into_iter().chain(inner)
        })
    }

    /// Adds the route's directory, in place of those of `yielding`.
    pub fn claim(&mut self, route: &Route, yielding: &[Arc<Resource>]) -> Result<(), String> {
        let directory = route.directory();
        let stays = |owner: &Resource| yielding.iter().all(|other| other.name != owner.name);
        if let Some((other, owner)) = self.overlapping(route, &directory).find(|(_, owner)| stays(owner)) {
            let verb = if *other == directory { "collide" } else { "nest" };
            return Err(format!("its keys ({directory}) would {verb} with those of {} ({other})", owner.name));
        }
        if !yielding.is_empty() {
            self.0.values_mut().for_each(|owners| owners.retain(|_, owner| stays(owner)));
        }
        self.add(route);
        Ok(())
    }
}
