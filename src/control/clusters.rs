//! One backend for each cluster, however many resources use it. Backends outlive snapshots.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{Backend, Embedded, EmbeddedOptions, Etcd, EtcdOptions, EtcdTls};
use crate::routing::{Cluster, ClusterKind};

#[derive(Default)]
pub struct Clusters {
    open: Mutex<HashMap<ClusterKind, Arc<dyn Backend>>>,
}

impl Clusters {
    /// Opens the cluster if that has not been done, which reads files but never waits for the network.
    pub fn backend(&self, cluster: &Cluster) -> Result<Arc<dyn Backend>, String> {
        let mut open = self.open.lock();
        if let Some(backend) = open.get(&cluster.kind) {
            return Ok(backend.clone());
        }
        let backend = connect(cluster.kind.clone()).map_err(|why| format!("cluster {}: {why}", cluster.name))?;
        open.insert(cluster.kind.clone(), backend.clone());
        Ok(backend)
    }

    pub async fn close(&self) {
        let open = std::mem::take(&mut *self.open.lock());
        futures::future::join_all(open.values().map(|backend| backend.close())).await;
    }
}

fn connect(kind: ClusterKind) -> Result<Arc<dyn Backend>, String> {
    Ok(match kind {
        ClusterKind::Etcd { servers, tls, compaction_interval } => {
            let tls = EtcdTls { ca_file: tls.ca_file, cert_file: tls.cert_file, key_file: tls.key_file };
            Arc::new(Etcd::new(EtcdOptions { endpoints: servers, tls, compaction_interval })?)
        }
        ClusterKind::Embedded { path, compaction_interval } => {
            Arc::new(Embedded::open(EmbeddedOptions { path, compaction_interval })?)
        }
    })
}
