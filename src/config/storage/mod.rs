//! The handler of `storage.stowage.dev`: a StorageConfiguration and the flags become routing rules.

mod adopt;
mod check;
mod clusters;
mod print;
mod read;
mod values;

use std::collections::BTreeMap;

use super::diagnostic::{Located, Place, Report};
use super::document::Document;
use super::handlers::Handler;
use super::{Draft, Inputs, from_cluster};
use crate::catalog::fields::{self, Findings};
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
    let (declared, findings) = fields::read(document.value, |root| {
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
    pub fn into_rules(self, inputs: &Inputs, catalog: &Catalog, report: &mut Report) -> Option<Rules> {
        let clusters = Clusters::resolve(&self.clusters, self.default_cluster.as_ref(), inputs, report);
        let overrides =
            self.overrides.iter().map(|(target, rule)| (target.clone(), rule.resolve(target, &clusters, report)));
        let overrides = overrides.collect();
        let cohabitation = self.cohabitation.iter().map(|list| {
            let names = list.value.iter().map(|member| member.value.clone()).collect();
            Setting::new(names, source("cohabitation", &list.place))
        });
        let rules = Rules {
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
            storage_disabled: self.storage_disabled.iter().map(|rule| rule.value.clone()).collect(),
            encryption: Encryption::default(),
        };
        check::against_catalog(&self, &rules, catalog, report);
        Some(rules)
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

impl DeclaredOverride {
    fn resolve(&self, target: &Target, clusters: &Clusters, report: &mut Report) -> Override {
        let source = |place| source(&override_rule(target), place);
        let cluster = self.cluster.as_ref();
        Override {
            cluster: cluster.and_then(|name| Some(Setting::new(clusters.get(name, report)?, source(&name.place)))),
            storage_version: self.storage_version.as_ref().map(|v| Setting::new(v.value.clone(), source(&v.place))),
            ..self.settings.clone()
        }
    }
}
