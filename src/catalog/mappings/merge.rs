//! The mappings of one group become one, in which what is written beats what is generated.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use super::{Config, KindConfigs, Mapping, MappingDocument, Mappings, resources};
use crate::catalog::{Catalog, Resource};
use crate::object::json::Value;

/// Takes mappings in the order of loading. `P` says where a config was declared.
pub struct Merger<P> {
    groups: BTreeMap<String, Group<P>>,
}

struct Group<P> {
    head: Value,
    head_is_written: bool,
    by_name: BTreeMap<String, (Arc<Config>, P)>,
}

impl<P> Default for Merger<P> {
    fn default() -> Self {
        Self { groups: BTreeMap::new() }
    }
}

impl<P: Display> Merger<P> {
    pub fn add(&mut self, declared: MappingDocument<P>, mut refuse: impl FnMut(&P, String)) {
        let MappingDocument { group, head, configs } = declared;
        let first = || Group { head: head.clone(), head_is_written: false, by_name: BTreeMap::new() };
        let group = self.groups.entry(group).or_insert_with(first);
        if !group.head_is_written && configs.iter().any(|(config, _)| !config.is_generated) {
            (group.head, group.head_is_written) = (head, true);
        }
        for (config, place) in configs {
            match group.by_name.get(&config.name) {
                Some(_) if config.is_generated => {}
                Some((earlier, earlier_place)) if !earlier.is_generated => {
                    refuse(&place, format!("{} already has a written config at {earlier_place}", config.name));
                }
                _ => drop(group.by_name.insert(config.name.clone(), (Arc::new(config), place))),
            }
        }
    }

    /// The mappings, and a resource for each of their kinds that `catalog` lacks.
    pub fn finish(self, catalog: &Catalog, mut refuse: impl FnMut(&P, String)) -> (Mappings, Vec<Resource>) {
        let (mut by_group, mut added) = (BTreeMap::new(), Vec::new());
        for (group, Group { head, by_name, .. }) in self.groups {
            let mut kinds = BTreeMap::<&str, (Vec<Arc<Config>>, &P)>::new();
            for (config, place) in by_name.values() {
                kinds.entry(&config.kind).or_insert((Vec::new(), place)).0.push(config.clone());
            }
            let mut by_kind = BTreeMap::new();
            for (kind, (configs, place)) in kinds {
                if !catalog.of_group(&group).iter().any(|resource| resource.kind == kind) {
                    let version = head["spec"]["version"].as_str();
                    let resource = resources::schemaless(&group, kind, &configs, version, place.to_string());
                    match resource.and_then(|resource| unless_taken(resource, catalog, &added)) {
                        Ok(resource) => added.push(resource),
                        Err(why) => refuse(place, why),
                    }
                }
                by_kind.insert(kind.to_owned(), Arc::new(KindConfigs::new(kind, configs)));
            }
            let configs = by_name.into_values().map(|(config, _)| config).collect();
            by_group.insert(group.clone(), Mapping { group, head, configs, by_kind });
        }
        (Mappings { by_group: Arc::new(by_group) }, added)
    }
}

fn unless_taken(new: Resource, catalog: &Catalog, added: &[Resource]) -> Result<Resource, String> {
    match catalog.get(&new.name).map(Arc::as_ref).or_else(|| added.iter().find(|other| other.name == new.name)) {
        Some(other) => {
            Err(format!("{} would be {}, which is already {} ({})", new.kind, new.name, other.kind, other.origin))
        }
        None => Ok(new),
    }
}
