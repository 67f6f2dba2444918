//! Commands that open the clusters themselves, and need no server.

use std::path::Path;
use std::sync::Arc;

use super::policy_file::PolicyFile;
use super::policy_record;
use super::prefix_table::Layout;
use crate::config::Snapshot;
use crate::keyspace::{self, Access, Forgotten, Leaving, Pool, PrefixTable};
use crate::object::{Reason, Status};

fn open(snapshot: &Snapshot, access: Access) -> (Pool, Arc<PrefixTable>) {
    let table = Layout { snapshot: snapshot.clone().into(), also_stored: Arc::default() }.table(&[]);
    (Pool::new(access, table.clone(), Arc::default()), table)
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
    let Some(cluster) = table.clusters.iter().find(|it| it.name == cluster && it.exists()) else {
        let names =
            Vec::from_iter(table.clusters.iter().filter(|it| it.exists()).map(|it| it.name.as_str())).join(", ");
        return Err(Status::new(Reason::NotFound, format_args!("there is no cluster {cluster:?}; there are: {names}")));
    };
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
