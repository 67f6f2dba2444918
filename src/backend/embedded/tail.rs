//! The latest changes, which the writer keeps in memory for watches.

use std::collections::VecDeque;

use crate::backend::{Change, KeyRange, Revision};

const TAIL_BYTES: usize = 1 << 20;

/// The latest changes, one for each revision.
pub struct Tail {
    /// The revision before the first of `changes`.
    base: Revision,
    changes: VecDeque<Change>,
    bytes: usize,
}

impl Tail {
    pub fn at(base: Revision) -> Self {
        Self { base, changes: VecDeque::new(), bytes: 0 }
    }

    pub fn latest(&self) -> Revision {
        self.changes.back().map_or(self.base, |change| change.revision)
    }

    pub fn extend(&mut self, changes: Vec<Change>) {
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
