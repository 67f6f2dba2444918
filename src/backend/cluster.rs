//! A place where keys are kept, and how to reach it.

use std::path::PathBuf;
use std::time::Duration;

use super::credentials::{Login, Tls, read_secret};
use super::postgres_url::PostgresUrl;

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
    Postgres(PostgresSettings),
    Snapshot(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PostgresSettings {
    pub url: PostgresUrl,
    pub password_file: Option<PathBuf>,
    pub tls: Tls,
    pub compaction_interval: Option<Duration>,
    pub skip_durability_checks: bool,
}

impl Cluster {
    pub fn login_files(&self) -> Vec<PathBuf> {
        match &self.kind {
            ClusterKind::Etcd { login: Some(it), .. } => vec![it.username_file.clone(), it.password_file.clone()],
            ClusterKind::Postgres(it) => Vec::from_iter(it.password_file.clone()),
            ClusterKind::Etcd { login: None, .. } | ClusterKind::Embedded { .. } | ClusterKind::Snapshot(_) => {
                Vec::new()
            }
        }
    }

    /// Reads the files.
    pub fn check_tls(&self) -> Result<(), String> {
        match &self.kind {
            ClusterKind::Etcd { tls, .. } | ClusterKind::Postgres(PostgresSettings { tls, .. })
                if *tls != Tls::default() =>
            {
                tls.load().map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Reads the files.
    pub fn check_login(&self) -> Result<(), String> {
        self.login_files().iter().try_for_each(|file| read_secret("user name or password", file).map(drop))
    }

    pub fn is_snapshot(&self) -> bool {
        matches!(self.kind, ClusterKind::Snapshot(_))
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
            ClusterKind::Embedded { path, .. } | ClusterKind::Snapshot(path) => {
                vec![format!("file://{}", path.display())]
            }
            ClusterKind::Postgres(it) => vec![it.url.endpoint()],
        }
    }
}
