//! The handler of `storage.stowage.dev`: a StorageConfiguration and the flags become routing rules.

mod adopt;
mod check;
mod clusters;
mod credentials;
mod print;
mod read;
pub(super) mod values;

use std::collections::BTreeMap;
use std::time::Duration;

use super::diagnostic::{Located, Place, Report};
use super::document::Document;
use super::flags::{Given, Settings};
use super::handlers::Handler;
use super::{Draft, Inputs, from_cluster};
use crate::catalog::config_reader::{self, Findings};
use crate::catalog::{Catalog, MediaType, builtin};
use crate::object::GroupResource;
use crate::routing::{Defaults, DisabledStorage, Encryption, Override, Rules, Setting, Target};
use clusters::{Clusters, DeclaredCluster};

pub const HANDLER: Handler = Handler {
    group: "storage.stowage.dev",
    versions: &["v1"],
    kinds: &["StorageConfiguration"],
    read: read_document,
    print: print::documents,
    config_map: Some(from_cluster::STORAGE),
};

const DEFAULT_PREFIX: &str = "/registry";
const DEFAULT_EVENT_TTL: Duration = Duration::from_secs(3600);
const BUILT_IN: &str = "built-in default";

/// What one document says, before flags, defaults and the catalog are brought in.
#[derive(Default)]
pub struct Declared {
    /// `None` if there is no document.
    place: Option<Place>,
    clusters: Vec<DeclaredCluster>,
    default_cluster: Option<Located<String>>,
    default_prefix: Option<Setting<String>>,
    default_media_type: Option<Setting<MediaType>>,
    overrides: BTreeMap<Target, DeclaredOverride>,
    cohabitation: Vec<Located<Vec<Located<GroupResource>>>>,
    storage_disabled: Vec<Located<DisabledStorage>>,
}

struct DeclaredOverride {
    /// Of its `resource`.
    place: Place,
    cluster: Option<Located<String>>,
    storage_version: Option<Located<String>>,
    /// The fields that refer to nothing else.
    settings: Override,
}

fn read_document(document: &Document, draft: &mut Draft) -> Findings {
    let earlier = draft.storage.as_ref().and_then(|declared| declared.place.as_ref());
    let (declared, findings) = config_reader::read(document.value, |root| {
        if let Some(earlier) = earlier {
            root.get("kind")
                .fault_with(format!("there is already a StorageConfiguration at {earlier}"), "merge the two");
        }
        read::configuration(document, root)
    });
    draft.storage.get_or_insert(declared);
    findings
}

fn source(rule: &str, place: &Place) -> String {
    format!("{rule} ({place})")
}

fn override_rule(target: &Target) -> String {
    format!("override for {target}")
}

impl Declared {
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

    fn take_flags(&mut self, flags: &Settings, clusters: &Clusters) {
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
    fn resolve(&self, target: &Target, clusters: &Clusters, report: &mut Report) -> Override {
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
