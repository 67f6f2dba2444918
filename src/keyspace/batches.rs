//! Writes and deletes many keys, in transactions of a size that every backend takes.

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::cluster::OpenCluster;
use super::error::Error;
use crate::backend::{self, BatchWrite, Guard, KeyRange, Read, ValueWithTtl};

/// Well under what etcd takes in a request. A larger value goes alone.
const LOAD_BYTES: usize = 512 << 10;
pub const CONCURRENT_LOADS: usize = 4;
const DELETED_AT_ONCE: usize = 5000;

pub type Change = (Bytes, Option<ValueWithTtl>);

pub fn size_of_change((key, value): &Change) -> usize {
    key.len() + value.as_ref().map_or(0, |it| it.value.len())
}

pub fn batches(guard: &Guard, changes: Vec<Change>) -> Vec<BatchWrite> {
    let (mut batches, mut bytes) = (Vec::<BatchWrite>::new(), 0);
    for change in changes {
        bytes += size_of_change(&change);
        match batches.last_mut().filter(|it| it.changes.len() < BatchWrite::MAX_CHANGES && bytes <= LOAD_BYTES) {
            Some(batch) => batch.changes.push(change),
            None => {
                bytes = size_of_change(&change);
                batches.push(BatchWrite { changes: vec![change], guard: guard.clone() });
            }
        }
    }
    batches
}

pub async fn delete_all(cluster: &OpenCluster, range: KeyRange, guard: &Guard) -> Result<(), Error> {
    loop {
        let page =
            cluster.read(Read { keys_only: true, limit: Some(DELETED_AT_ONCE), ..Read::of(range.clone()) }).await?;
        if page.entries.is_empty() {
            return Ok(());
        }
        write(cluster, batches(guard, page.entries.into_iter().map(|entry| (entry.key, None)).collect())).await?;
    }
}

/// After an error nothing more may be written under the same guard, since a batch in doubt could still land on top.
pub async fn write(cluster: &OpenCluster, batches: Vec<BatchWrite>) -> Result<(), Error> {
    let write = async |batch: BatchWrite| {
        let largest = batch.changes.iter().max_by_key(|it| size_of_change(it)).map(|(key, _)| key.clone());
        cluster.backend.load(batch).await.map(drop).map_err(|error| match error {
            backend::Error::Fenced => Error::fence_changed(),
            backend::Error::TooLarge => {
                let key = String::from_utf8_lossy(&largest.unwrap_or_default()).into_owned();
                Error::TooLarge(format!("cannot write {key}: {}", cluster.error(error)))
            }
            error => cluster.error(error),
        })
    };
    let calls = stream::iter(Vec::from_iter(batches.into_iter().map(|batch| write(batch).boxed())));
    calls.buffer_unordered(CONCURRENT_LOADS).try_collect().await
}
