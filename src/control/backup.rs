//! Finds the cluster that a backup or a restore is of.

use std::path::PathBuf;
use std::sync::Arc;

use super::stores::Stores;
use crate::backend::Backup;
use crate::object::status::excerpt;
use crate::object::{Reason, Status};
use crate::routing::{Cluster, ClusterKind, Rules};

pub async fn backup(stores: &Stores, cluster: &str) -> Result<Backup, Status> {
    let (cluster, _) = embedded_cluster(&stores.snapshot().rules, cluster)?;
    let open = stores.keyspaces.pool().open(&cluster)?;
    Ok(open
        .embedded()
        .ok_or_else(|| is_no_file(&cluster))?
        .backup(&cluster.name)
        .await
        .map_err(|error| open.error(error))?)
}

/// The cluster of this name, or with none the only one, and its file.
pub fn embedded_cluster(rules: &Rules, name: &str) -> Result<(Arc<Cluster>, PathBuf), Status> {
    let clusters = &rules.clusters;
    let names = Vec::from_iter(clusters.iter().map(|cluster| cluster.name.as_str())).join(", ");
    let cluster = match (name, &clusters[..]) {
        ("", [only]) => only,
        ("", _) => {
            return Err(Status::bad_request(format_args!(
                "a backup holds one cluster, and there are several: {names}. Save each embedded one to a file of its \
                 own with `stowage backup FILE --cluster NAME`, each etcd with `etcdctl snapshot save`, and each \
                 PostgreSQL with `pg_dump`"
            )));
        }
        _ => clusters.iter().find(|cluster| cluster.name == name).ok_or_else(|| {
            let name = excerpt(name, 253);
            Status::new(Reason::NotFound, format_args!("no cluster {name:?} is declared; there are: {names}"))
        })?,
    };
    match &cluster.kind {
        ClusterKind::Embedded { path, .. } => Ok((cluster.clone(), path.clone())),
        ClusterKind::Etcd { .. } | ClusterKind::Postgres(_) => Err(is_no_file(cluster)),
    }
}

fn is_no_file(cluster: &Cluster) -> Status {
    let advice = match cluster.kind {
        ClusterKind::Postgres(_) => "PostgreSQL: back it up with `pg_dump`, and restore it with `pg_restore`",
        _ => "etcd: back it up with `etcdctl snapshot save`, and restore it with `etcdutl snapshot restore`",
    };
    Status::new(Reason::MethodNotAllowed, format_args!("cluster {} is {advice}", cluster.name))
}
