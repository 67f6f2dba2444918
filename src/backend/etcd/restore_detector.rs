//! Notices that a cluster was restored or replaced, also if it has passed its old revision again.

use parking_lot::Mutex;

use super::status::HistorySample;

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
    pub fn observe(&self, known: History, seen: HistorySample) -> History {
        let is_restored =
            known.cluster_id.is_some_and(|id| seen.contradicts(id, known.least_lead)) || seen.before.0 < known.reached;
        let mut history = self.0.lock();
        if history.number != known.number {
            return *history;
        }
        if is_restored {
            *history = History { number: history.number + 1, floor: seen.before.0, ..History::default() };
        }
        history.cluster_id = Some(seen.cluster_id);
        history.reached = history.reached.max(seen.after.0);
        history.least_lead = history.least_lead.max(seen.least_lead());
        *history
    }
}
