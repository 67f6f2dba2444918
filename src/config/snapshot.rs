//! The result of loading.

use std::sync::Arc;

use super::diagnostic::Diagnostic;
use super::server;
use crate::catalog::Catalog;
use crate::catalog::mappings::Mappings;
use crate::object::GroupResource;
use crate::routing::{Route, Rules, UnknownResource};

/// All that a request needs of the configuration. Immutable.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub catalog: Catalog,
    pub rules: Rules,
    pub mappings: Mappings,
    pub server: Arc<server::ServerConfiguration>,
    /// `None` allows everything.
    pub policy: Option<Arc<server::Policy>>,
    /// Those that a server gives only once it has the stored definitions, and if they still hold.
    pub deferred_warnings: Arc<[Diagnostic]>,
}

impl Snapshot {
    pub fn route(&self, name: &GroupResource) -> Result<Route, UnknownResource> {
        let route = self.rules.route(&self.catalog, name)?;
        Ok(Route { configs: self.mappings.of_kind(&name.group, &route.requested.kind).cloned(), ..route })
    }
}
