//! Makes the target's keys equal to the source's, and checks that they are.
//!
//! Each read is of the latest state, so no compaction can end a copy. What changes behind it is noted, and copied again.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::changes::Changes;
use crate::backend::{BatchWrite, Entry, Error, Guard, KeyRange, Read, ValueWithTtl};
use crate::control::placement::Spot;
use crate::object::{Reason, Status};
use crate::store::{Transfer, backend_status};

const FIRST_PAGE: usize = 16;
/// etcd limits a page only by count, so large values after small ones can make one this many times `objectBytes`.
const MAX_PAGE: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;
/// Well under what etcd takes in a request. A larger value goes alone.
const LOAD_BYTES: usize = 512 << 10;
const CONCURRENT_LOADS: usize = 4;
const CONCURRENT_KEYS: usize = 32;
const CHANGED_AT_ONCE: usize = 256;
/// Decoding so many takes about as long as a call, which should not wait longer for the thread.
const YIELD_EVERY: usize = 16;

type Change = (Bytes, Option<ValueWithTtl>);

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
    pub source: &'a Spot,
    pub target: &'a Spot,
    /// The target's fence, as this mover wrote it.
    pub guard: Guard,
    pub transfer: Transfer,
    pub changes: &'a Changes,
    /// How many values of the first pass kept a form that is not the new route's.
    pub outdated: AtomicU64,
    /// The source's keys that have a TTL.
    pub expiring: Mutex<HashSet<Bytes>>,
}

impl Copier<'_> {
    /// `report` is given how many objects are done, and how many there are.
    pub async fn pass(&self, pass: Pass, report: &(dyn Fn(u64, u64) + Sync)) -> Result<(), Status> {
        let (mut rest, mut limit, mut done) = (self.source.range(), FIRST_PAGE, 0);
        loop {
            let (page, more) = read(self.source, rest.clone(), limit).await?;
            let start = self.transfer.target_key(&rest.start);
            let end = match page.last().filter(|_| more > 0) {
                Some(last) => {
                    rest.start = KeyRange::single(&last.entry.key).end;
                    self.transfer.target_key(&rest.start)
                }
                None => self.target.range().end,
            };
            page.iter().for_each(|held| self.note_ttl(&held.entry.key, held.ttl));
            self.compare(pass, &page, KeyRange { start, end }, limit).await?;
            done += page.len() as u64;
            report(done, done + more);
            if more == 0 || page.is_empty() {
                return Ok(());
            }
            let average = page.iter().map(|it| it.entry.value.len()).sum::<usize>() / page.len();
            limit = (limit * 4).min(PAGE_BYTES / average.max(1)).clamp(1, MAX_PAGE);
        }
    }

    /// `page` is all that the source has in the target's `range`.
    async fn compare(&self, pass: Pass, page: &[Held], mut range: KeyRange, limit: usize) -> Result<(), Status> {
        let mut copies: BTreeMap<_, Option<Held>> =
            page.iter().map(|it| (self.transfer.target_key(&it.entry.key), None)).collect();
        loop {
            let (found, more) = read(self.target, range.clone(), limit).await?;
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
    ) -> Result<Option<Change>, Status> {
        // An earlier copy may be of the same value with another deadline.
        let copy = copy.filter(|copy| match pass {
            Pass::Copy => original.ttl.is_none() && copy.ttl.is_none(),
            Pass::Verify => original.ttl.is_some() == copy.ttl.is_some(),
        });
        if pass == Pass::Verify && copy.is_some_and(|copy| self.transfer.is_plain_copy(&original.entry, &copy.entry)) {
            return Ok(None);
        }
        let carried = self.transfer.carry(&original.entry).await?;
        self.outdated.fetch_add((pass == Pass::Copy && carried.is_outdated).into(), Relaxed);
        let is_same = copy.is_some_and(|copy| self.transfer.holds(&copy.entry, &carried.value));
        Ok((!is_same).then(|| (key.clone(), Some(ValueWithTtl { value: carried.value, ttl: original.ttl }))))
    }

    async fn settle(&self, pass: Pass, differing: Vec<Change>) -> Result<(), Status> {
        match pass {
            Pass::Copy => load(self.target, &self.guard, differing).await,
            Pass::Verify => {
                self.changes.note(differing.iter().map(|(key, _)| self.transfer.source_key(key)));
                Ok(())
            }
        }
    }

    /// Copies the keys that have changed so far, and reads them back. Gives how many they were.
    pub async fn copy_changes(&self) -> Result<usize, Status> {
        let keys = self.changes.take();
        for keys in keys.chunks(CHANGED_AT_ONCE) {
            let fetches = stream::iter(Vec::from_iter(keys.iter().map(|key| self.fetch(key))));
            let changes: Vec<_> = fetches.buffer_unordered(CONCURRENT_KEYS).try_collect().await?;
            load(self.target, &self.guard, changes.clone()).await?;
            let checks = stream::iter(Vec::from_iter(changes.iter().map(|change| self.read_back(change))));
            checks.buffer_unordered(CONCURRENT_KEYS).try_collect::<()>().await?;
        }
        Ok(keys.len())
    }

    async fn fetch(&self, key: &Bytes) -> Result<Change, Status> {
        let parcel = match read(self.source, KeyRange::single(key), 1).await?.0.pop() {
            Some(Held { entry, ttl }) => Some(ValueWithTtl { value: self.transfer.carry(&entry).await?.value, ttl }),
            None => None,
        };
        self.note_ttl(key, parcel.as_ref().and_then(|it| it.ttl));
        Ok((self.transfer.target_key(key), parcel))
    }

    fn note_ttl(&self, key: &Bytes, ttl: Option<Duration>) {
        let mut expiring = self.expiring.lock();
        if ttl.is_some() {
            expiring.insert(key.clone())
        } else {
            expiring.remove(key)
        };
    }

    async fn read_back(&self, (key, parcel): &Change) -> Result<(), Status> {
        let found = self.target.shelf.read(Read::of(KeyRange::single(key))).await?.entries.pop();
        let has_expired = found.is_none() && parcel.as_ref().is_some_and(|parcel| parcel.ttl.is_some());
        if has_expired || found.map(|entry| entry.value).as_ref() == parcel.as_ref().map(|parcel| &parcel.value) {
            return Ok(());
        }
        let (key, target) = (String::from_utf8_lossy(key), &self.target.location);
        Err(Status::new(Reason::Conflict, format_args!("somebody else has changed {key} at {target}")))
    }
}

