//! The watch cache of one stored resource. It answers only what it can prove, and leaves the rest to the backend.

mod feed;
mod freshness;
mod inbox;
mod objects;
mod pacing;
mod reads;
mod reflector;
mod state;
mod watchers;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::direct::Direct;
use super::place::Place;
use crate::backend::Revision;
use crate::budget::Pool;
use crate::object::Status;
use crate::offload;
use reflector::Phase;
use state::CacheState;

/// How long a whole list or a watch waits for the cache to fill, before it goes to the backend by itself.
const FILL_PATIENCE: Duration = Duration::from_secs(5);

pub struct Cache {
    place: Arc<Place>,
    budget: Arc<Pool>,
    phase: watch::Sender<Phase>,
    last_written: AtomicI64,
    without_progress_until: Mutex<Instant>,
    /// The reflector stops when the store and its last watcher are gone.
    stop: DropGuard,
}

impl Cache {
    pub fn new(place: Arc<Place>, budget: Arc<Pool>) -> Arc<Self> {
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
            Phase::Live(live) => return Some(live.clone()),
            phase if !is_due(phase) => return None,
            _ => {}
        }
        let start = |phase: &mut Phase| is_due(phase).then(|| *phase = Phase::Filling).is_some();
        if self.phase.send_if_modified(start) {
            // An earlier write may be of a state that the backend has lost, and the new list has all that it has not.
            self.last_written.store(0, Relaxed);
            let reflector = reflector::keep(self.place.clone(), self.budget.clone(), self.phase.clone());
            tokio::spawn(self.stop.token().clone().run_until_cancelled_owned(offload::movable(reflector)));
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
