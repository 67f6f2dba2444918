//! What lives while the server runs: the published snapshot, and the stores and connections that serve it.

mod clusters;
mod rewrite;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};

use crate::config::Snapshot;
use crate::object::{GroupResource, Reason, Status};
use crate::registry::Registry;
use crate::store::Store;
pub use clusters::Access;
use clusters::Clusters;
pub use rewrite::{Next, Pass, Progress};

pub struct Control {
    published: ArcSwap<Published>,
    clusters: Clusters,
    /// By the resource that is stored, so that cohabitants share one. Opened on first use.
    stores: Mutex<HashMap<GroupResource, Arc<Store>>>,
}

/// A snapshot, and the routes that have been worked out from it.
struct Published {
    snapshot: Arc<Snapshot>,
    registries: RwLock<HashMap<String, Arc<Registry>>>,
}

pub struct BackendReport {
    pub endpoint: String,
    pub clusters: Vec<String>,
    /// The server's version, or why it is not healthy.
    pub state: Result<String, String>,
}

impl Control {
    /// Opens every cluster in use, so that a locked file or a missing certificate stops the start. Blocks.
    pub fn open(snapshot: Snapshot, access: Access) -> Result<Self, String> {
        let clusters = Clusters::new(access);
        for cluster in snapshot.rules.clusters_in_use() {
            clusters.backend(&cluster)?;
        }
        let published = Published { snapshot: Arc::new(snapshot), registries: RwLock::default() };
        Ok(Self { published: ArcSwap::from_pointee(published), clusters, stores: Mutex::default() })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.published.load().snapshot.clone()
    }

    /// The backends refuse writes by themselves. This says so before a request is looked at.
    pub fn check_writable(&self) -> Result<(), Status> {
        match self.clusters.access {
            Access::ReadWrite => Ok(()),
            Access::ReadOnly => {
                Err(Status::new(Reason::MethodNotAllowed, "this server runs with --read-only, and writes nothing"))
            }
        }
    }

    /// All that a request needs, from one snapshot.
    pub async fn registry(&self, resource: &str) -> Result<Arc<Registry>, Status> {
        let published = self.published.load();
        if let Some(registry) = published.registries.read().get(resource) {
            return Ok(registry.clone());
        }
        if resource.is_empty() {
            return Err(Status::bad_request("give a resource, as <plural>.<group>"));
        }
        let route = published.snapshot.route(&GroupResource::parse(resource)).map_err(Status::unknown_resource)?;
        let backend = self.clusters.backend(&route.cluster.value).map_err(Status::unavailable)?;
        let opened = Arc::new(Store::open(&route, backend)?);
        let store = self.stores.lock().entry(route.stored_as.value.name.clone()).or_insert(opened).clone();
        let registry = Arc::new(Registry { resource: route.requested, configs: route.configs, store });
        published.registries.write().insert(resource.to_owned(), registry.clone());
        Ok(registry)
    }

    /// Each endpoint once, sorted.
    pub async fn backends(&self) -> Result<Vec<BackendReport>, Status> {
        let clusters = self.snapshot().rules.clusters_in_use();
        let probes = clusters.iter().map(|cluster| async move {
            Ok::<_, Status>((cluster, self.clusters.backend(cluster).map_err(Status::unavailable)?.health().await))
        });
        let mut reports = BTreeMap::new();
        for (cluster, endpoints) in futures::future::try_join_all(probes).await? {
            for health in endpoints {
                let report =
                    BackendReport { endpoint: health.endpoint.clone(), clusters: Vec::new(), state: health.state };
                let names = &mut reports.entry(health.endpoint).or_insert(report).clusters;
                names.push(cluster.name.clone());
                names.sort();
            }
        }
        Ok(reports.into_values().collect())
    }

    pub async fn close(&self) {
        self.clusters.close().await;
    }
}
