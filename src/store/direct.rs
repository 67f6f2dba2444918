//! Reads straight from the backend.

use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::filter_hint::FilterHint;
use super::memo::Memo;
use super::place::{Place, before_decoding, before_decoding_changes};
use super::reader::{Feed, FeedBatch, Held, Reader, Scan, Transition};
use crate::backend::{self, Change, Entry, KeyRange, Read, Revision, Update};
use crate::budget::Share;
use crate::object::{Freshness, Status};

/// How long a read waits for a version that the cluster has not reached, as kube-apiserver does.
const PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);
/// Nothing is known of the objects' size before the first read, so it is a small one.
const FIRST_BATCH: usize = 64;
const BATCH_BYTES: usize = 4 << 20;
const MAX_BATCH: usize = 4096;

/// A place, and a change as it lies in the log that the watches of its range share: by its revision and the address of its key.
type ChangeId = (usize, Revision, usize);
/// The place and the key are held so that no others can have their addresses.
type Decoded = (Arc<Transition>, Weak<Place>, Bytes);

/// One for the process, so that its limit holds however many resources are watched.
static DECODED: LazyLock<Memo<ChangeId, Decoded>> = LazyLock::new(|| Memo::new(16 << 20, Duration::from_secs(10)));

pub struct Direct(pub Arc<Place>);

impl Direct {
    async fn reach(&self, wanted: Revision) -> Result<(), Status> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let latest = self.0.latest().await?;
            if latest >= wanted {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err(Status::version_too_large(self.0.version(wanted), self.0.version(latest)));
            }
            sleep(POLL).await;
        }
    }

    /// The revision to read at, once the backend can serve it. `None` is the latest.
    async fn settle(&self, freshness: Freshness) -> Result<Option<Revision>, Status> {
        match freshness {
            Freshness::Latest | Freshness::Any => Ok(None),
            Freshness::NotOlderThan(version) => self.reach(self.0.revision(version)).await.map(|()| None),
            Freshness::Exactly(version) => {
                let revision = self.0.revision(version);
                self.reach(revision).await.map(|()| Some(revision))
            }
        }
    }
}

#[async_trait]
impl Reader for Direct {
    async fn get(&self, key: &Bytes, freshness: Freshness) -> Result<Option<Held>, Status> {
        let at = self.settle(freshness).await?;
        let mut read = Read { at, ..Read::of(KeyRange::single(key)) };
        let _sent = self.0.quota.admit_read(&mut read).await;
        let mut page = self.0.read(read).await?;
        Ok(page.entries.pop().map(|entry| self.0.decode(entry)))
    }

    async fn scan(
        &self,
        range: KeyRange,
        freshness: Freshness,
        expected: Option<usize>,
        _: &FilterHint,
    ) -> Result<Box<dyn Scan>, Status> {
        let at = self.settle(freshness).await?;
        let limit = expected.map_or(FIRST_BATCH, |expected| expected.clamp(1, 500));
        let mut read = Read { at, limit: Some(limit), ..Read::of(range.clone()) };
        let _sent = self.0.quota.admit_read(&mut read).await;
        let page = self.0.read(read).await?;
        Ok(Box::new(DirectScan {
            share: self.0.quota.memory.other.take(decoded_bytes(&page.entries))?,
            place: self.0.clone(),
            rest: range,
            revision: at.unwrap_or(page.latest),
            remaining: page.count,
            first: Some(page.entries),
            limit,
        }))
    }

    async fn follow(
        &self,
        range: KeyRange,
        after: Option<Revision>,
        _: &FilterHint,
    ) -> Result<(Revision, Box<dyn Feed>), Status> {
        let after = match after {
            Some(revision) => self.reach(revision).await.map(|()| revision)?,
            None => self.0.latest().await?,
        };
        let watch = self.0.watch(range, after).await?;
        Ok((after, Box::new(DirectFeed { place: self.0.clone(), watch, undecoded: None })))
    }
}

struct DirectScan {
    place: Arc<Place>,
    rest: KeyRange,
    revision: Revision,
    remaining: u64,
    first: Option<Vec<Entry>>,
    limit: usize,
    /// For the latest batch, which its caller holds for as long as it takes to send.
    share: Share,
}

/// JSON is about twice as long as protobuf, and each object has a head.
fn decoded_bytes(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| 2 * entry.value.len() + 512).sum()
}

#[async_trait]
impl Scan for DirectScan {
    fn revision(&self) -> Revision {
        self.revision
    }

    fn remaining(&self) -> u64 {
        self.remaining
    }

    async fn next(&mut self) -> Result<Vec<Held>, Status> {
        let entries = match self.first.take() {
            Some(entries) => entries,
            None => {
                self.share.give_back();
                let mut read = Read { at: Some(self.revision), limit: Some(self.limit), ..Read::of(self.rest.clone()) };
                let _sent = self.place.quota.admit_read(&mut read).await;
                // The first page has passed the fence, and that revision stays as it is after a move.
                let entries = self.place.binding.read_on(read).await?.entries;
                self.share.grow_to(decoded_bytes(&entries))?;
                before_decoding(&self.place.codec, &entries).await?;
                entries
            }
        };
        let Some(last) = entries.last() else {
            self.remaining = 0;
            return Ok(Vec::new());
        };
        self.rest.start = KeyRange::single(&last.key).end;
        self.remaining = self.remaining.saturating_sub(entries.len() as u64);
        let average_bytes = entries.iter().map(|entry| entry.value.len()).sum::<usize>() / entries.len();
        let batch_bytes = BATCH_BYTES.min(self.place.quota.page_bytes() / 2);
        self.limit = (self.limit * 4).min(batch_bytes / average_bytes.max(1)).clamp(1, MAX_BATCH);
        Ok(entries.into_iter().map(|entry| self.place.decode(entry)).collect())
    }
}

struct DirectFeed {
    place: Arc<Place>,
    watch: Box<dyn backend::Watch>,
    /// Kept here while the task changes threads, since `next` may be cancelled.
    undecoded: Option<Vec<Change>>,
}

impl DirectFeed {
    fn decode(&self, change: Change) -> Arc<Transition> {
        let Change { key, revision, value, previous } = change;
        let id = (Arc::as_ptr(&self.place).addr(), revision, key.as_ptr().addr());
        if let Some((known, ..)) = DECODED.get(&id) {
            return known;
        }
        let object = |entry| self.place.decode(entry).map(|stored| stored.decoded.object);
        let after = value.map(|value| object(Entry { key: key.clone(), value, modified: revision }));
        let transition = Arc::new(Transition::new(revision, previous.map(object), after));
        transition.count_in(&self.place.quota.memory.watches);
        let weight = transition.weight();
        DECODED.keep(id, (transition, Arc::downgrade(&self.place), key), weight).0
    }
}

#[async_trait]
impl Feed for DirectFeed {
    async fn next(&mut self) -> Result<FeedBatch, Status> {
        if self.undecoded.is_none() {
            match self.watch.next().await.map_err(|error| self.place.status(error))? {
                Update::Progress(through) => return Ok(FeedBatch { transitions: Vec::new(), through }),
                Update::Changes(changes) => self.undecoded = Some(changes),
            }
        }
        before_decoding_changes(&self.place.codec, self.undecoded.as_deref().unwrap_or_default()).await?;
        let changes = self.undecoded.take().unwrap_or_default();
        Ok(FeedBatch {
            through: changes.last().map_or(Revision(0), |change| change.revision),
            transitions: changes.into_iter().map(|change| self.decode(change)).collect(),
        })
    }

    fn request_progress(&self) {
        self.watch.request_progress();
    }
}
