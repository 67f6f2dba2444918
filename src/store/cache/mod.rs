//! The watch cache of one stored resource. It answers only what it can prove, and leaves the rest to the backend.

mod budget;
mod feed;
mod freshness;
mod objects;
mod reflector;
mod state;
mod watchers;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
pub use budget::Budget;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::direct::Direct;
use super::filter_hint::FilterHint;
use super::place::Place;
use super::reader::{Feed, Held, Reader, Scan};
use crate::backend::{KeyRange, Revision};
use crate::object::{Freshness, Status};
use feed::{CacheFeed, Source, Subscription};
use state::CacheState;

/// How long a whole list or a watch waits for the cache to fill, before it goes to the backend by itself.
const FILL_PATIENCE: Duration = Duration::from_secs(5);

pub struct Cache {
    place: Arc<Place>,
    budget: Arc<Budget>,
    phase: watch::Sender<Phase>,
    last_written: AtomicI64,
    without_progress_until: Mutex<Instant>,
    /// The keeper stops when the store and its last watcher are gone.
    stop: DropGuard,
}

enum Phase {
    /// The first use after this moment starts it.
    Cold {
        until: Instant,
    },
    Filling,
    CacheState(Arc<CacheState>),
}

impl Cache {
    pub fn new(place: Arc<Place>, budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self {
            place,
            budget,
            phase: watch::Sender::new(Phase::Cold { until: Instant::now() }),
            last_written: AtomicI64::new(0),
            without_progress_until: Instant::now().into(),
            stop: CancellationToken::new().drop_guard(),
        })
    }

    fn direct(&self) -> Direct {
        Direct(self.place.clone())
    }

    /// Starts the cache if it is time to, but does not wait for it.
    fn live(&self) -> Option<Arc<CacheState>> {
        let is_due = |phase: &Phase| matches!(phase, Phase::Cold { until } if *until <= Instant::now());
        match &*self.phase.borrow() {
            Phase::CacheState(live) => return Some(live.clone()),
            phase if !is_due(phase) => return None,
            _ => {}
        }
        let start = |phase: &mut Phase| is_due(phase).then(|| *phase = Phase::Filling).is_some();
        if self.phase.send_if_modified(start) {
            // An earlier write may be of a state that the backend has lost, and the new list has all that it has not.
            self.last_written.store(0, Relaxed);
            let keeper = reflector::keep(self.place.clone(), self.budget.clone(), self.phase.clone());
            tokio::spawn(self.stop.token().clone().run_until_cancelled_owned(keeper));
        }
        None
    }

    async fn filled(&self) -> Option<Arc<CacheState>> {
        if let Some(live) = self.live() {
            return Some(live);
        }
        let mut phase = self.phase.subscribe();
        let _ = timeout(FILL_PATIENCE, phase.wait_for(|phase| !matches!(phase, Phase::Filling))).await;
        self.live()
    }

    /// Where a watch starts, if that is a revision which the backend has reached and not compacted.
    async fn start_of_watch(&self, live: &CacheState, after: Option<Revision>) -> Result<Option<Revision>, Status> {
        Ok(match after {
            None => Some(self.place.latest().await?),
            Some(after) if after == live.through() || self.is_kept(after).await => Some(after),
            Some(_) => None,
        })
    }
}

#[async_trait]
impl Reader for Arc<Cache> {
    async fn get(&self, key: &Bytes, freshness: Freshness) -> Result<Option<Held>, Status> {
        if let Some(live) = self.live()
            && let Some(answer) = self.proven_get(&live, key, freshness).await?
        {
            return Ok(answer);
        }
        self.direct().get(key, freshness).await
    }

    async fn scan(
        &self,
        range: KeyRange,
        freshness: Freshness,
        expected: Option<usize>,
        hint: &FilterHint,
    ) -> Result<Box<dyn Scan>, Status> {
        let live = if expected.is_some() { self.live() } else { self.filled().await };
        if let Some(live) = live
            && let Some((objects, revision)) = self.proven_snapshot(&live, &range, freshness, hint.is_paged).await?
        {
            return Ok(objects.scan(&range, revision, hint.labels, expected));
        }
        self.direct().scan(range, freshness, expected, hint).await
    }

    async fn follow(
        &self,
        range: KeyRange,
        after: Option<Revision>,
        hint: &FilterHint,
    ) -> Result<(Revision, Box<dyn Feed>), Status> {
        let mut joined = None;
        if let Some(live) = self.filled().await
            && let Some(start) = self.start_of_watch(&live, after).await?
        {
            joined = Subscription::to(live, &range, hint, start).map(|joined| (start, Source::Cache(joined)));
        } else if self.live().is_some() {
            // The backend is about to refuse it, and the cache must not step in.
            return self.direct().follow(range, after, hint).await;
        }
        let (position, source) = match joined {
            Some(joined) => joined,
            None => {
                self.direct().follow(range.clone(), after, hint).await.map(|(at, feed)| (at, Source::Backend(feed)))?
            }
        };
        Ok((position, Box::new(CacheFeed { cache: self.clone(), range, hint: hint.clone(), position, source })))
    }

    fn guess(&self, key: &Bytes) -> Option<Option<Held>> {
        Some(self.live()?.guess(key, &self.place))
    }

    fn announce(&self, key: &Bytes, value: &Bytes) {
        self.live().inspect(|live| live.announce(key, value));
    }

    fn note_commit(&self, key: &Bytes, value: Option<Bytes>, revision: Revision) {
        let live = self.live();
        self.last_written.fetch_max(revision.0, Relaxed);
        live.inspect(|live| live.note_commit(key, value, revision));
    }
}
