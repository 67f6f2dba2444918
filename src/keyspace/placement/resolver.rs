//! What a process knows of the placements, and one configuration's view of the clusters and of the placement table.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::inventory::{Inventories, Inventory};
use crate::backend::{Cluster, Revision};
use crate::keyspace::cluster::{Observed, OpenCluster};
use crate::keyspace::error::Error;
use crate::keyspace::location::OpenLocation;
use crate::keyspace::pool::Pool;
use crate::keyspace::records::{Assignment, Directory, FORMAT, Location, Placement};
use crate::keyspace::table::{KeyspaceSpec, PrefixTable};

/// Those that can be read. A resource whose record cannot be read says so when it is used.
pub type Placements = BTreeMap<String, Placement>;

pub struct Shared {
    pub pool: Pool,
    pub table: watch::Sender<Arc<PrefixTable>>,
    /// The last table that the background task has been through.
    pub reconciled: watch::Sender<Option<Arc<PrefixTable>>>,
    /// A copy of the placement table. `None` until that has been read.
    pub placements: watch::Sender<Option<Placements>>,
    /// With the reason.
    pub blocked: Mutex<BTreeMap<String, String>>,
    pub inventories: Inventories,
    /// The clusters whose placement tables this process has dealt with. Held during an import.
    pub imported: tokio::sync::Mutex<HashSet<Arc<Cluster>>>,
}

impl Shared {
    pub fn new(pool: Pool, table: Arc<PrefixTable>) -> Arc<Self> {
        let (reconciled, placements, blocked, inventories, imported) = Default::default();
        Arc::new(Self {
            pool,
            table: watch::Sender::new(table),
            reconciled,
            placements,
            blocked,
            inventories,
            imported,
        })
    }

    pub fn resolver(self: &Arc<Self>) -> Resolver {
        Resolver { shared: self.clone(), table: self.table.borrow().clone() }
    }
}

#[derive(Clone)]
pub struct Resolver {
    pub shared: Arc<Shared>,
    pub table: Arc<PrefixTable>,
}

impl Resolver {
    pub fn is_writable(&self) -> bool {
        self.shared.pool.check_writable().is_ok()
    }

    pub fn default_cluster(&self) -> Result<OpenCluster, Error> {
        self.shared.pool.open(&self.table.default)
    }

    /// Those that may hold something.
    pub fn clusters(&self) -> impl Iterator<Item = &Arc<Cluster>> {
        self.table.clusters.iter().filter(|cluster| self.shared.pool.has(cluster))
    }

    /// What each cluster has of ours, or why that is not known. Only the first call waits, and briefly.
    pub async fn inventories(&self) -> Vec<(Arc<Cluster>, Result<Arc<Inventory>, Error>)> {
        let Shared { inventories, pool, .. } = &*self.shared;
        let one = async |cluster: Arc<Cluster>| (cluster.clone(), inventories.of(pool, &self.table, &cluster).await);
        join_all(Vec::from_iter(self.clusters().cloned().map(one))).await
    }

    pub fn open(&self, cluster: &Arc<Cluster>, directory: &Directory) -> Result<OpenLocation, Error> {
        let path = directory.path();
        let (fence_key, origins_key) =
            (self.table.fence_key(&path), format!("{}origins/{}", self.table.root, path.trim_matches('/')));
        let location = self.table.location(cluster, directory);
        Ok(OpenLocation { cluster: self.shared.pool.open(cluster)?, location, fence_key, origins_key })
    }

    pub fn configured(&self, spec: &KeyspaceSpec) -> Result<OpenLocation, Error> {
        self.open(&spec.cluster, &spec.directory)
    }

    /// `None` if its cluster is not declared. Only the fence tells whether there is an old copy.
    pub fn open_old_copy(&self, copy: &Location) -> Result<Option<OpenLocation>, Error> {
        let cluster = self.table.cluster_of(copy).or_else(|| self.clusters().find(|it| it.name == copy.cluster));
        cluster.map(|cluster| self.open(cluster, &copy.directory)).transpose()
    }

    /// Where a direct kube-apiserver that has lately been alive would keep the keyspace, if it is configured to be elsewhere.
    pub async fn kube_apiservers_place(&self, spec: &KeyspaceSpec) -> Result<Option<Location>, Error> {
        let theirs = spec.kube_apiserver.as_ref().map(|it| self.table.location(&self.table.default, &it.directory));
        let Some(theirs) = theirs.filter(|it| !it.is(&self.table.configured(spec))) else { return Ok(None) };
        Ok(self.shared.pool.kube_apiservers.may_return(&self.table.default).await?.then_some(theirs))
    }

    /// Whether a declared cluster, at whatever address, serves this epoch.
    pub async fn has_fence_of(&self, assignment: &Assignment) -> Result<bool, Error> {
        for cluster in self.clusters() {
            let fence = self.open(cluster, &assignment.location.directory)?.fence().await?.content;
            if fence.is_some_and(|it| it.is_serving() && it.assignment().is_at_least(assignment)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn record(&self, name: &str) -> Result<Observed<Placement>, Error> {
        self.default_cluster()?.get(&(self.table.placements() + name)).await
    }

    /// One for each name.
    pub async fn records(&self, spec: &KeyspaceSpec) -> Result<Vec<Observed<Placement>>, Error> {
        try_join_all(Vec::from_iter(spec.names.iter().map(|name| self.record(name)))).await
    }

    pub async fn all_records(&self) -> Result<(Revision, Placements), Error> {
        let (revision, records) = self.default_cluster()?.list(&self.table.placements()).await?;
        Ok((revision, records.into_iter().filter_map(|(name, it)| Some((name, it.decode(FORMAT).ok()?))).collect()))
    }

    /// Edits those of the records that are of this keyspace.
    pub async fn amend(
        &self,
        spec: &KeyspaceSpec,
        id: &str,
        edit: &(dyn Fn(&mut Placement) + Sync),
    ) -> Result<(), Error> {
        for name in &spec.names {
            loop {
                let seen = self.record(name).await?;
                let Some(before) = seen.content.filter(|it| it.assignment.keyspace_id == id) else { break };
                let mut after = before.clone();
                edit(&mut after);
                if after == before || self.default_cluster()?.put(&seen.guard, &after).await?.is_some() {
                    break;
                }
            }
        }
        Ok(())
    }
}
