//! Brings in the flags, the defaults and the catalog, to make routing rules.

use std::time::Duration;

use super::check;
use super::clusters::Clusters;
use super::declared::{DeclaredOverride, DeclaredStorage};
use super::sources::{BUILT_IN, override_rule, source};
use crate::catalog::{Catalog, MediaType, builtin};
use crate::config::Inputs;
use crate::config::diagnostic::Report;
use crate::config::flags::{Given, Settings};
use crate::object::GroupResource;
use crate::routing::{Defaults, Encryption, Override, Rules, Setting, Target};

const DEFAULT_PREFIX: &str = "/registry";
const DEFAULT_EVENT_TTL: Duration = Duration::from_secs(3600);

impl DeclaredStorage {
    pub fn into_rules(
        mut self,
        inputs: &Inputs,
        flags: &Settings,
        catalog: &Catalog,
        report: &mut Report,
    ) -> Option<Rules> {
        let clusters = Clusters::resolve(&self.clusters, self.default_cluster.as_ref(), inputs, flags, report);
        self.take_flags(flags, &clusters);
        let overrides =
            self.overrides.iter().map(|(target, rule)| (target.clone(), rule.resolve(target, &clusters, report)));
        let overrides = overrides.collect();
        let cohabitation = self.cohabitation.iter().map(|list| {
            let names = list.value.iter().map(|member| member.value.clone()).collect();
            Setting::new(names, source("cohabitation", &list.place))
        });
        let disabled = self.storage_disabled.iter().map(|rule| rule.value.clone()).collect();
        let mut rules = Rules {
            clusters: clusters.all(),
            default: Defaults {
                cluster: clusters.default?,
                prefix: self.default_prefix.clone().unwrap_or_else(|| Setting::new(DEFAULT_PREFIX.into(), BUILT_IN)),
                media_type: self
                    .default_media_type
                    .clone()
                    .unwrap_or_else(|| Setting::new(MediaType::Protobuf, BUILT_IN)),
            },
            overrides,
            cohabitation: cohabitation.chain(self.default_cohabitation(catalog)).collect(),
            conversions: Vec::new(),
            storage_disabled: flags.runtime_config.apply(disabled, catalog, report),
            encryption: Encryption::default(),
        };
        expire_events(&mut rules, flags, catalog);
        check::against_catalog(&self, &rules, catalog, report);
        Some(rules)
    }

    pub(super) fn take_flags(&mut self, flags: &Settings, clusters: &Clusters) {
        self.default_prefix = flags.prefix.as_ref().map(Given::setting).or(self.default_prefix.take());
        self.default_media_type = flags.media_type.as_ref().map(Given::setting).or(self.default_media_type.take());
        self.storage_disabled.retain(|rule| !flags.runtime_config.enables(&rule.value));
        for (resource, cluster) in &clusters.by_flag {
            let rule = self.overrides.entry(Target::Resource(resource.clone())).or_insert_with(|| DeclaredOverride {
                place: cluster.by.place.clone(),
                cluster: None,
                storage_version: None,
                settings: Override::default(),
            });
            (rule.cluster, rule.settings.cluster) = (None, Some(cluster.setting()));
        }
    }

    /// kube-apiserver's lists, but for those with a member that a declared list names or a CRD replaces.
    fn default_cohabitation(&self, catalog: &Catalog) -> impl Iterator<Item = Setting<Vec<GroupResource>>> {
        let is_left_alone = |name: &GroupResource| {
            catalog.get(name).is_some_and(|resource| resource.is_built_in())
                && self.cohabitation.iter().flat_map(|list| &list.value).all(|member| member.value != *name)
        };
        let lists = builtin::cohabitation().into_iter().filter(move |list| list.iter().all(is_left_alone));
        lists.map(|list| Setting::new(list, "built-in cohabitation"))
    }
}

/// Gives Events the flag's TTL. Without the flag or a rule, the built-in ones get kube-apiserver's hour.
fn expire_events(rules: &mut Rules, flags: &Settings, catalog: &Catalog) {
    for group in ["", "events.k8s.io"] {
        let Ok(route) = rules.route(catalog, &GroupResource::new(group, "events")) else { continue };
        let stored = &route.stored_as.value;
        let has_rule = |target: &Target| rules.overrides.get(target).is_some_and(|rule| rule.ttl.is_some());
        let ttl = match &flags.event_ttl {
            Some(given) => given.setting(),
            None if !stored.is_built_in() || Target::all_covering(&stored.name).iter().any(has_rule) => continue,
            None => Setting::new(Some(DEFAULT_EVENT_TTL), BUILT_IN),
        };
        rules.overrides.entry(Target::Resource(stored.name.clone())).or_default().ttl = Some(ttl);
    }
}

impl DeclaredOverride {
    pub(super) fn resolve(&self, target: &Target, clusters: &Clusters, report: &mut Report) -> Override {
        let source = |place| source(&override_rule(target), place);
        let cluster = self.cluster.as_ref();
        Override {
            cluster: cluster
                .and_then(|name| Some(Setting::new(clusters.get(name, report)?, source(&name.place))))
                .or_else(|| self.settings.cluster.clone()),
            storage_version: self.storage_version.as_ref().map(|v| Setting::new(v.value.clone(), source(&v.place))),
            ..self.settings.clone()
        }
    }
}
