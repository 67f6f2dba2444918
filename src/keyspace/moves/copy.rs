//! Makes the target's keys equal to the source's, and checks that they are.
//!
//! Until the freeze each read is of the latest state, so no compaction can end a copy. What changes behind it is noted,
//! and copied again.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::future::{OptionFuture, try_join};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::dirty_keys::DirtyKeys;
use super::room::Room;
use super::transcoder::{Transcoder, carry};
use crate::backend::{Entry, Guard, KeyRange, Read, Revision, ValueWithTtl};
use crate::keyspace::batches::{CONCURRENT_LOADS, Change, batches, size_of_change, write};
use crate::keyspace::epoch::Epoch;
use crate::keyspace::error::Error;
use crate::keyspace::location::OpenLocation;
use crate::keyspace::origins::NewOrigins;

const FIRST_PAGE: usize = 16;
/// For each page, etcd counts all the keys that follow it.
const MAX_PAGE: usize = 4000;
/// Pages aim at half of this, and one that would be larger is cut short.
const MAX_PAGE_BYTES: usize = 8 << 20;
const CONCURRENT_KEYS: usize = 32;
const CHANGED_AT_ONCE: usize = 256;
/// Decoding so many takes about as long as a call, which should not wait longer for the thread.
const YIELD_EVERY: usize = 16;
/// A copy must not expire before its original has, or while the switch is under way.
const TTL_SLACK: Duration = Duration::from_secs(2);

/// A key with its value and the time that it has left.
struct Held {
    entry: Entry,
    ttl: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Writes what differs.
    Copy,
    /// Notes what differs as changed.
    Verify,
}

pub struct Copier<'a> {
    pub name: &'a str,
    pub room: Room,
    pub source: &'a OpenLocation,
    pub target: &'a OpenLocation,
    /// The target's fence, as this mover wrote it.
    pub guard: Guard,
    pub transcoder: Box<dyn Transcoder>,
    /// For a move that keeps every version: the source's epoch, which tells them, and those that have been copied.
    pub origins: Option<(Epoch, Mutex<NewOrigins>)>,
    pub dirty: &'a DirtyKeys,
    /// How many values of the first pass kept a form that is not the new route's.
    pub outdated: AtomicU64,
    /// The source's keys that have a TTL.
    pub expiring: Mutex<HashSet<Bytes>>,
}

