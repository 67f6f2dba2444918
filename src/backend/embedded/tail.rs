//! The latest changes, which the writer keeps in memory for watches.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::backend::{Change, KeyRange, Revision};

const TAIL_BYTES: usize = 1 << 20;

/// The latest changes, one for each revision.
pub struct Tail {
    /// The revision before the first of `changes`.
    base: Revision,
    changes: VecDeque<Change>,
    bytes: usize,
    /// The watches that have had everything. A kube-apiserver has dozens, of which a write concerns one.
    sleepers: Mutex<Vec<(KeyRange, oneshot::Sender<Revision>)>>,
}

impl Tail {
    pub fn at(base: Revision) -> Self {
        Self { base, changes: VecDeque::new(), bytes: 0, sleepers: Mutex::default() }
    }

    pub fn latest(&self) -> Revision {
        self.changes.back().map_or(self.base, |change| change.revision)
    }

    /// Answers at the next change of `range`, with a revision up to which it has had none.
    pub fn sleep(&self, range: KeyRange) -> oneshot::Receiver<Revision> {
        let ((waker, woken), mut sleepers) = (oneshot::channel(), self.sleepers.lock());
        if sleepers.len() == sleepers.capacity() {
            sleepers.retain(|(_, waker)| !waker.is_closed());
        }
        sleepers.push((range, waker));
        woken
    }

    /// Forgets all changes, where some up to `base` may have been missed.
    pub fn restart(&mut self, base: Revision) {
        self.wake(|_| true);
        *self = Self::at(base);
    }

    fn wake(&mut self, is_changed: impl Fn(&KeyRange) -> bool) {
        let quiet_through = self.latest();
        for (_, waker) in self.sleepers.get_mut().extract_if(.., |(range, _)| is_changed(range)) {
            let _ = waker.send(quiet_through);
        }
    }

    pub fn extend(&mut self, changes: Vec<Change>) {
        self.wake(|range| changes.iter().any(|change| range.contains(&change.key)));
        self.bytes += changes.iter().map(Change::weight).sum::<usize>();
        self.changes.extend(changes);
        while self.bytes > TAIL_BYTES
            && let Some(oldest) = self.changes.pop_front()
        {
            self.bytes -= oldest.weight();
            self.base = oldest.revision;
        }
    }

    /// As `read::changes`, or `None` if `after` is too far back.
    pub fn changes(&self, range: &KeyRange, after: Revision) -> Option<(Vec<Change>, Revision)> {
        let seen = usize::try_from(after.0 - self.base.0).ok()?;
        let changes = self.changes.iter().skip(seen).filter(|change| range.contains(&change.key));
        // A reader of the file can be a moment ahead of the tail.
        Some((changes.cloned().collect(), self.latest().max(after)))
    }
}
