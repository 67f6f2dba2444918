//! Compaction, which is of the default cluster alone, and the key by which kube-apiservers take turns at it.

use bytes::Bytes;
use tonic::Status;

use super::errors;
use super::wire::{CompactionResponse, KeyValue, header};
use crate::backend::{Expect, KeyRange, Mutation, Read, Revision, Swap, Write};
use crate::keyspace::{Error, OpenCluster};

pub const KEY: Bytes = Bytes::from_static(b"compact_rev_key");

pub async fn compact(cluster: &OpenCluster, revision: Revision) -> Result<CompactionResponse, Status> {
    cluster.backend.compact(revision).await.map_err(|error| errors::of_keyspace(cluster.error(error)))?;
    let latest = cluster.count(KeyRange::single(&KEY)).await.map_err(errors::of_keyspace)?.latest;
    Ok(CompactionResponse { header: header(latest) })
}

/// Changes the key if it has had `version` writes. Otherwise it also gives the key with its version, even if it is
/// absent, because kube-apiserver reads that unchecked.
pub async fn take_turn(
    cluster: &OpenCluster,
    version: i64,
    mutation: &Mutation,
) -> Result<(Revision, Option<KeyValue>), Error> {
    loop {
        let (found, expect) = cluster.key_version(&KEY).await?;
        if found == version {
            let write = Write { key: KEY, expect, mutation: mutation.clone(), guard: None };
            match cluster.backend.swap(write).await.map_err(|error| cluster.error(error))? {
                Swap::Committed(revision) => return Ok((revision, None)),
                Swap::Lost { .. } => continue,
            }
        }
        let mut page = cluster.read(Read::of(KeyRange::single(&KEY))).await?;
        let current = page.entries.pop();
        if current.as_ref().map_or(Expect::Absent, |entry| Expect::Modified(entry.modified)) == expect {
            // A damaged value is of no use, and the next turn replaces it.
            let current = current.filter(|entry| errors::check_undamaged(entry).is_ok());
            let current = KeyValue { key: KEY, version: found, ..current.map(KeyValue::from).unwrap_or_default() };
            return Ok((page.latest, Some(current)));
        }
    }
}
