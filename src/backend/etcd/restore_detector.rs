//! Notices that a cluster was restored or replaced, also if it has passed its old revision again.
//!
//! Each revision takes an entry of the raft log, so within one history the log's lead over the revision never falls.
//! A restore keeps the snapshot's revision and starts the log anew.

use parking_lot::Mutex;

use crate::backend::Revision;

/// What a member said in three calls: a linearizable read, its status, and another such read.
#[derive(Clone, Copy)]
pub struct Sample {
    pub cluster_id: u64,
    pub before: Revision,
    /// `None` if the member does not tell.
    pub raft_index: Option<i64>,
    pub after: Revision,
}

/// One unbroken history, as far as it is known.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// How many restores have been noticed.
    pub number: u64,
    /// The revision at which the last one was noticed. Earlier ones may be of another history.
    pub floor: i64,
    cluster_id: Option<u64>,
    reached: i64,
    least_lead: Option<i64>,
}

#[derive(Default)]
pub struct RestoreDetector(Mutex<History>);

impl RestoreDetector {
    pub fn history(&self) -> History {
        *self.0.lock()
    }

    /// `known` is the era from before the first of the calls: what others have learnt since may be newer than they are.
    pub fn observe(&self, known: History, seen: Sample) -> History {
        let lead_over = |revision: Revision| seen.raft_index.map(|index| index.saturating_sub(revision.0));
        let is_restored = known.cluster_id.is_some_and(|id| id != seen.cluster_id)
            || seen.before.0 < known.reached
            || lead_over(seen.before).is_some_and(|most| Some(most) < known.least_lead);
        let mut history = self.0.lock();
        if history.number != known.number {
            return *history;
        }
        if is_restored {
            *history = History { number: history.number + 1, floor: seen.before.0, ..History::default() };
        }
        history.cluster_id = Some(seen.cluster_id);
        history.reached = history.reached.max(seen.after.0);
        history.least_lead = history.least_lead.max(lead_over(seen.after));
        *history
    }
}
