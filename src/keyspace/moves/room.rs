//! Keeps a copy from filling its target, which would stop every writer of that cluster.

use std::time::Duration;

use tokio::time::sleep;

use crate::backend::{Read, Space};
use crate::keyspace::error::Error;
use crate::keyspace::location::OpenLocation;
use crate::keyspace::table::KeyspaceSpec;

const SAMPLE: usize = 64;
/// What a cluster needs for a key beside its own bytes.
const KEY_OVERHEAD: u64 = 64;
/// Of an etcd's quota, so many tenths may be used. The rest is for its other writers.
const USABLE_TENTHS: u64 = 9;
const DISK_RESERVE: u64 = 16 << 20;
/// etcd's size shows a write only after its next commit to the disk, which comes every 100 ms.
const COMMIT_DELAY: Duration = Duration::from_millis(250);

/// How many more bytes the cluster can be given. `None` if it does not tell.
async fn free(target: &OpenLocation) -> Result<Option<u64>, Error> {
    let cluster = &target.cluster;
    let Some(etcd) = cluster.etcd() else {
        return Ok(cluster.embedded().and_then(|it| it.free_space()).map(|free| free.saturating_sub(DISK_RESERVE)));
    };
    let space = etcd.space().await.map_err(|error| cluster.error(error))?;
    Ok(space.and_then(|Space { size, in_use, quota, .. }| {
        let usable = quota? / 10 * USABLE_TENTHS;
        Some(if size > usable { 0 } else { usable - in_use?.min(size) })
    }))
}

fn no_room(name: &str, target: &OpenLocation, needed: u64, free: u64) -> Error {
    Error::NoRoom(format!(
        "{name} cannot be moved: cluster {} has no room, since about {} KiB more are needed and {} KiB can be spared. Raise \
         its quota, or free space there; `stowage move {name} --cleanup` deletes a partial copy",
        target.location.cluster,
        needed.div_ceil(1024),
        free / 1024
    ))
}

/// By the first values. Larger ones that come later are caught by [`Room`].
pub async fn check_first(spec: &KeyspaceSpec, source: &OpenLocation, target: &OpenLocation) -> Result<(), Error> {
    let sample =
        source.cluster.read(Read { limit: Some(SAMPLE), max_bytes: Some(8 << 20), ..Read::of(source.range()) }).await?;
    let mut sizes =
        Vec::from_iter(sample.entries.iter().map(|it| (it.key.len() + it.value.len()) as u64 + KEY_OVERHEAD));
    sizes.sort();
    // The median speaks for the rest, so that a few large values at the start do not refuse a move that fits.
    let rest = sample
        .count
        .saturating_sub(sizes.len() as u64)
        .saturating_mul(sizes.get(sizes.len() / 2).copied().unwrap_or(0));
    // What an old copy has already is not written again.
    let missing = sample.count.saturating_sub(target.count().await?.count);
    let needed = (sizes.iter().sum::<u64>().saturating_add(rest) / sample.count.max(1)).saturating_mul(missing);
    match free(target).await? {
        Some(free) if needed > free => Err(no_room(spec.name(), target, needed, free)),
        _ => Ok(()),
    }
}

/// What may be written before the target is asked again.
#[derive(Default)]
pub struct Room(tokio::sync::Mutex<Option<u64>>);

impl Room {
    pub async fn take(&self, name: &str, target: &OpenLocation, keys: usize, bytes: usize) -> Result<(), Error> {
        let (needed, mut credit) = (bytes as u64 + keys as u64 * KEY_OVERHEAD, self.0.lock().await);
        if credit.is_none_or(|credit| credit < needed) {
            if credit.is_some() {
                sleep(COMMIT_DELAY).await;
            }
            // Pages are not full, and others write too, so a byte may well take two.
            *credit = Some(match free(target).await? {
                Some(free) if needed > free / 2 => return Err(no_room(name, target, needed * 2, free)),
                Some(free) => (free / 3).max(needed),
                None => u64::MAX,
            });
        }
        *credit = credit.map(|credit| credit - needed);
        Ok(())
    }
}
