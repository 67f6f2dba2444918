//! A place where keys are kept, and how to reach it.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cluster {
    pub name: String,
    pub kind: ClusterKind,
}

/// Servers are URLs of one scheme, without a trailing slash. Paths are absolute. No interval means no compaction.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClusterKind {
    Etcd { servers: Vec<String>, tls: Tls, compaction_interval: Option<Duration> },
    Embedded { path: PathBuf, compaction_interval: Option<Duration> },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Cluster {
    pub fn endpoints(&self) -> Vec<String> {
        match &self.kind {
            ClusterKind::Etcd { servers, .. } => servers.clone(),
            ClusterKind::Embedded { path, .. } => vec![format!("file://{}", path.display())],
        }
    }
}
