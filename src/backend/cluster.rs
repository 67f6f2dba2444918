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
    Etcd { servers: Vec<String>, tls: Tls, login: Option<Login>, compaction_interval: Option<Duration> },
    Embedded { path: PathBuf, compaction_interval: Option<Duration> },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

/// The files that hold an etcd user's name and password: `etcd.auth` of a StorageConfiguration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Login {
    pub username_file: PathBuf,
    pub password_file: PathBuf,
}

impl Cluster {
    pub fn login_files(&self) -> Vec<PathBuf> {
        match &self.kind {
            ClusterKind::Etcd { login: Some(it), .. } => vec![it.username_file.clone(), it.password_file.clone()],
            ClusterKind::Etcd { login: None, .. } | ClusterKind::Embedded { .. } => Vec::new(),
        }
    }

    pub fn has_any_of(&self, endpoints: &[String]) -> bool {
        self.endpoints().iter().any(|own| endpoints.contains(own))
    }

    /// False for an embedded one that has no file yet, which opening it would create.
    pub fn exists(&self) -> bool {
        !matches!(&self.kind, ClusterKind::Embedded { path, .. } if !path.exists())
    }

    /// A file cannot be opened twice, whatever the options.
    pub fn has_backend_of(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (ClusterKind::Embedded { path: a, .. }, ClusterKind::Embedded { path: b, .. }) => a == b,
            (a, b) => a == b,
        }
    }

    pub fn endpoints(&self) -> Vec<String> {
        match &self.kind {
            ClusterKind::Etcd { servers, .. } => servers.clone(),
            ClusterKind::Embedded { path, .. } => vec![format!("file://{}", path.display())],
        }
    }
}
