//! The handler of `apiextensions.k8s.io`: each CRD declares one resource, under names that no other has.

use std::collections::HashMap;
use std::sync::Arc;

use super::diagnostic::Report;
use super::document::{self, Document};
use super::files::{self, File};
use super::handler::{self, Handler};
use super::{FromCluster, Inputs, config_maps};
use crate::catalog::config_reader::{Fault, Findings};
use crate::catalog::{Catalog, Resource, builtin, crd, unknown_fields};
use crate::object::json::{Map, Value};
use crate::object::meta;

pub const HANDLER: Handler = Handler {
    group: "apiextensions.k8s.io",
    versions: &["v1"],
    kinds: &["CustomResourceDefinition"],
    print: handler::as_given,
    config_map: Some(config_maps::CATALOG),
};

#[derive(Default)]
pub struct DeclaredCrds {
    by_group: HashMap<String, Vec<Resource>>,
    /// The next document, if it has been compiled ahead of its turn.
    pub ahead: Option<Compiled>,
}

impl DeclaredCrds {
    /// A CRD replaces the built-in resource of its name.
    pub fn into_catalog(self) -> Catalog {
        builtin::resources().chain(self.by_group.into_values().flatten()).collect()
    }
}

type Compiled = (Option<Resource>, Findings);

/// The costly part of reading, which needs nothing but the document.
pub fn compile_ahead(document: &Document) -> Option<Compiled> {
    HANDLER.kinds.contains(&document.kind).then(|| compile(document))
}

fn compile(document: &Document) -> Compiled {
    let (resource, mut findings) = crd::read(document.value, &document.place("").to_string());
    // As under kubectl's default of Strict: a misspelt field is a rule that never runs, or a property that is pruned.
    let mut copy = Map::from_iter([("metadata".to_owned(), document.value["metadata"].clone())]);
    let unknown = |field| Fault { field, message: "unknown field".to_owned(), suggestion: None };
    findings.faults.extend(meta::coerce(&mut copy).unknown.into_iter().map(unknown));
    findings.faults.extend(document.value.as_object().into_iter().flat_map(unknown_fields::find));
    findings.faults.extend(document.value.as_object().into_iter().flat_map(unknown_fields::misspelt_annotations));
    (resource, findings)
}

pub(super) fn read(document: &Document, draft: &mut DeclaredCrds) -> Findings {
    let (resource, mut findings) = draft.ahead.take().unwrap_or_else(|| compile(document));
    if let Some(resource) = resource {
        let group = draft.by_group.entry(resource.name.group.clone()).or_default();
        match group.iter().find_map(|earlier| conflict(&resource, earlier)) {
            Some(fault) => findings.faults.push(fault),
            None => group.push(resource),
        }
    }
    findings
}

/// Hands on the CRDs of these resources, all of one group, as their files have them now. Blocks.
pub fn read_crds_again(
    inputs: &Inputs,
    from_cluster: Vec<FromCluster>,
    resources: &[Arc<Resource>],
    mut handle: impl FnMut(&Value),
) {
    let Some(group) = resources.first().map(|resource| &resource.name.group) else { return };
    let local = inputs.paths.iter().flat_map(|path| files::expand(path, &mut Report::default()));
    for file in local.chain(from_cluster.into_iter().map(File::ConfigMap)) {
        let start_of_origin = format!("{}:", file.name());
        if resources.iter().any(|resource| resource.origin.starts_with(&start_of_origin)) {
            document::for_each_near(group, &file, |document| {
                if HANDLER.kinds.contains(&document.kind) && document.value["spec"]["group"] == **group {
                    handle(document.value);
                }
            });
        }
    }
}

/// kube-apiserver does not serve a CRD that takes a name or a kind of another in its group.
fn conflict(new: &Resource, earlier: &Resource) -> Option<Fault> {
    let (field, message) = if new.name == earlier.name {
        ("metadata.name", format!("{} is already defined at {}", new.name, earlier.origin))
    } else {
        let taken = names(new).find(|name| names(earlier).any(|other| other == *name));
        let taken = taken.or_else(|| kinds(new).into_iter().find(|kind| kinds(earlier).contains(kind)))?;
        ("spec.names", format!("{taken:?} is already a name of {} ({})", earlier.name, earlier.origin))
    };
    Some(Fault { field: field.to_owned(), message, suggestion: None })
}

pub fn names(resource: &Resource) -> impl Iterator<Item = &String> {
    [&resource.name.plural, &resource.singular].into_iter().chain(&resource.short_names)
}

pub fn kinds(resource: &Resource) -> [&String; 2] {
    [&resource.kind, &resource.list_kind]
}
