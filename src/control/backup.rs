//! Starts the backup of one embedded cluster, or of the whole installation.

use std::sync::Arc;
use std::time::Duration;

use super::stores::Stores;
use crate::backend;
use crate::keyspace::InstallationBackup;
use crate::object::status::excerpt;
use crate::object::{Reason, Status};
use crate::routing::{Cluster, ClusterKind, Rules};
use crate::store::backend_status;

pub enum Backup {
    /// `None` once it is read.
    Cluster(Option<Box<backend::Backup>>, backend::BackupHeader),
    Installation(Box<InstallationBackup>),
}

pub struct BackupPart {
    pub data: Vec<u8>,
    pub is_last: bool,
    pub keys_read: u64,
    pub keys: u64,
    pub write_pause: Duration,
}

impl Backup {
    pub async fn next(&mut self) -> Result<BackupPart, Status> {
        match self {
            Self::Cluster(rest, header) => {
                let backup = rest.take().ok_or_else(|| Status::internal("the backup has ended"))?;
                let (data, next) = backup.next().await.map_err(|error| backend_status(&header.cluster, error))?;
                *rest = next.map(Box::new);
                let keys_read = rest.as_ref().map_or(header.keys, |rest| rest.keys_read);
                Ok(BackupPart {
                    data,
                    is_last: rest.is_none(),
                    keys_read,
                    keys: header.keys,
                    write_pause: Duration::ZERO,
                })
            }
            Self::Installation(backup) => {
                let (data, is_last) = backup.next().await?;
                Ok(BackupPart {
                    data,
                    is_last,
                    keys_read: backup.keys_read,
                    keys: backup.header.keys,
                    write_pause: backup.write_pause,
                })
            }
        }
    }
}

/// Where one file is the whole installation, its own backup keeps the objects' versions.
pub async fn backup(stores: &Stores, cluster: &str) -> Result<Backup, Status> {
    let rules = &stores.snapshot().rules;
    let cluster = match (cluster, &rules.clusters[..]) {
        ("", [only]) if matches!(only.kind, ClusterKind::Embedded { .. }) => only,
        ("", _) => return Ok(Backup::Installation(stores.keyspaces.backup().await?.into())),
        (name, _) => cluster_named(rules, name)?,
    };
    let open = stores.keyspaces.pool().open(cluster)?;
    let embedded = open.embedded().ok_or_else(|| {
        let advice = if open.postgres().is_some() { "`pg_dump`" } else { "`etcdctl snapshot save`" };
        let why = format_args!(
            "cluster {} is no file: name no cluster to save the whole installation, or use {advice}",
            cluster.name
        );
        Status::new(Reason::MethodNotAllowed, why)
    })?;
    let backup = embedded.backup(&cluster.name).await.map_err(|error| open.error(error))?;
    let header = backup.header.clone();
    Ok(Backup::Cluster(Some(backup.into()), header))
}

/// The name may be empty if there is only one.
pub fn cluster_named<'a>(rules: &'a Rules, name: &str) -> Result<&'a Arc<Cluster>, Status> {
    let names = Vec::from_iter(rules.clusters.iter().map(|cluster| cluster.name.as_str())).join(", ");
    match (name, &rules.clusters[..]) {
        ("", [only]) => Ok(only),
        ("", _) => Err(Status::bad_request(format_args!("name one of the clusters: {names}"))),
        (_, all) => all.iter().find(|cluster| cluster.name == name).ok_or_else(|| {
            Status::new(
                Reason::NotFound,
                format_args!("no cluster {:?} is declared; there are: {names}", excerpt(name, 253)),
            )
        }),
    }
}
