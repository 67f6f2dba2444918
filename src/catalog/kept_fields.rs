//! The fields that a CRD keeps in its objects, to hold another definition of the same resource against.

use std::sync::Arc;

use super::resource::SharedSchema;
use super::{Lifecycle, Resource};
use crate::object::json::Value;
use crate::schema::{Schema, first_loss};

#[derive(Clone)]
pub struct KeptFields(Vec<VersionFields>);

#[derive(Clone, Default)]
struct VersionFields {
    name: String,
    /// `None` keeps every field.
    schema: Option<Arc<Schema>>,
    /// Whether the CRD's storage version holds these fields, perhaps by a webhook's conversion.
    reach_storage: bool,
}

impl KeptFields {
    /// What must be assumed of a CRD that cannot be read.
    pub fn all() -> Self {
        Self(vec![VersionFields::default()])
    }

    pub fn of(resource: &Resource) -> Self {
        let versions = resource.versions.iter().map(|version| VersionFields {
            name: version.name.clone(),
            schema: match &version.schema {
                Some(SharedSchema::Compiled(schema, _)) if resource.lifecycle != Lifecycle::Passthrough => {
                    Some(schema.clone())
                }
                _ => None,
            },
            reach_storage: resource.webhook.is_some() || version.name == resource.storage_version,
        });
        Self(versions.collect())
    }

    /// Of a CRD with faults, which kube-apiserver may serve all the same.
    pub fn declared_in(crd: &Value) -> Self {
        let spec = &crd["spec"];
        let Some(versions) = spec["versions"].as_array().filter(|_| spec["preserveUnknownFields"] != true) else {
            return Self::all();
        };
        let versions = versions.iter().map(|version| VersionFields {
            name: version["name"].as_str().unwrap_or_default().to_owned(),
            schema: version["schema"].get("openAPIV3Schema").map(|source| Arc::new(Schema::compile(source).0)),
            reach_storage: spec["conversion"]["strategy"] == "Webhook" || version["storage"] == true,
        });
        Self(versions.collect())
    }

    /// One of them that `resource` would prune, for people. With a Conversion, its versions may differ in shape.
    pub fn pruned_by(&self, resource: &Resource, has_conversion: bool) -> Option<String> {
        let storage =
            resource.version(&resource.storage_version).filter(|_| resource.lifecycle != Lifecycle::Passthrough)?;
        let relabels = resource.webhook.is_none() && !has_conversion;
        self.0.iter().find_map(|kept| {
            // An object of a version that the resource lacks is read as one of its storage version.
            let read_as = resource.version(&kept.name).unwrap_or(storage);
            let written_as = Some(storage).filter(|it| relabels && kept.reach_storage && it.name != read_as.name);
            [read_as].into_iter().chain(written_as).find_map(|version| {
                Some(format!("{} in version {}", first_loss(version.schema(), kept.schema.as_deref())?, version.name))
            })
        })
    }
}
