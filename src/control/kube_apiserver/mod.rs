//! Keeps stowage from writing to an etcd that a kube-apiserver uses, unless the operator has agreed to share it.
//!
//! kube-apiserver knows neither our placements nor our keys, and we lack its validation and allocators.

mod detector;
mod leases;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use parking_lot::Mutex;

use self::detector::{Detector, Patience};
use self::leases::Layout;
use crate::backend::{Backend, Error, Gate, KeyRange, Read};
use crate::config::Snapshot;
use crate::object::{Reason, Status};
use crate::routing::{Cluster, ClusterKind};
use crate::store::{KubeApiserver, backend_status};

/// What is known of the kube-apiservers on the open etcd clusters.
#[derive(Default)]
pub struct KubeApiservers {
    layout: Arc<Layout>,
    detectors: Mutex<HashMap<ClusterKind, Weak<Detector>>>,
}

impl KubeApiservers {
    pub fn configure(&self, snapshot: Arc<Snapshot>) {
        self.layout.set(snapshot);
    }

    /// The gate for an etcd that has just been opened. Its detector lives as long as the gate.
    pub fn gate(self: &Arc<Self>, kind: ClusterKind, etcd: Arc<dyn Backend>, is_shared: bool) -> Arc<EtcdGate> {
        let detector = Detector::new(etcd.clone(), self.layout.clone());
        self.detectors.lock().insert(kind.clone(), Arc::downgrade(&detector));
        Arc::new(EtcdGate { all: self.clone(), kind, etcd, is_shared, _detector: detector })
    }

    pub fn using(self: &Arc<Self>, cluster: Arc<Cluster>, directory: String) -> Arc<dyn KubeApiserver> {
        Arc::new(Using { all: self.clone(), cluster, directory })
    }

    /// Why a live kube-apiserver is taken to use this key of the cluster, if one is.
    pub async fn sign(&self, cluster: &Cluster, key: &[u8]) -> Result<Option<String>, Status> {
        self.sign_in(&cluster.kind, key).await.map_err(|error| backend_status(&cluster.name, error))
    }

    /// The answer that a write of this key would get on a server that shares no cluster.
    pub async fn check_unshared(&self, cluster: &Cluster, key: &[u8]) -> Result<(), Status> {
        self.refuse_write(&cluster.kind, key).await.map_err(|error| backend_status(&cluster.name, error))
    }

    /// Refuses `what` if a live kube-apiserver uses this key of the cluster. `harm` says what it would do.
    pub async fn check_absent(&self, cluster: &Cluster, key: &[u8], what: &str, harm: &str) -> Result<(), Status> {
        let Some(sign) = self.sign(cluster, key).await? else { return Ok(()) };
        let message = format_args!(
            "{what} is refused, since a kube-apiserver uses cluster {} ({sign}): {harm}. Stop it, or consent with \
             --despite-kube-apiserver on a server that runs with --share-with-kube-apiserver",
            cluster.name
        );
        Err(Status::new(Reason::MethodNotAllowed, message))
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
        let Some(default) = self.layout.default_cluster().filter(|it| it.kind != *kind) else { return Ok(None) };
        let Some(main) = self.detector(&default.kind).filter(|_| self.layout.is_built_in(key)) else { return Ok(None) };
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

struct Using {
    all: Arc<KubeApiservers>,
    cluster: Arc<Cluster>,
    directory: String,
}

#[async_trait]
impl KubeApiserver for Using {
    async fn is_alive(&self) -> Result<bool, Status> {
        Ok(self.all.sign(&self.cluster, self.directory.as_bytes()).await?.is_some())
    }
}

pub struct EtcdGate {
    all: Arc<KubeApiservers>,
    kind: ClusterKind,
    etcd: Arc<dyn Backend>,
    is_shared: bool,
    _detector: Arc<Detector>,
}

#[async_trait]
impl Gate for EtcdGate {
    async fn check_write(&self, key: &[u8]) -> Result<(), Error> {
        if self.is_shared { Ok(()) } else { self.all.refuse_write(&self.kind, key).await }
    }

    /// A compaction erases the history of every tenant, so it takes a fence behind which our objects are kept.
    async fn check_compaction(&self) -> Result<(), Error> {
        self.check_write(b"").await?;
        let fences = self.etcd.read(Read::of(KeyRange::under(self.all.layout.fences().as_bytes()))).await?;
        let has_left =
            |fence: &[u8]| serde_json::from_slice::<serde_json::Value>(fence).is_ok_and(|it| it["state"] == "left");
        if fences.entries.iter().all(|fence| has_left(&fence.value)) {
            let why = "this installation keeps no objects there, and the history of others is theirs to compact";
            return Err(Error::Refused(why.to_owned()));
        }
        Ok(())
    }
}
