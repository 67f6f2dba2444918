//! One backend for each cluster, however many keyspaces use it. Backends outlive configurations.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::cluster::{Engine, OpenCluster};
use super::error::Error;
use super::kube_apiserver::KubeApiservers;
use super::table::PrefixTable;
use crate::backend::{
    Backend, Cluster, ClusterKind, Embedded, EmbeddedOptions, Etcd, EtcdOptions, Gate, Gated, Meters, Postgres,
    ReadOnly, SnapshotFile,
};
use crate::budget::Memory;

/// For the calls that are under way on a cluster that is no longer declared.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// But not through our own API beside a kube-apiserver.
    ReadWrite,
    SharedWithKubeApiserver,
    ReadOnly,
}

pub struct Pool {
    pub access: Access,
    pub meters: Meters,
    pub memory: Arc<Memory>,
    pub(super) kube_apiservers: Arc<KubeApiservers>,
    open: Mutex<Vec<OpenCluster>>,
}

impl Pool {
    pub fn new(access: Access, table: Arc<PrefixTable>, memory: Arc<Memory>) -> Self {
        Self {
            access,
            memory,
            meters: Meters::default(),
            kube_apiservers: KubeApiservers::new(table),
            open: Mutex::default(),
        }
    }

    /// The backends refuse writes by themselves. This says so before a request is looked at.
    pub fn check_writable(&self) -> Result<(), Error> {
        match self.access {
            Access::ReadWrite | Access::SharedWithKubeApiserver => Ok(()),
            Access::ReadOnly => Err(Error::NotAllowed("this server runs with --read-only, and writes nothing".into())),
        }
    }

    /// Comes before each write that a caller of our own API asks for. The key of a compaction is empty.
    pub async fn check_own_write(&self, cluster: &Cluster, key: &[u8]) -> Result<(), Error> {
        match self.access {
            Access::ReadWrite => Box::pin(self.kube_apiservers.check_none(cluster, key)).await,
            Access::SharedWithKubeApiserver | Access::ReadOnly => Ok(()),
        }
    }

    /// A kube-apiserver that comes through us loses nothing by it, and its server must not need a restart when it is full.
    pub async fn check_compaction(&self, cluster: &Cluster) -> Result<(), Error> {
        match self.access {
            Access::ReadWrite => Box::pin(self.kube_apiservers.check_no_direct(cluster, b"")).await,
            Access::SharedWithKubeApiserver | Access::ReadOnly => self.check_writable(),
        }
    }

    /// Opens the cluster if that has not been done, which reads files but never waits for the network.
    pub fn open(&self, cluster: &Arc<Cluster>) -> Result<OpenCluster, Error> {
        let mut all = self.open.lock();
        let open = match all.iter().find(|open| open.settings.has_backend_of(cluster)) {
            Some(open) => open.clone(),
            None => {
                let failed = |why| {
                    Error::Unavailable(if cluster.is_snapshot() {
                        why
                    } else {
                        format!("cluster {}: {why}", cluster.name)
                    })
                };
                all.push_mut(self.connect(cluster).map_err(failed)?).clone()
            }
        };
        Ok(OpenCluster { settings: cluster.clone(), backend: self.meters.observe(&cluster.name, open.backend), ..open })
    }

    fn connect(&self, cluster: &Arc<Cluster>) -> Result<OpenCluster, String> {
        let is_read_only = self.access == Access::ReadOnly;
        let (inner, engine): (Arc<dyn Backend>, _) = match cluster.kind.clone() {
            ClusterKind::Etcd { servers, tls, login, compaction_interval } => {
                let etcd = Arc::new(Etcd::new(EtcdOptions { endpoints: servers, tls, login })?);
                etcd.count_watches_in(&self.memory.watches);
                let is_shared = self.access == Access::SharedWithKubeApiserver;
                let gate: Arc<dyn Gate> = self.kube_apiservers.add_etcd(cluster, etcd.clone(), is_shared);
                if let Some(interval) = compaction_interval.filter(|it| !it.is_zero() && !is_read_only) {
                    etcd.compact_every(interval, gate.clone());
                }
                (Arc::new(Gated { inner: etcd.clone(), gate }), Engine::Etcd(etcd))
            }
            ClusterKind::Embedded { path, compaction_interval } => {
                let embedded = Arc::new(match is_read_only {
                    true => Embedded::open_untouched(path)?,
                    false => Embedded::open(EmbeddedOptions { path, compaction_interval })?,
                });
                embedded.count_watches_in(&self.memory.watches);
                self.kube_apiservers.add_own(cluster, embedded.clone());
                (embedded.clone(), Engine::Embedded(embedded))
            }
            ClusterKind::Postgres(settings) => {
                let postgres = Arc::new(Postgres::new(settings, !is_read_only)?);
                postgres.count_watches_in(&self.memory.watches);
                self.kube_apiservers.add_own(cluster, postgres.clone());
                (postgres.clone(), Engine::Postgres(postgres))
            }
            ClusterKind::Snapshot(path) => {
                let file = Arc::new(SnapshotFile::open(&path)?);
                self.kube_apiservers.add_own(cluster, file.clone());
                (file, Engine::Snapshot)
            }
        };
        let backend = if is_read_only { Arc::new(Gated { inner, gate: Arc::new(ReadOnly) }) } else { inner };
        Ok(OpenCluster { settings: cluster.clone(), backend, engine, verified: Arc::default() })
    }

    /// Has a gate see every write to the cluster. It is given the backend behind it.
    #[cfg(test)]
    pub fn intercept<G: Gate + 'static>(
        &self,
        cluster: &Arc<Cluster>,
        gate: impl FnOnce(Arc<dyn Backend>) -> Arc<G>,
    ) -> Arc<G> {
        self.open(cluster).unwrap();
        let open = &mut self.open.lock()[0];
        let gate = gate(open.backend.clone());
        open.backend = Arc::new(Gated { inner: open.backend.clone(), gate: gate.clone() });
        gate
    }

    /// With the settings that it was opened with. `None` if a reload has let go of it.
    pub fn opened(&self, cluster: &Cluster) -> Option<OpenCluster> {
        self.open.lock().iter().find(|open| open.settings.has_backend_of(cluster)).cloned()
    }

    /// Whether it may hold something. A file that has been removed does for as long as it is open.
    pub fn has(&self, cluster: &Cluster) -> bool {
        cluster.exists() || self.opened(cluster).is_some()
    }

    /// Lets go of the others. A file is released at once; calls over the network get some time to finish.
    pub async fn retain(&self, declared: &[Arc<Cluster>]) {
        let is_unused = |open: &mut OpenCluster| declared.iter().all(|it| !it.has_backend_of(&open.settings));
        let unused: Vec<_> = self.open.lock().extract_if(.., is_unused).collect();
        for open in unused {
            match open.engine {
                Engine::Embedded(_) | Engine::Snapshot => open.backend.close().await,
                Engine::Etcd(_) | Engine::Postgres(_) => drop(tokio::spawn(async move {
                    tokio::time::sleep(GRACE).await;
                    open.backend.close().await;
                })),
            }
        }
    }

    pub async fn close(&self) {
        let open = std::mem::take(&mut *self.open.lock());
        futures::future::join_all(open.iter().map(|open| open.backend.close())).await;
    }
}
