//! The answer of routing: where a resource is kept, and why.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Cluster;
use crate::catalog::conversions::Conversion;
use crate::catalog::mappings::KindConfigs;
use crate::catalog::{MediaType, Providers, Resource};
use crate::object::GroupResource;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting<T> {
    pub value: T,
    /// The rule that decided it, and its file and line or its flag.
    pub source: String,
}

impl<T> Setting<T> {
    pub fn new(value: T, source: impl Into<String>) -> Self {
        Self { value, source: source.into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub requested: Arc<Resource>,
    /// What a service mapping has for the requested kind. `Snapshot::route` fills it in.
    pub configs: Option<Arc<KindConfigs>>,
    /// The cohabitant whose storage is used; often the requested resource.
    pub stored_as: Setting<Arc<Resource>>,
    /// Every resource of its cohabitation list that exists. Empty if it is in none.
    pub cohabitants: Vec<Arc<Resource>>,
    /// Those with an end in the stored resource or in a cohabitant.
    pub conversions: Vec<Arc<Conversion>>,
    pub cluster: Setting<Arc<Cluster>>,
    /// With a leading slash and no trailing one. Empty for the root.
    pub prefix: Setting<String>,
    /// Without slashes at its ends.
    pub resource_prefix: Setting<String>,
    pub media_type: Setting<MediaType>,
    /// Always the name of a version of `stored_as`.
    pub storage_version: Setting<String>,
    pub ttl: Setting<Option<Duration>>,
    pub encryption: Setting<Arc<Providers>>,
    /// Where our own records are, in its cluster as in every other.
    pub reserved_directory: String,
}

/// The source of what a resource says of itself.
pub(super) fn definition(resource: &Resource) -> String {
    match resource.registration {
        Some(_) => format!("registration of {}", resource.name),
        None => format!("definition of {} ({})", resource.name, resource.origin),
    }
}

impl Route {
    /// What all of the resource's keys start with. It ends in `/`.
    pub fn directory(&self) -> String {
        format!("{}/{}/", self.prefix.value, self.resource_prefix.value)
    }

    /// Whether an override names the storage version.
    pub fn is_version_chosen(&self) -> bool {
        self.storage_version.source != definition(&self.stored_as.value)
    }

    /// For people.
    pub fn place(&self) -> String {
        format!("{} at {}", self.directory(), self.cluster.value.endpoints().join(","))
    }

    pub fn shares_endpoint_with(&self, other: &Self) -> bool {
        self.cluster.value.has_any_of(&other.cluster.value.endpoints())
    }

    /// Whether both make the same objects of the same stored values.
    pub fn reads_as(&self, other: &Self) -> bool {
        let definitions = |route: &Self| -> Vec<_> {
            let resources = [&route.stored_as.value].into_iter().chain(&route.cohabitants);
            resources.map(|resource| (resource.name.clone(), resource.fingerprint)).collect()
        };
        definitions(self) == definitions(other)
            && self.conversions == other.conversions
            && self.encryption.value == other.encryption.value
    }

    pub fn writes_as(&self, other: &Self) -> bool {
        self.media_type.value == other.media_type.value
            && self.storage_version.value == other.storage_version.value
            && self.is_version_chosen() == other.is_version_chosen()
            && self.ttl.value == other.ttl.value
            && self.cluster.value.name == other.cluster.value.name
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct UnknownResource {
    pub name: GroupResource,
    pub nearest: Option<GroupResource>,
}

impl fmt::Display for UnknownResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unknown resource {:?}; ", self.name.to_string())?;
        match &self.nearest {
            Some(nearest) => write!(f, "the nearest is \"{nearest}\""),
            None => f.write_str("no resource is declared: give a CustomResourceDefinition with -c"),
        }
    }
}
