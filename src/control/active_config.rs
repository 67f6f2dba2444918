//! A snapshot in service, with the stores that have been opened on it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::prefix_table::Layout;
use crate::config::{Claims, Snapshot};
use crate::object::GroupResource;
use crate::registry::Registry;
use crate::routing::Route;
use crate::store::Store;

/// Each with the reason.
type Unusable = Vec<(GroupResource, String)>;

pub struct ActiveConfig {
    pub snapshot: Arc<Snapshot>,
    pub layout: Layout,
    /// Stored CRDs that are not in the catalog.
    pub unusable: Unusable,
    pub unusable_registrations: Unusable,
    /// `None` before any stored definition is added, and once they have passed to the next.
    pub claims: Mutex<Option<Claims>>,
    /// By the name in a request.
    pub registries: RwLock<HashMap<String, Arc<Registry>>>,
    /// By the resource that is stored, so that cohabitants share one. Opened on first use. `None` once superseded.
    pub stores: Mutex<Option<HashMap<GroupResource, Opened>>>,
}

#[derive(Clone)]
pub struct Opened {
    /// The route that the store was made from, which may be an earlier snapshot's.
    pub route: Arc<Route>,
    pub store: Arc<Store>,
}

impl ActiveConfig {
    pub fn new(
        snapshot: Snapshot,
        also_stored: Arc<[GroupResource]>,
        unusable: Unusable,
        unusable_registrations: Unusable,
        claims: Option<Claims>,
    ) -> Self {
        let (snapshot, stores, claims) = (Arc::new(snapshot), Mutex::new(Some(HashMap::new())), Mutex::new(claims));
        let layout = Layout { snapshot: snapshot.clone(), also_stored };
        Self { snapshot, layout, unusable, unusable_registrations, claims, registries: RwLock::default(), stores }
    }

    /// Whether a caller may have seen a version of this stored resource.
    pub fn is_in_use(&self, name: &GroupResource) -> bool {
        self.stores.lock().as_ref().is_some_and(|stores| stores.contains_key(name))
    }
}
