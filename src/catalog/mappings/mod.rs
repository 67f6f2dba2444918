//! Config Connector's service mappings: each group's resource configs, and the ways to find one.

mod choice;
mod config;
mod format;
mod merge;
mod read;
mod resources;

pub use choice::KindConfigs;
pub use config::Config;
pub use merge::Merger;
pub use read::{MappingDocument, read};

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::object::json::Value;

pub const GROUP: &str = "core.cnrm.cloud.google.com";
pub const VERSION: &str = "v1alpha1";
pub const KIND: &str = "ServiceMapping";

/// Immutable, and cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Mappings {
    by_group: Arc<BTreeMap<String, Mapping>>,
}

/// All that was declared for one group, merged.
#[derive(Debug)]
pub struct Mapping {
    pub group: String,
    /// The document, without `spec.resources`.
    head: Value,
    /// Sorted by name.
    configs: Vec<Arc<Config>>,
    by_kind: BTreeMap<String, Arc<KindConfigs>>,
}

impl Mappings {
    /// Sorted by group.
    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.by_group.values()
    }

    pub fn of_group(&self, group: &str) -> Option<&Mapping> {
        self.by_group.get(group)
    }

    pub fn of_kind(&self, group: &str, kind: &str) -> Option<&Arc<KindConfigs>> {
        self.of_group(group)?.by_kind.get(kind)
    }
}

impl Mapping {
    pub fn host_name(&self) -> Option<&str> {
        self.head["spec"]["serviceHostName"].as_str()
    }

    pub fn is_generated_only(&self) -> bool {
        !self.configs.is_empty() && self.configs.iter().all(|config| config.is_generated)
    }

    pub fn configs(&self) -> &[Arc<Config>] {
        &self.configs
    }

    /// A ServiceMapping that loads again to the same result.
    pub fn document(&self) -> Value {
        let mut document = self.head.clone();
        document["spec"]["resources"] = self.configs.iter().map(|config| config.document.clone()).collect();
        document
    }
}
