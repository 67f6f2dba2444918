//! Commands that open the clusters themselves, and need no server.

use std::path::Path;
use std::sync::Arc;

use super::backup::cluster_named;
use super::policy_file::PolicyFile;
use super::policy_record;
use super::prefix_table::Layout;
use crate::config::Snapshot;
use crate::keyspace::{self, Access, Forgotten, Import, Imported, Leaving, Pool, PrefixTable, Restored, Restoring};
use crate::object::{Reason, Status};

fn open(snapshot: &Snapshot, access: Access) -> (Pool, Arc<PrefixTable>) {
    let table = Layout { snapshot: snapshot.clone().into(), also_stored: Arc::default() }.table(&[]);
    (Pool::new(access, table.clone(), Arc::default()), table)
}

/// Without a name, into the default cluster.
pub async fn import(snapshot: &Snapshot, cluster: Option<&str>, import: Import<'_>) -> Result<Imported, Status> {
    // The leases that it copies would pass for those of a live kube-apiserver.
    let (pool, table) = open(snapshot, Access::SharedWithKubeApiserver);
    let cluster = cluster.map_or(Ok(&table.default), |name| cluster_named(&snapshot.rules, name))?;
    let outcome = import.run(&pool, &table, cluster).await;
    pool.close().await;
    Ok(outcome?)
}

pub async fn restore(snapshot: &Snapshot, restoring: Restoring<'_>) -> Result<Restored, Status> {
    // As for an import.
    let (pool, table) = open(snapshot, Access::SharedWithKubeApiserver);
    let outcome = restoring.run(&pool, &table).await;
    pool.close().await;
    Ok(outcome?)
}

/// False if neither a cluster nor the data directory had the record.
pub async fn forget_policy(snapshot: &Snapshot, data_dir: &Path, access: Access) -> Result<bool, Status> {
    let (pool, _) = open(snapshot, access);
    let outcome = policy_record::forget(&pool, &snapshot.rules).await;
    pool.close().await;
    Ok(outcome? | PolicyFile::new(data_dir).remove()?)
}

pub async fn forget_records(
    snapshot: &Snapshot,
    access: Access,
    cluster: &str,
    dry_run: bool,
    force: bool,
) -> Result<Forgotten, Status> {
    let (pool, table) = open(snapshot, if dry_run { Access::ReadOnly } else { access });
    let cluster = Some(cluster_named(&snapshot.rules, cluster)?).filter(|it| it.exists());
    let cluster = cluster.ok_or_else(|| Status::new(Reason::NotFound, "that cluster has no file"))?;
    let outcome = keyspace::forget(&pool, &table, cluster, dry_run, force).await;
    pool.close().await;
    Ok(outcome?)
}

pub async fn plan_leaving(snapshot: &Snapshot) -> Result<Leaving, Status> {
    let (pool, table) = open(snapshot, Access::ReadOnly);
    let outcome = keyspace::plan_leaving(&pool, &table).await;
    pool.close().await;
    Ok(outcome?)
}
