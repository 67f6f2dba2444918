//! One version of one resource: the shape in which a caller sees an object, or in which it is stored.

use std::sync::Arc;

use crate::catalog::{Resource, Version};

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
