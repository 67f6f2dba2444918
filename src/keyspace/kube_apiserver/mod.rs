//! Keeps stowage from writing to an etcd that a kube-apiserver uses, unless the operator has agreed to share it.
//!
//! kube-apiserver knows neither our placements nor our keys, and we lack its validation and allocators.

mod detector;
mod leases;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::detector::{Detector, Patience};
use super::cluster::Record;
use super::error::Error as KeyspaceError;
use super::records::{FORMAT, Fence};
use super::table::PrefixTable;
use crate::backend::{Backend, Cluster, ClusterKind, Error, Gate, KeyRange, Read};

/// What is known of the kube-apiservers on the open etcd clusters.
pub struct KubeApiservers {
    table: Arc<ArcSwap<PrefixTable>>,
    detectors: Mutex<HashMap<ClusterKind, Weak<Detector>>>,
    /// Whether this process serves etcd's API.
    is_admitting: AtomicBool,
}

fn of(cluster: &Cluster) -> impl FnOnce(Error) -> KeyspaceError {
    |error| KeyspaceError::Backend { cluster: cluster.name.clone(), error }
}

impl KubeApiservers {
    pub fn new(table: Arc<PrefixTable>) -> Arc<Self> {
        Arc::new(Self { table: Arc::new(table.into()), detectors: Mutex::default(), is_admitting: false.into() })
    }

    pub fn configure(&self, table: Arc<PrefixTable>) {
        self.table.store(table);
    }

    pub fn admit(&self) {
        self.is_admitting.store(true, Relaxed);
    }

    /// The gate for an etcd that has just been opened. Its detector lives as long as the gate.
    pub fn gate(self: &Arc<Self>, kind: ClusterKind, etcd: Arc<dyn Backend>, is_shared: bool) -> Arc<EtcdGate> {
        let detector = Detector::new(etcd.clone(), self.table.clone());
        self.detectors.lock().insert(kind.clone(), Arc::downgrade(&detector));
        let (has_written, had_written) = Default::default();
        Arc::new(EtcdGate { all: self.clone(), kind, etcd, is_shared, has_written, had_written, _detector: detector })
    }

    /// Whether a kube-apiserver is alive on the cluster, or has lately been.
    pub async fn may_return(&self, cluster: &Cluster) -> Result<bool, KeyspaceError> {
        let Some(detector) = self.detector(&cluster.kind) else { return Ok(false) };
        detector.live_lease(Patience::Brief).await.map_err(of(cluster))?;
        Ok(detector.may_return())
    }

    /// Why a live kube-apiserver is taken to use this key of the cluster, if one is.
    pub async fn sign(&self, cluster: &Cluster, key: &[u8]) -> Result<Option<String>, KeyspaceError> {
        self.sign_in(&cluster.kind, key).await.map_err(of(cluster))
    }

    /// The answer that a write of this key would get on a server that shares no cluster.
    pub async fn check_unshared(&self, cluster: &Cluster, key: &[u8]) -> Result<(), KeyspaceError> {
        self.refuse_write(&cluster.kind, key).await.map_err(of(cluster))
    }

    /// Refuses `what` if a live kube-apiserver uses this key of the cluster. `harm` says what it would do.
    pub async fn check_absent(
        &self,
        cluster: &Cluster,
        key: &[u8],
        what: &str,
        harm: &str,
    ) -> Result<(), KeyspaceError> {
        let Some(sign) = self.sign(cluster, key).await? else { return Ok(()) };
        let message = format!(
            "{what} is refused, since a kube-apiserver uses cluster {} ({sign}): {harm}. Stop it, or consent with \
             --despite-kube-apiserver on a server that runs with --share-with-kube-apiserver",
            cluster.name
        );
        Err(KeyspaceError::NotAllowed(message))
    }

    async fn refuse_write(&self, kind: &ClusterKind, key: &[u8]) -> Result<(), Error> {
        let Some(sign) = self.sign_in(kind, key).await? else { return Ok(()) };
        Err(Error::Refused(format!(
            "a kube-apiserver uses it ({sign}), so nothing is written there. Stop that server and wait {} seconds, or \
             start stowage with --share-with-kube-apiserver",
            detector::SILENCE.as_secs()
        )))
    }

    async fn sign_in(&self, kind: &ClusterKind, key: &[u8]) -> Result<Option<String>, Error> {
        let Some(own) = self.detector(kind) else { return Ok(None) };
        if let Some(lease) = own.live_lease(Patience::Whole).await? {
            return Ok(Some(format!("it renews {lease}")));
        }
        // kube-apiserver leaves no lease in the clusters of its --etcd-servers-overrides.
        let default = self.table.load().default.clone();
        if default.kind == *kind || !is_built_in(&self.table.load(), key) {
            return Ok(None);
        }
        let Some(main) = self.detector(&default.kind) else { return Ok(None) };
        let name = &default.name;
        let unknown =
            |why| Error::Unavailable(format!("cluster {name} must tell whether a kube-apiserver runs: {why}"));
        let lease = main.live_lease(Patience::Brief).await.map_err(unknown)?;
        Ok(lease.map(|lease| format!("it renews {lease} in cluster {name}, and may keep a built-in resource here")))
    }

    fn detector(&self, kind: &ClusterKind) -> Option<Arc<Detector>> {
        self.detectors.lock().get(kind)?.upgrade()
    }
}

/// Whether this is a key of a built-in resource as kube-apiserver would spell it, or the fence of those.
fn is_built_in(table: &PrefixTable, key: &[u8]) -> bool {
    let key = key.strip_prefix(table.root.as_bytes()).and_then(|it| it.strip_prefix(b"fences")).unwrap_or(key);
    table.built_in.iter().any(|path| matches!(key.strip_prefix(path.as_bytes()), Some([] | [b'/', ..])))
}

pub struct EtcdGate {
    all: Arc<KubeApiservers>,
    kind: ClusterKind,
    etcd: Arc<dyn Backend>,
    is_shared: bool,
    /// Whether this process has written an object there, and whether an earlier one had.
    has_written: AtomicBool,
    had_written: OnceCell<bool>,
    _detector: Arc<Detector>,
}

impl EtcdGate {
    /// A fence alone does not tell, since a start adopts whatever it finds.
    async fn find_written_key(&self) -> Result<bool, Error> {
        let fences = KeyRange::under(self.all.table.load().fences().as_bytes());
        for entry in self.etcd.read(Read::of(fences)).await?.entries {
            let Ok(Fence::Open { assignment }) =
                (Record { revision: entry.modified, value: entry.value }).decode(FORMAT)
            else {
                continue;
            };
            let newer = Read {
                keys_only: true,
                limit: Some(1),
                modified_after: Some(entry.modified),
                ..Read::of(assignment.location.directory.range())
            };
            if assignment.epoch > 1 || !self.etcd.read(newer).await?.entries.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[async_trait]
impl Gate for EtcdGate {
    async fn check_write(&self, key: &[u8]) -> Result<(), Error> {
        if !self.is_shared {
            self.all.refuse_write(&self.kind, key).await?;
        }
        if !self.has_written.load(Relaxed) && !key.is_empty() && !key.starts_with(self.all.table.load().root.as_bytes())
        {
            self.has_written.store(true, Relaxed);
        }
        Ok(())
    }

    /// A compaction erases the history of every tenant.
    async fn check_periodic_compaction(&self) -> Result<(), Error> {
        self.check_write(b"").await?;
        if self.has_written.load(Relaxed) || *self.had_written.get_or_try_init(|| self.find_written_key()).await? {
            return Ok(());
        }
        Err(Error::Refused("this installation has written no objects there".to_owned()))
    }
}
