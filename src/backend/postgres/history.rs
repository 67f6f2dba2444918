//! One unbroken history of a database, and what this process knows only while that lasts.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::backend::tail::Tail;
use crate::backend::{Change, KeyRange, Revision};

const KEPT_COUNTS: usize = 256;

/// What `stowage.identify` says.
pub struct Identity {
    pub lineage: String,
    pub incarnation: String,
    pub cluster_id: i64,
}

pub struct History {
    /// How many came before it.
    pub number: u64,
    pub identity: Identity,
    /// The revision at which it was noticed. Earlier ones may be of another.
    pub floor: Revision,
    reached: AtomicI64,
    counts: Mutex<VecDeque<Count>>,
    /// From the first watch until an outage. Its number tells it from those before.
    tail: Mutex<Option<(u64, watch::Sender<Tail>)>>,
}

#[derive(Clone)]
pub struct Count {
    pub range: KeyRange,
    pub at: Revision,
    pub keys: i64,
}

impl History {
    pub fn new(before: Option<&Self>, identity: Identity, latest: Revision) -> Self {
        let (number, floor) = before.map_or((0, Revision(0)), |before| (before.number + 1, latest));
        let (counts, tail) = Default::default();
        Self { number, identity, floor, reached: latest.0.into(), counts, tail }
    }

    pub fn reached(&self) -> Revision {
        Revision(self.reached.load(Relaxed))
    }

    pub fn reach(&self, latest: Revision) {
        self.reached.fetch_max(latest.0, Relaxed);
    }

    /// That from which the least is left to count for this range.
    pub fn nearest_count(&self, range: &KeyRange) -> Option<Count> {
        let counts = self.counts.lock();
        let fitting = counts.iter().filter(|it| it.range.end == range.end && it.range.start <= range.start);
        fitting.max_by_key(|it| (&it.range.start, it.at)).cloned()
    }

    pub fn keep_count(&self, count: Count) {
        let mut counts = self.counts.lock();
        counts.retain(|it| it.range != count.range);
        counts.truncate(KEPT_COUNTS - 1);
        counts.push_front(count);
    }

    pub fn tail(&self, latest: Revision) -> (u64, watch::Receiver<Tail>) {
        let mut tail = self.tail.lock();
        let (number, sender) = tail.get_or_insert_with(|| (rand::random(), watch::Sender::new(Tail::at(latest))));
        (*number, sender.subscribe())
    }

    /// `None` while nothing is watched.
    pub fn followed(&self) -> Option<Revision> {
        self.tail.lock().as_ref().map(|(_, tail)| tail.borrow().latest())
    }

    /// These are all the changes of their revisions. They count only if they come next.
    pub fn append(&self, changes: Vec<Change>) {
        self.change_tail(|tail| {
            if changes.first().is_some_and(|first| first.revision.0 == tail.latest().0 + 1) {
                tail.extend(changes);
            }
        });
    }

    pub fn change_tail(&self, change: impl FnOnce(&mut Tail)) {
        if let Some((_, tail)) = &*self.tail.lock() {
            // The tail itself wakes the watches that a change concerns.
            tail.send_if_modified(|tail| {
                change(tail);
                false
            });
        }
    }

    pub fn end_watches(&self) {
        self.tail.lock().take();
    }
}
