//! The ConfigMaps that hold configuration.

use crate::object::GroupResource;

pub const STORAGE: &str = "stowage-storage";
pub const CATALOG: &str = "stowage-catalog";

/// The ConfigMaps in `kube-system` whose `config.yaml` is read.
pub const CONFIG_MAPS: &[&str] = &[STORAGE, CATALOG];
pub const ONLY_LOCAL: &str = "from local files and flags only";

/// The `config.yaml` of one ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FromCluster {
    pub config_map: String,
    pub text: String,
}

/// The resources that hold configuration, and so cannot be routed by it.
pub fn configuration_holders() -> [GroupResource; 2] {
    [GroupResource::new("", "configmaps"), GroupResource::new("apiextensions.k8s.io", "customresourcedefinitions")]
}
