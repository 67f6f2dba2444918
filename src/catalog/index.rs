//! The set of resources, and the ways to find one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Resource;
use crate::object::GroupResource;

/// Only this much of a name is compared, so that a huge one costs no more than any other.
const COMPARED_CHARACTERS: usize = 100;

/// Cheap to clone. The first change of a clone copies one pointer for each resource.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Sorted by name.
    resources: Arc<Vec<Arc<Resource>>>,
}

impl Catalog {
    pub fn of_one(resource: &Arc<Resource>) -> Self {
        Self { resources: Arc::new(vec![resource.clone()]) }
    }

    fn position(&self, name: &GroupResource) -> Result<usize, usize> {
        self.resources.binary_search_by(|resource| resource.name.cmp(name))
    }

    pub fn get(&self, name: &GroupResource) -> Option<&Arc<Resource>> {
        self.resources.get(self.position(name).ok()?)
    }

    /// Changes only this copy.
    pub fn insert(&mut self, resource: Arc<Resource>) {
        match self.position(&resource.name) {
            Ok(at) => Arc::make_mut(&mut self.resources)[at] = resource,
            Err(at) => Arc::make_mut(&mut self.resources).insert(at, resource),
        }
    }

    pub fn remove(&mut self, name: &GroupResource) -> Option<Arc<Resource>> {
        self.position(name).ok().map(|at| Arc::make_mut(&mut self.resources).remove(at))
    }

    /// Sorted by group, then plural.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.resources.iter()
    }

    pub fn of_group(&self, group: &str) -> &[Arc<Resource>] {
        let rest = &self.resources[self.resources.partition_point(|resource| *resource.name.group < *group)..];
        &rest[..rest.partition_point(|resource| resource.name.group == group)]
    }

    /// Those with this group-resource, plural, singular, kind, short name or category, in any letter case.
    pub fn find(&self, name: &str) -> Vec<&Arc<Resource>> {
        let matches = |other: &str| other.eq_ignore_ascii_case(name);
        self.iter()
            .filter(|resource| {
                matches(&resource.name.to_string())
                    || own_names(resource).any(matches)
                    || resource.categories.iter().any(|category| matches(category))
            })
            .collect()
    }

    /// The resource that `name` most likely means. `None` only if there is no resource at all.
    pub fn nearest(&self, name: &str) -> Option<&Arc<Resource>> {
        let name = name.chars().take(COMPARED_CHARACTERS).collect::<String>().to_lowercase();
        let wanted = GroupResource::parse(&name);
        self.iter().min_by_key(|resource| {
            let by_name =
                own_names(resource).map(|own| strsim::osa_distance(&wanted.plural, &own.to_lowercase())).min();
            let by_group = match wanted.group.as_str() {
                "" => 0,
                group => strsim::osa_distance(group, &resource.name.group),
            };
            // The name says more than the group, which many resources share.
            3 * by_name.unwrap_or_default() + by_group
        })
    }
}

fn own_names(resource: &Resource) -> impl Iterator<Item = &str> {
    [&resource.name.plural, &resource.singular, &resource.kind].into_iter().chain(&resource.short_names).map(|n| &**n)
}

/// Of two resources with one name, the later stays.
impl FromIterator<Resource> for Catalog {
    fn from_iter<I: IntoIterator<Item = Resource>>(resources: I) -> Self {
        let by_name = resources.into_iter().map(|resource| (resource.name.clone(), Arc::new(resource)));
        Self { resources: Arc::new(BTreeMap::from_iter(by_name).into_values().collect()) }
    }
}