/// Gives how many more keys the range has.
async fn read(spot: &Spot, range: KeyRange, limit: usize) -> Result<(Vec<Held>, u64), Status> {
    let page = spot.shelf.read(Read { limit: Some(limit), with_ttls: true, ..Read::of(range) }).await?;
    let more = page.count.saturating_sub(page.entries.len() as u64);
    Ok((page.entries.into_iter().zip(page.ttls).map(|(entry, ttl)| Held { entry, ttl }).collect(), more))
}

/// After an error nothing more may be written under this guard, since a load in doubt could still land on top.
pub async fn load(spot: &Spot, guard: &Guard, changes: Vec<Change>) -> Result<(), Status> {
    let (mut loads, mut bytes) = (Vec::<BatchWrite>::new(), 0);
    for change in changes {
        let size = change.0.len() + change.1.as_ref().map_or(0, |parcel| parcel.value.len());
        bytes += size;
        match loads.last_mut().filter(|load| load.changes.len() < BatchWrite::MAX_CHANGES && bytes <= LOAD_BYTES) {
            Some(load) => load.changes.push(change),
            None => {
                loads.push(BatchWrite { changes: vec![change], guard: guard.clone() });
                bytes = size;
            }
        }
    }
    let write = async |load: BatchWrite| {
        let largest = load.changes.iter().max_by_key(|(_, parcel)| parcel.as_ref().map(|it| it.value.len()));
        let key = largest.map(|(key, _)| key.clone()).unwrap_or_default();
        spot.shelf.backend.load(load).await.map_err(|error| match error {
            Error::Fenced => super::overtaken(),
            Error::TooLarge => backend_status(&spot.location.cluster, error)
                .with(|it| it.message = format!("cannot write {}: {}", String::from_utf8_lossy(&key), it.message)),
            error => backend_status(&spot.location.cluster, error),
        })
    };
    let calls = stream::iter(Vec::from_iter(loads.into_iter().map(|load| write(load).boxed())));
    calls.buffer_unordered(CONCURRENT_LOADS).try_collect().await
}
