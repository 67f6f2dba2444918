//! Takes in the rules of a ConfigMap, short of those that would move the ConfigMaps or the CRDs.

use super::DeclaredStorage;
use super::declared::DeclaredOverride;
use crate::catalog::builtin;
use crate::config::config_maps::{ONLY_LOCAL, configuration_holders};
use crate::config::diagnostic::{Report, SourceLocation};
use crate::object::GroupResource;
use crate::routing::Target;

fn holder_among(target: &Target) -> Option<GroupResource> {
    configuration_holders().into_iter().find(|holder| target.covers(holder))
}

fn warn(place: &SourceLocation, effect: &str, holder: &GroupResource, report: &mut Report) {
    report.warn(place.says(format!("{effect}, since the route of {holder} comes {ONLY_LOCAL}")));
}

impl DeclaredStorage {
    /// `theirs` has none of the members that are given locally.
    pub fn adopt(&mut self, theirs: Self, report: &mut Report) {
        // The narrowest first, so that a group's rule only fills in what they leave open.
        for (target, rule) in theirs.overrides.into_iter().rev() {
            match (holder_among(&target), &target) {
                (None, _) => drop(self.overrides.insert(target, rule)),
                (Some(holder), Target::Resource(_)) => warn(&rule.place, "is ignored", &holder, report),
                (Some(holder), Target::Group(_)) => {
                    warn(&rule.place, "applies only to the rest of the group", &holder, report);
                    let names = builtin::resources().map(|resource| resource.name);
                    for name in names.filter(|name| target.covers(name) && *name != holder) {
                        self.overrides.entry(Target::Resource(name)).or_insert_with(|| rule.blank()).inherit(&rule);
                    }
                }
            }
        }
        for list in theirs.cohabitation {
            match list.value.iter().find(|member| configuration_holders().contains(&member.value)) {
                Some(holder) => warn(&list.place, "is ignored", &holder.value, report),
                None => self.cohabitation.push(list),
            }
        }
        for rule in theirs.storage_disabled {
            match holder_among(&rule.value.target) {
                Some(holder) => warn(&rule.place, "is ignored", &holder, report),
                None => self.storage_disabled.push(rule),
            }
        }
    }
}

impl DeclaredOverride {
    fn blank(&self) -> Self {
        Self { place: self.place.clone(), cluster: None, storage_version: None, settings: Default::default() }
    }

    fn inherit(&mut self, wider: &Self) {
        fn fill<T: Clone>(own: &mut Option<T>, wider: &Option<T>) {
            *own = own.take().or_else(|| wider.clone());
        }
        fill(&mut self.cluster, &wider.cluster);
        fill(&mut self.storage_version, &wider.storage_version);
        fill(&mut self.settings.prefix, &wider.settings.prefix);
        fill(&mut self.settings.resource_prefix, &wider.settings.resource_prefix);
        fill(&mut self.settings.media_type, &wider.settings.media_type);
        fill(&mut self.settings.ttl, &wider.settings.ttl);
    }
}
