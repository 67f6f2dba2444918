//! Keeps a start from passing over the objects in an embedded file, and serving their resources as empty.

use std::path::Path;
use std::sync::Arc;

use super::cluster::{OpenCluster, Record};
use super::error::Error;
use super::pool::{Access, Pool};
use super::records::{Assignment, FORMAT, Fence, Placement};
use super::table::PrefixTable;
use crate::backend::{Cluster, ClusterKind, KeyRange, Read};

const FENCES: &[u8] = b"/_stowage/fences/";

/// `abandoned` are names that `--abandon` gives up at this start.
pub async fn check_data_dir(
    pool: &Pool,
    table: &Arc<PrefixTable>,
    data_dir: &Path,
    abandoned: &[String],
) -> Result<(), Error> {
    for cluster in table.clusters.iter().filter(|it| matches!(it.kind, ClusterKind::Embedded { .. }) && it.exists()) {
        let open = pool.open(cluster)?;
        if open.count(KeyRange::under(table.fences().as_bytes())).await?.count == 0
            && let Some((prefix, _)) = served_keys(&open).await?
        {
            return Err(Error::Conflict(format!(
                "cluster {} has objects that were stored with the default prefix {prefix:?}, and another would hide them. \
                 Start with that prefix; to change the keys of a resource, give it an override and run `stowage move`",
                cluster.name
            )));
        }
    }
    let declared = table.clusters.iter().filter_map(|cluster| match &cluster.kind {
        ClusterKind::Embedded { path, .. } => path.canonicalize().ok(),
        ClusterKind::Etcd { .. } | ClusterKind::Postgres(_) | ClusterKind::Snapshot(_) => None,
    });
    let (declared, reader) = (Vec::from_iter(declared), Pool::new(Access::ReadOnly, table.clone(), Arc::default()));
    for path in data_dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if path.extension().is_none_or(|it| it != "redb")
            || path.canonicalize().is_ok_and(|it| declared.contains(&it))
            || abandoned.iter().any(|flag| flag.split('@').next() == Some(&name))
        {
            continue;
        }
        let kind = ClusterKind::Embedded { path: path.clone(), compaction_interval: None };
        // One that cannot be opened is another server's, or is no cluster.
        let Ok(open) = reader.open(&Arc::new(Cluster { name: name.clone(), kind })) else { continue };
        let served = served_keys(&open).await;
        reader.close().await;
        if let Some((_, assignment)) = served?
            && !is_accounted_for(pool, table, &assignment).await
        {
            return Err(Error::Conflict(format!(
                "{} has objects of {}, and the configuration lacks that cluster. Declare it under `clusters`, as {{name: \
                 {name}, embedded: {{}}}}, until `stowage move --all` is done. If they are not needed, take the file out of the \
                 data directory",
                path.display(),
                assignment.stored_as()
            )));
        }
    }
    Ok(())
}

/// Whether the installation has given these keys up, or has the same keyspace in a declared cluster.
async fn is_accounted_for(pool: &Pool, table: &PrefixTable, of: &Assignment) -> bool {
    let Ok(default) = pool.open(&table.default) else { return false };
    let record = default.get::<Placement>(&(table.placements() + of.stored_as())).await;
    let is_known = |it: Placement| {
        it.abandoned.contains(&of.keyspace_id)
            || (it.assignment.is_at_least(of) && table.cluster_of(&it.assignment.location).is_some())
    };
    record.is_ok_and(|seen| seen.content.is_some_and(is_known))
}

/// The default prefix and the assignment of some fence, under any prefix, behind which keys are served.
async fn served_keys(cluster: &OpenCluster) -> Result<Option<(String, Assignment)>, Error> {
    let keys = cluster.read(Read { keys_only: true, ..Read::of(KeyRange::under(b"/")) }).await?.entries;
    for (key, at) in keys.iter().filter_map(|it| Some((&it.key, memchr::memmem::find(&it.key, FENCES)?))) {
        for entry in cluster.read(Read::of(KeyRange::single(key))).await?.entries {
            if let Ok(fence) = (Record { revision: entry.modified, value: entry.value }).decode::<Fence>(FORMAT)
                && fence.is_serving()
                && cluster.count(fence.assignment().location.directory.range()).await?.count > 0
            {
                return Ok(Some((String::from_utf8_lossy(&key[..at]).into_owned(), fence.assignment().clone())));
            }
        }
    }
    Ok(None)
}
