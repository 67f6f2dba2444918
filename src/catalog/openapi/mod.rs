//! OpenAPI v3 documents, one for each group and version, laid out as kube-apiserver's are for CRDs.
//!
//! The catalog keeps no schema's text, only its hash. Whoever wants a document reads the CRDs again, into `Texts`.

mod components;
mod declared;
mod paths;

pub use paths::path;

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;
use std::sync::Arc;

use serde_json::json;

use super::{Resource, Version, digest};
use crate::object::json::{Map, Value};
use components::Components;

/// Part of every hash. Raise it when the same catalog comes to give another document.
const FORMAT: u32 = 2;

/// Schemas as they were declared, by their hash.
#[derive(Default)]
pub struct Texts(HashMap<u64, Value>);

impl Texts {
    pub fn add(&mut self, crd: &Value) {
        for version in crd["spec"]["versions"].as_array().into_iter().flatten() {
            let schema = &version["schema"]["openAPIV3Schema"];
            self.0.entry(digest::of_text(schema)).or_insert_with(|| schema.clone());
        }
    }

    fn of(&self, version: &Version) -> Option<&Value> {
        self.0.get(&version.text_hash()?)
    }

    fn lack(&self, version: &Version) -> bool {
        version.text_hash().is_some() && self.of(version).is_none()
    }
}

/// What one document describes.
pub struct GroupVersion<'a> {
    members: Vec<(&'a Arc<Resource>, &'a Version)>,
    is_writable: bool,
}

/// By group and version. Each has at least one resource.
pub fn group_versions<'a>(
    resources: impl IntoIterator<Item = &'a Arc<Resource>>,
    is_writable: bool,
) -> BTreeMap<(&'a str, &'a str), GroupVersion<'a>> {
    let mut all = BTreeMap::new();
    for resource in resources {
        for version in resource.served_versions() {
            let entry = all.entry((&*resource.name.group, &*version.name));
            entry.or_insert(GroupVersion { members: Vec::new(), is_writable }).members.push((resource, version));
        }
    }
    all
}

impl GroupVersion<'_> {
    /// The resources whose CRD has to be read before the document is whole.
    pub fn lacking(&self, texts: &Texts) -> Vec<Arc<Resource>> {
        self.members
            .iter()
            .filter(|(_, version)| texts.lack(version))
            .map(|(resource, _)| Arc::clone(resource))
            .collect()
    }

    /// Of the whole document, without building it. The same on every replica of one release.
    pub fn hash(&self) -> String {
        let mut hasher = DefaultHasher::new();
        (FORMAT, env!("CARGO_PKG_VERSION"), self.is_writable).hash(&mut hasher);
        for (resource, version) in &self.members {
            (&version.api_version, &resource.name.plural, &resource.kind).hash(&mut hasher);
            (resource.fingerprint, version.text_hash()).hash(&mut hasher);
            (discriminant(&resource.scope), discriminant(&resource.lifecycle)).hash(&mut hasher);
        }
        format!("{:016X}", hasher.finish())
    }

    /// A kind whose text is lacking is shown as one that may have any field.
    pub fn document(&self, texts: &Texts) -> Value {
        let (mut components, mut all_paths) = (Components::default(), Map::new());
        for (resource, version) in &self.members {
            let kind = components.kind(resource, version, texts.of(version));
            let list = components.list(resource, version, &kind);
            all_paths.extend(paths::of(resource, version, self.is_writable, (&kind, &list), &mut components));
        }
        let mut document =
            json!({"openapi": "3.0.0", "info": {"title": "stowage", "version": env!("CARGO_PKG_VERSION")}});
        document["paths"] = all_paths.into();
        document["components"]["schemas"] = components.into_schemas().into();
        document
    }
}