impl Copier<'_> {
    fn target_key(&self, source_key: &[u8]) -> Bytes {
        rebase(source_key, self.source, self.target)
    }

    fn source_key(&self, target_key: &[u8]) -> Bytes {
        rebase(target_key, self.target, self.source)
    }

    /// `report` is given how many objects are done, and how many there are.
    pub async fn pass(&self, pass: Pass, report: &(dyn Fn(u64, u64) + Sync)) -> Result<(), Error> {
        let (mut rest, mut limit, mut done) = (self.source.range(), FIRST_PAGE, 0);
        let mut next = read(self.source, rest.clone(), limit, None).await?;
        loop {
            let ((page, more), start) = (next, self.target_key(&rest.start));
            let last = page.last().filter(|_| more > 0);
            let end = match last {
                Some(last) => {
                    rest.start = KeyRange::single(&last.entry.key).end;
                    self.target_key(&rest.start)
                }
                None => self.target.range().end,
            };
            for Held { entry, ttl } in &page {
                self.note_ttl(&entry.key, *ttl);
                // The same bytes may have been written again.
                if self.note_origin(entry)? && pass == Pass::Verify {
                    self.dirty.note([entry.key.clone()]);
                }
            }
            let compare = self.compare(pass, &page, KeyRange { start, end }, limit);
            let average = page.iter().map(|it| it.entry.value.len()).sum::<usize>() / page.len().max(1);
            limit = (limit * 4).min(MAX_PAGE_BYTES / 2 / average.max(1)).clamp(1, MAX_PAGE);
            // The source is read ahead, so that both clusters work at once.
            let ahead = OptionFuture::from(last.map(|_| read(self.source, rest.clone(), limit, None)));
            let ((), ahead) = try_join(compare, ahead.map(Option::transpose)).await?;
            done += page.len() as u64;
            report(done, done + more);
            let Some(ahead) = ahead else { return Ok(()) };
            next = ahead;
        }
    }

    /// `page` is all that the source has in the target's `range`.
    async fn compare(&self, pass: Pass, page: &[Held], mut range: KeyRange, limit: usize) -> Result<(), Error> {
        let mut copies: BTreeMap<_, Option<Held>> =
            page.iter().map(|it| (self.target_key(&it.entry.key), None)).collect();
        loop {
            let (found, more) = read(self.target, range.clone(), limit, None).await?;
            let mut strays = Vec::new();
            for copy in found {
                range.start = KeyRange::single(&copy.entry.key).end;
                match copies.get_mut(&copy.entry.key) {
                    Some(slot) => *slot = Some(copy),
                    None => strays.push((copy.entry.key, None)),
                }
            }
            self.settle(pass, strays).await?;
            if more == 0 {
                break;
            }
        }
        let (pairs, mut differing) = (Vec::from_iter(page.iter().zip(copies)), Vec::new());
        for pairs in pairs.chunks(YIELD_EVERY) {
            let checks =
                pairs.iter().map(|(original, (key, copy))| self.difference(pass, original, key, copy.as_ref()));
            differing.extend(futures::future::try_join_all(Vec::from_iter(checks)).await?.into_iter().flatten());
            tokio::task::yield_now().await;
        }
        self.settle(pass, differing).await
    }

    async fn difference(
        &self,
        pass: Pass,
        original: &Held,
        key: &Bytes,
        copy: Option<&Held>,
    ) -> Result<Option<Change>, Error> {
        // An earlier copy may be of the same value with another deadline.
        let copy = copy.filter(|copy| match pass {
            Pass::Copy => original.ttl.is_none() && copy.ttl.is_none(),
            Pass::Verify => original.ttl.is_some() == copy.ttl.is_some(),
        });
        if pass == Pass::Verify && copy.is_some_and(|copy| self.transcoder.is_plain_copy(&original.entry, &copy.entry))
        {
            return Ok(None);
        }
        let carried = carry(&*self.transcoder, &original.entry, key).await?;
        self.outdated.fetch_add((pass == Pass::Copy && carried.is_outdated).into(), Relaxed);
        let is_same = copy.is_some_and(|copy| self.transcoder.holds(&copy.entry, &carried.value));
        Ok((!is_same).then(|| (key.clone(), Some(copy_of(carried.value, original.ttl)))))
    }

    async fn settle(&self, pass: Pass, differing: Vec<Change>) -> Result<(), Error> {
        match pass {
            Pass::Copy => {
                for batch in batches(&self.guard, differing).chunks(CONCURRENT_LOADS) {
                    let values = Vec::from_iter(batch.iter().flat_map(|it| &it.changes).map(size_of_change));
                    self.room.take(self.name, self.target, values.len(), values.iter().sum()).await?;
                    write(&self.target.cluster, batch.to_vec()).await?;
                }
                Ok(())
            }
            Pass::Verify => {
                self.dirty.note(differing.iter().map(|(key, _)| self.source_key(key)));
                Ok(())
            }
        }
    }

    /// Copies the keys that have changed so far, as they are now or at the cut, and reads them back. Gives how many they were.
    pub async fn copy_changes(&self, cut: Option<Revision>) -> Result<usize, Error> {
        let keys = self.dirty.take();
        for keys in keys.chunks(CHANGED_AT_ONCE) {
            let fetches = stream::iter(Vec::from_iter(keys.iter().map(|key| self.fetch(key, cut))));
            let changes: Vec<_> = fetches.buffer_unordered(CONCURRENT_KEYS).try_collect().await?;
            write(&self.target.cluster, batches(&self.guard, changes.clone())).await?;
            let checks = stream::iter(Vec::from_iter(changes.iter().map(|change| self.read_back(change))));
            checks.buffer_unordered(CONCURRENT_KEYS).try_collect::<()>().await?;
        }
        Ok(keys.len())
    }

    /// Gives how many chunks the origins have now. `None` if this move keeps none.
    pub async fn write_origins(&self) -> Result<Option<u32>, Error> {
        let Some((_, origins)) = &self.origins else { return Ok(None) };
        let chunks = origins.lock().take_chunks(self.target).into_iter();
        let changes = chunks.map(|(key, value)| (key, Some(ValueWithTtl { value, ttl: None })));
        write(&self.target.cluster, batches(&self.guard, changes.collect())).await?;
        Ok(Some(origins.lock().chunks))
    }

    /// True if the key had another origin, or none.
    fn note_origin(&self, entry: &Entry) -> Result<bool, Error> {
        let Some((epoch, origins)) = &self.origins else { return Ok(false) };
        let version = epoch.version(entry).map_err(|error| self.source.cluster.error(error))?;
        Ok(origins.lock().set(&entry.key, version))
    }

    async fn fetch(&self, key: &Bytes, cut: Option<Revision>) -> Result<Change, Error> {
        let mut value = None;
        if let Some(Held { entry, ttl }) = read(self.source, KeyRange::single(key), 1, cut).await?.0.pop() {
            self.note_origin(&entry)?;
            value = Some(copy_of(carry(&*self.transcoder, &entry, &self.target_key(key)).await?.value, ttl));
        }
        self.note_ttl(key, value.as_ref().and_then(|it| it.ttl));
        Ok((self.target_key(key), value))
    }

    fn note_ttl(&self, key: &Bytes, ttl: Option<Duration>) {
        let mut expiring = self.expiring.lock();
        if ttl.is_some() {
            expiring.insert(key.clone())
        } else {
            expiring.remove(key)
        };
    }

    async fn read_back(&self, (key, value): &Change) -> Result<(), Error> {
        let found = self.target.cluster.read(Read::of(KeyRange::single(key))).await?.entries.pop();
        let has_expired = found.is_none() && value.as_ref().is_some_and(|value| value.ttl.is_some());
        if has_expired || found.map(|entry| entry.value).as_ref() == value.as_ref().map(|value| &value.value) {
            return Ok(());
        }
        let (key, target) = (String::from_utf8_lossy(key), &self.target.location);
        Err(Error::Conflict(format!("somebody else has changed {key} at {target}")))
    }
}

fn copy_of(value: Bytes, ttl: Option<Duration>) -> ValueWithTtl {
    ValueWithTtl { value, ttl: ttl.map(|ttl| ttl.saturating_add(TTL_SLACK)) }
}

/// Gives how many more keys the range has.
async fn read(
    place: &OpenLocation,
    range: KeyRange,
    limit: usize,
    at: Option<Revision>,
) -> Result<(Vec<Held>, u64), Error> {
    let read = Read { at, limit: Some(limit), max_bytes: Some(MAX_PAGE_BYTES), with_ttls: true, ..Read::of(range) };
    let page = place.cluster.read(read).await?;
    let more = page.count.saturating_sub(page.entries.len() as u64);
    Ok((page.entries.into_iter().zip(page.ttls).map(|(entry, ttl)| Held { entry, ttl }).collect(), more))
}

fn rebase(key: &[u8], from: &OpenLocation, to: &OpenLocation) -> Bytes {
    let (from, to) = (&from.location.directory, to.location.directory.path());
    [to.as_bytes(), key.get(from.prefix.len() + from.resource_prefix.len() + 2..).unwrap_or_default()].concat().into()
}
