//! One backend for each cluster, however many resources use it. Backends outlive snapshots.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::kube_apiserver::KubeApiservers;
use crate::backend::{
    Backend, Embedded, EmbeddedOptions, Etcd, EtcdLogin, EtcdOptions, EtcdTls, Gate, Gated, Meters, ReadOnly,
};
use crate::object::Limits;
use crate::routing::{Cluster, ClusterKind};
use crate::store::{Budget, ClusterQuota};

const GRACE: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// But for a cluster that a kube-apiserver uses.
    ReadWrite,
    SharedWithKubeApiserver,
    ReadOnly,
}

pub struct Clusters {
    pub access: Access,
    /// What the watch caches may hold. `None` if there are none.
    pub budget: Option<Arc<Budget>>,
    pub meters: Meters,
    pub limits: Limits,
    pub kube_apiservers: Arc<KubeApiservers>,
    /// By the name of the cluster.
    quotas: Mutex<HashMap<String, Arc<ClusterQuota>>>,
    open: Mutex<HashMap<ClusterKind, Arc<dyn Backend>>>,
}

impl Clusters {
    pub fn new(access: Access, cache_bytes: Option<usize>) -> Self {
        Self {
            access,
            budget: cache_bytes.map(Budget::new),
            meters: Meters::default(),
            limits: Limits::default(),
            kube_apiservers: Arc::default(),
            quotas: Mutex::default(),
            open: Mutex::default(),
        }
    }

    pub fn quota(&self, cluster: &Cluster) -> Arc<ClusterQuota> {
        let new = || ClusterQuota::new(&cluster.name, self.limits);
        self.quotas.lock().entry(cluster.name.clone()).or_insert_with(new).clone()
    }

    /// Opens the cluster if that has not been done, which reads files but never waits for the network.
    pub fn backend(&self, cluster: &Cluster) -> Result<Arc<dyn Backend>, String> {
        let mut open = self.open.lock();
        if let Some((_, backend)) = open.iter().find(|(kind, _)| is_same_backend(kind, &cluster.kind)) {
            return Ok(self.meters.observe(&cluster.name, backend.clone()));
        }
        let backend = self.connect(&cluster.kind).map_err(|why| format!("cluster {}: {why}", cluster.name))?;
        open.insert(cluster.kind.clone(), backend.clone());
        Ok(self.meters.observe(&cluster.name, backend))
    }

    fn connect(&self, kind: &ClusterKind) -> Result<Arc<dyn Backend>, String> {
        let is_read_only = self.access == Access::ReadOnly;
        let inner: Arc<dyn Backend> = match kind.clone() {
            ClusterKind::Etcd { servers, tls, login, compaction_interval } => {
                let tls = EtcdTls { ca_file: tls.ca_file, cert_file: tls.cert_file, key_file: tls.key_file };
                let login =
                    login.map(|it| EtcdLogin { username_file: it.username_file, password_file: it.password_file });
                let etcd = Arc::new(Etcd::new(EtcdOptions { endpoints: servers, tls, login })?);
                let is_shared = self.access == Access::SharedWithKubeApiserver;
                let gate: Arc<dyn Gate> = self.kube_apiservers.gate(kind.clone(), etcd.clone(), is_shared);
                if let Some(interval) = compaction_interval.filter(|it| !it.is_zero() && !is_read_only) {
                    etcd.compact_every(interval, gate.clone());
                }
                Arc::new(Gated { inner: etcd, gate })
            }
            ClusterKind::Embedded { path, .. } if is_read_only => Arc::new(Embedded::open_untouched(path)?),
            ClusterKind::Embedded { path, compaction_interval } => {
                Arc::new(Embedded::open(EmbeddedOptions { path, compaction_interval })?)
            }
        };
        Ok(if is_read_only { Arc::new(Gated { inner, gate: Arc::new(ReadOnly) }) } else { inner })
    }

    /// `None` if a reload has let go of it.
    pub fn opened(&self, cluster: &Cluster) -> Option<Arc<dyn Backend>> {
        self.open.lock().iter().find(|(kind, _)| is_same_backend(kind, &cluster.kind)).map(|(_, it)| it.clone())
    }

    /// Whether the cluster's file was opened with another compaction interval, which stays in force.
    pub fn is_open_otherwise(&self, cluster: &Cluster) -> bool {
        self.open.lock().keys().any(|kind| *kind != cluster.kind && is_same_backend(kind, &cluster.kind))
    }

    /// Lets go of the others. A file is released at once; calls to an etcd get some time to finish.
    pub async fn retain(&self, in_use: &[Arc<Cluster>]) {
        let is_unused =
            |kind: &ClusterKind, _: &mut _| in_use.iter().all(|cluster| !is_same_backend(&cluster.kind, kind));
        let unused: Vec<_> = self.open.lock().extract_if(is_unused).collect();
        for (kind, backend) in unused {
            match kind {
                ClusterKind::Embedded { .. } => backend.close().await,
                ClusterKind::Etcd { .. } => drop(tokio::spawn(async move {
                    tokio::time::sleep(GRACE).await;
                    backend.close().await;
                })),
            }
        }
    }

    pub async fn close(&self) {
        let open = std::mem::take(&mut *self.open.lock());
        futures::future::join_all(open.values().map(|backend| backend.close())).await;
    }
}

/// A file cannot be opened twice, whatever the options.
pub fn is_same_backend(a: &ClusterKind, b: &ClusterKind) -> bool {
    match (a, b) {
        (ClusterKind::Embedded { path: a, .. }, ClusterKind::Embedded { path: b, .. }) => a == b,
        _ => a == b,
    }
}
