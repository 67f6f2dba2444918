//! The resources that kube-apiserver stores, from the generated table.

use std::sync::Arc;

use serde_json::json;

use super::messages;
use crate::catalog::resource::{LazySchema, SharedSchema};
use crate::catalog::{BuiltIn, Catalog, Lifecycle, Resource, ScalePaths, Scope, SelectorForm, Version};
use crate::object::selector::Derived;
use crate::object::{GroupResource, name};
use crate::schema::Schema;

const ORIGIN: &str = "built in, as of Kubernetes 1.34 to 1.38";

static TABLE: &[Row] = include!("resources_table.rs");

struct Row {
    group: &'static str,
    plural: &'static str,
    kind: &'static str,
    short_names: &'static [&'static str],
    categories: &'static [&'static str],
    scope: Scope,
    key_prefix: &'static str,
    /// The served ones, by priority.
    versions: &'static [&'static str],
    storage_version: &'static str,
    has_status: bool,
    scale: Option<SelectorForm>,
    selectable_fields: &'static [&'static str],
    traits: BuiltIn,
}

pub fn resources() -> impl Iterator<Item = Resource> {
    TABLE.iter().map(Row::resource)
}

/// Leaves the versions that are not `is_served` in the catalog, since objects may be stored in them.
pub fn serve_only(catalog: &mut Catalog, is_served: impl Fn(&GroupResource, &str) -> bool) {
    for row in TABLE {
        let name = GroupResource::new(row.group, row.plural);
        if row.versions.iter().any(|it| !is_served(&name, it)) && catalog.get(&name).is_some_and(|it| it.is_built_in())
        {
            let mut resource = row.resource();
            resource.versions.iter_mut().for_each(|version| version.served &= is_served(&name, &version.name));
            catalog.insert(resource.into());
        }
    }
}

/// The resources that kube-apiserver keeps in one place. Each list is in order of priority.
pub fn cohabitation() -> [Vec<GroupResource>; 1] {
    [vec![GroupResource::new("", "events"), GroupResource::new("events.k8s.io", "events")]]
}

/// Whether Kubernetes has or had this group, which need not be a domain.
pub fn is_own_group(group: &str) -> bool {
    group == "extensions" || TABLE.iter().any(|row| row.group == group)
}

/// The same, or whether a later release of Kubernetes could have it.
pub fn may_be_own_group(group: &str) -> bool {
    is_own_group(group) || group.ends_with(".k8s.io")
}

impl Row {
    fn resource(&'static self) -> Resource {
        let texts = |texts: &[&str]| texts.iter().map(|&text| text.to_owned()).collect();
        let mut versions: Vec<_> = self.versions.iter().map(|name| self.version(name)).collect();
        if !self.versions.contains(&self.storage_version) {
            versions.push(Version { served: false, ..self.version(self.storage_version) });
        }
        Resource {
            name: GroupResource::new(self.group, self.plural),
            kind: self.kind.to_owned(),
            list_kind: format!("{}List", self.kind),
            singular: self.kind.to_lowercase(),
            short_names: texts(self.short_names),
            categories: texts(self.categories),
            scope: self.scope,
            lifecycle: match (self.group, self.plural) {
                ("", "namespaces") => Lifecycle::Terminating { finalizer: None },
                _ => Lifecycle::Standard,
            },
            own_subresources: Vec::new(),
            webhook: None,
            versions,
            storage_version: self.storage_version.to_owned(),
            key_prefix: self.key_prefix.to_owned(),
            origin: ORIGIN.to_owned(),
            fingerprint: 0,
            is_placeholder: false,
            built_in: Some(self.traits),
            registration: None,
        }
    }

    fn schema(&self, version: &str) -> Option<Arc<Schema>> {
        match self.traits.has_protobuf {
            true => messages::schema_of(&name::api_version(self.group, version), self.kind),
            false => Some(Arc::new(open_schema())),
        }
    }

    fn version(&'static self, name: &'static str) -> Version {
        let path = |dotted: &str| dotted.split('.').map(str::to_owned).collect();
        Version {
            name: name.to_owned(),
            api_version: name::api_version(self.group, name),
            served: true,
            has_status: self.has_status,
            scale: self.scale.map(|selector_form| ScalePaths {
                spec_replicas: path("spec.replicas"),
                default_replicas: Some(1),
                status_replicas: path("status.replicas"),
                label_selector: Some(path("spec.selector")),
                selector_form,
            }),
            deprecation: None,
            selectable_fields: self.selectable_fields.iter().copied().map(path).collect(),
            columns: Vec::new(),
            schema: Some(SharedSchema::Lazy(Arc::new(LazySchema::new(self.kind, || self.schema(name))))),
        }
    }
}

/// Keeps every field, and knows only that each condition has an owner of its own.
fn open_schema() -> Schema {
    let open = |members| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": members});
    let mut condition = open(json!({"type": {"type": "string"}}));
    condition["required"] = json!(["type"]);
    let conditions = json!({
        "type": "array",
        "nullable": true,
        "items": condition,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    });
    Schema::compile(&open(json!({"spec": open(json!({})), "status": open(json!({"conditions": conditions}))}))).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_version_has_a_schema_that_holds_its_selectable_fields() {
        for resource in resources() {
            assert!(resource.version(&resource.storage_version).is_some(), "{}", resource.name);
            for version in &resource.versions {
                let schema = version.schema().unwrap_or_else(|| panic!("{} {}", version.api_version, resource.kind));
                for path in &version.selectable_fields {
                    assert!(path.iter().try_fold(schema, |node, name| node.member(name)).is_some(), "{path:?}");
                }
            }
        }
    }
}
