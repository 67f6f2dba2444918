//! The memory that one write takes: the trees of what it sends and of the object that it finds.
//!
//! Each tree is counted before it is built.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::budget::{Memory, Share};
use crate::object::json::{self, HasRoom, Weight, scan};
use crate::object::{Object, Status};

/// What a tree may grow by before that is counted.
const GROWTH_STEP: usize = 128 << 10;

/// Clones count together, until the last is dropped. The default counts nothing, and is for the server's own writes.
#[derive(Clone, Default)]
pub struct Footprint(Option<Arc<Mutex<Counted>>>);

struct Counted {
    memory: Arc<Memory>,
    sent: Weight,
    /// `None` until the first attempt.
    current: Option<Weight>,
    /// What copies and defaults have added to the tree.
    added: usize,
    share: Share,
    /// The pass for a write that has no room in the buffer, and its share of the whole.
    overdraft: Option<(Share, Share)>,
}

impl Footprint {
    pub fn new(memory: &Arc<Memory>) -> Self {
        let (share, (sent, current)) = (memory.requests.empty_share(), Default::default());
        Self(Some(Arc::new(Counted { memory: memory.clone(), sent, current, added: 0, share, overdraft: None }.into())))
    }

    pub fn count_sent(&self, sent: Weight) -> Result<(), Status> {
        self.count(|counted| {
            counted.sent = sent;
            counted.check_possible()
        })
    }

    /// Once for each attempt. A terminating object can lose its finalizers, whatever the budget was when it was written.
    pub fn count_current(&self, current: Option<&Object>) -> Result<(), Status> {
        let is_terminating = |it: &Object| scan::at(it.json(), &["metadata", "deletionTimestamp"]).is_some();
        self.count(|counted| {
            if counted.current.replace(current.map(|it| json::weigh(it.json())).unwrap_or_default()).is_some() {
                counted.added = 0;
            }
            counted.check_possible().or_else(|refusal| current.filter(|it| is_terminating(it)).map(drop).ok_or(refusal))
        })
    }

    /// For work that adds to a tree, and stops once it is told that there is no room.
    pub fn count_growth<T>(&self, work: impl FnOnce(&mut HasRoom<'_>) -> T) -> Result<T, Status> {
        let (mut uncounted, mut verdict) = (0, Ok(()));
        let outcome = work(&mut |bytes| {
            uncounted += bytes;
            if uncounted > GROWTH_STEP && verdict.is_ok() {
                verdict = self.count(|counted| {
                    counted.added += std::mem::take(&mut uncounted);
                    counted.check_possible()
                });
            }
            verdict.is_ok()
        });
        verdict.map(|()| outcome)
    }

    /// Any object can be deleted, whatever the budget was when it was written.
    pub fn count_deleted(&self, current: &Object) -> Result<(), Status> {
        self.count(|counted| {
            counted.current = Some(json::weigh(current.json()));
            Ok(())
        })
    }

    /// For while the write waits for its caller, when it is counted among those that do.
    pub fn give_back(&self) {
        if let Some(counted) = &self.0 {
            let counted = &mut *counted.lock();
            counted.share.give_back();
            counted.overdraft = None;
        }
    }

    /// Counts again what was given back.
    pub fn take_back(&self) -> Result<(), Status> {
        self.count(|_| Ok(()))
    }

    fn count(&self, change: impl FnOnce(&mut Counted) -> Result<(), Status>) -> Result<(), Status> {
        let Some(counted) = &self.0 else { return Ok(()) };
        let counted = &mut *counted.lock();
        change(counted)?;
        counted.grow()
    }
}

impl Counted {
    /// The result is a third tree, about as large as the larger of the two.
    fn check_possible(&self) -> Result<(), Status> {
        let (sent, current) = (self.sent.tree + self.added, self.current.unwrap_or_default().tree);
        let (needed, for_calls) = (sent + current + sent.max(current), self.memory.for_calls());
        if needed <= for_calls {
            return Ok(());
        }
        let what =
            format!("the write needs {needed} bytes of memory, and the budget has {for_calls} for all calls together");
        let advice = "raise it, or give the object fewer lists and maps";
        Err(Status::past_limit(what, "memoryBudget", self.memory.budget, advice))
    }

    /// One write at a time may go past the buffer. Otherwise one that is larger could never pass, and requests that
    /// wait for their turn could fill the buffer and leave no room for the one whose turn it is.
    fn grow(&mut self) -> Result<(), Status> {
        let bytes = self.added + self.current.iter().chain([&self.sent]).map(|it| it.tree + it.text).sum::<usize>();
        let in_all = (2 * bytes).min(self.memory.for_one_call());
        let (_, share) = match &mut self.overdraft {
            Some(overdraft) => overdraft,
            None => {
                let Err(full) = self.share.grow_to(bytes) else { return Ok(()) };
                let pass = self.memory.overdraft.take(1).map_err(|_| full)?;
                self.share.give_back();
                self.overdraft.insert((pass, self.memory.other.empty_share()))
            }
        };
        Ok(share.grow_to(in_all)?)
    }
}

impl std::fmt::Debug for Footprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Footprint")
    }
}
