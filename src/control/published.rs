//! A snapshot in service, and how its stores pass to the next one.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::clusters::Clusters;
use super::displacement::keeps_store;
use crate::config::Snapshot;
use crate::object::{GroupResource, Status};
use crate::registry::Registry;
use crate::routing::Route;
use crate::store::{Store, Tenure};

pub struct Published {
    pub snapshot: Arc<Snapshot>,
    /// Stored CRDs that are not in the catalog, and why.
    pub unusable: Vec<(GroupResource, String)>,
    /// The same for registered resources.
    pub unusable_registrations: Vec<(GroupResource, String)>,
    /// By the name in a request.
    pub registries: RwLock<HashMap<String, Arc<Registry>>>,
    /// By the resource that is stored, so that cohabitants share one. Opened on first use. `None` once superseded.
    stores: Mutex<Option<HashMap<GroupResource, Opened>>>,
}

#[derive(Clone)]
pub struct Opened {
    /// The route that the store was made from, which may be an earlier snapshot's.
    pub route: Arc<Route>,
    pub store: Arc<Store>,
}

impl Opened {
    fn new(route: Route, clusters: &Clusters, tenure: Tenure) -> Result<Self, Status> {
        let backend = clusters.backend(&route.cluster.value).map_err(Status::unavailable)?;
        // The catalog has what matters of each CRD, and their text is large.
        let budget = clusters.budget.clone().filter(|_| route.stored_as.value.name.to_string() != super::CRDS);
        let store = Store::open(&route, backend, tenure, budget, clusters.allowance(&route.cluster.value))?;
        Ok(Self { store: Arc::new(store), route: Arc::new(route) })
    }

    /// `None` if the next store has nothing to take over.
    fn successor(self, route: Option<Route>, clusters: &Clusters) -> Option<Self> {
        let tenure = self.store.tenure();
        let Some(route) = route.filter(|route| route.requested.scope == self.route.requested.scope) else {
            tenure.vacate();
            return None;
        };
        let tenure = if !keeps_store(&self.route, &route) {
            tenure.renewed();
            return None;
        } else if !route.reads_as(&self.route) {
            tenure.renewed()
        } else if !route.writes_as(&self.route) {
            tenure.clone()
        } else {
            return Some(self);
        };
        Self::new(route, clusters, tenure).ok()
    }
}

impl Published {
    pub fn new(snapshot: Snapshot, unusable: Vec<(GroupResource, String)>) -> Self {
        let stores = Mutex::new(Some(HashMap::new()));
        Self {
            snapshot: Arc::new(snapshot),
            unusable,
            unusable_registrations: Vec::new(),
            registries: RwLock::default(),
            stores,
        }
    }

    /// `None` if another snapshot has been published meanwhile.
    pub fn open(&self, route: &Route, clusters: &Clusters) -> Result<Option<Opened>, Status> {
        let mut stores = self.stores.lock();
        let Some(stores) = stores.as_mut() else { return Ok(None) };
        let name = &route.stored_as.value.name;
        if !stores.contains_key(name) {
            stores.insert(name.clone(), Opened::new(route.clone(), clusters, Tenure::default())?);
        }
        Ok(stores.get(name).cloned())
    }

    /// `publish` runs while no store can be opened here, so that none is left behind.
    pub fn hand_over(&self, next: Self, clusters: &Clusters, publish: impl FnOnce(Self)) {
        let mut stores = self.stores.lock();
        let inherited = stores.take().into_iter().flatten().filter_map(|(name, opened)| {
            let route = next.snapshot.catalog.get(&name).and_then(|_| next.snapshot.route(&name).ok());
            let route = route.filter(|route| route.stored_as.value.name == name);
            Some((name, opened.successor(route, clusters)?))
        });
        *next.stores.lock() = Some(inherited.collect());
        publish(next);
    }
}
