//! A store's identity, which its backups carry: the processes that have written to it, and how far each one got.
//!
//! One fixed ID would not do. A copy of the file, or a volume that was rolled back, would keep it and then diverge.

use bytes::{Buf, BufMut};

/// Older runs are forgotten.
const MAX_RUNS: usize = 1000;

/// A random number, which a process draws when it opens the file.
pub type RunId = u128;
/// The run of a read-only server, whose changes never reach the file.
pub const IN_MEMORY: RunId = 0;

/// Each run with its last revision, oldest first. Empty until the first write in format 2.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline(Vec<(RunId, i64)>);

impl Timeline {
    pub fn of(run: RunId, through: i64) -> Self {
        Self(vec![(run, through)])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes `run` the last one, unless it is already. `latest` is the revision before its first change.
    pub fn begin(&mut self, run: RunId, latest: i64) {
        if self.0.last().is_none_or(|(last, _)| *last != run) {
            self.end_at(latest);
            self.branch(run, latest);
        }
    }

    /// Adds a run, and leaves the end of the one before it as it is.
    pub fn branch(&mut self, run: RunId, latest: i64) {
        self.0.push((run, latest));
        self.0.drain(..self.0.len().saturating_sub(MAX_RUNS));
    }

    /// As a backup of revision `latest` carries it. The file does not keep the last run's revision up to date.
    pub fn at(mut self, latest: i64) -> Self {
        self.end_at(latest);
        self.0.retain(|(run, _)| *run != IN_MEMORY);
        self
    }

    fn end_at(&mut self, latest: i64) {
        if let Some((_, through)) = self.0.last_mut() {
            *through = latest;
        }
    }

    /// Whether this store has been in the state that `earlier` ends with.
    pub fn includes(&self, earlier: &Self) -> bool {
        earlier.0.last().is_some_and(|(last, end)| self.0.iter().any(|(run, through)| run == last && through >= end))
    }

    /// For those of installations, whose runs are keyspaces: whether they share some, and none of those has gone back.
    pub fn continues(&self, earlier: &Self) -> bool {
        let went_back = |(id, now): &(RunId, i64)| earlier.0.iter().any(|(same, then)| id == same && now < then);
        self.shares_a_run_with(earlier) && !self.0.iter().any(went_back)
    }

    pub fn shares_a_run_with(&self, other: &Self) -> bool {
        self.0.iter().any(|(run, _)| other.0.iter().any(|(same, _)| run == same))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (run, through) in &self.0 {
            bytes.put_u128(*run);
            bytes.put_i64(*through);
        }
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut runs = Vec::new();
        while !bytes.is_empty() {
            runs.push((bytes.try_get_u128().ok()?, bytes.try_get_i64().ok()?));
        }
        Some(Self(runs))
    }
}
