//! One version of one resource: the shape in which a caller sees an object, or in which it is stored.

use std::sync::Arc;

use crate::catalog::{Resource, Version};
use crate::schema::Schema;

#[derive(Clone, Debug)]
pub struct Form {
    resource: Arc<Resource>,
    index: usize,
}

impl Form {
    pub fn new(resource: &Arc<Resource>, version: &str) -> Option<Self> {
        let index = resource.versions.iter().position(|known| known.name == version)?;
        Some(Self { resource: resource.clone(), index })
    }

    pub fn among<'a>(resources: impl IntoIterator<Item = &'a Arc<Resource>>, api_version: &str) -> Option<Self> {
        resources.into_iter().find_map(|resource| {
            let index = resource.versions.iter().position(|known| known.api_version == api_version)?;
            Some(Self { resource: resource.clone(), index })
        })
    }

    pub fn all_of(resource: &Arc<Resource>) -> impl Iterator<Item = Self> {
        (0..resource.versions.len()).map(|index| Self { resource: resource.clone(), index })
    }

    /// Whether both are the same version of the same resource.
    pub fn is(&self, other: &Self) -> bool {
        self.api_version() == other.api_version() && self.resource.name == other.resource.name
    }

    pub fn schema(&self) -> Option<&Schema> {
        self.version().schema()
    }

    /// Whether `other` would prune nothing from an object of this form.
    pub fn fits(&self, other: &Self) -> bool {
        !other.resource.is_built_in() && self.version().has_schema_of(other.version())
    }

    pub fn resource(&self) -> &Arc<Resource> {
        &self.resource
    }

    pub fn version(&self) -> &Version {
        &self.resource.versions[self.index]
    }

    pub fn api_version(&self) -> &str {
        &self.version().api_version
    }
}
