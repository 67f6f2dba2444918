//! The changes that wait for one watcher of a cache.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::backend::Revision;
use crate::object::{Reason, Status};
use crate::store::reader::{FeedBatch, Transition};

/// How far a watcher may fall behind.
const INBOX_BYTES: usize = 16 << 20;
/// A watcher takes up to the revision that passes this. What it has taken is no longer counted.
const BATCH_BYTES: usize = 512 << 10;

/// Why a cache has no more for a watcher.
#[derive(Clone)]
pub enum End {
    Failed(Status),
    /// The backend has the rest.
    Detached,
}

pub struct Inbox {
    after: Revision,
    /// The cache's revision when the watcher came. What it missed until then need not wait for a release.
    joined: Revision,
    queue: Mutex<Queue>,
    ready: Notify,
}

#[derive(Default)]
struct Queue {
    transitions: VecDeque<Arc<Transition>>,
    bytes: usize,
    /// The last revision of the latest batch that brought something.
    batch: Option<Revision>,
    /// It is among those that the next release wakes.
    is_due: bool,
    end: Option<End>,
}

impl Inbox {
    /// `missed` are the changes from `after` to `joined`.
    pub fn new(after: Revision, joined: Revision, missed: VecDeque<Arc<Transition>>) -> Arc<Self> {
        let bytes = missed.iter().map(|transition| transition.weight()).sum();
        let queue = Queue { transitions: missed, bytes, ..Queue::default() }.into();
        Arc::new(Self { after, joined, queue, ready: Notify::new() })
    }

    /// Whether it has to be added to those that the next release wakes. One batch always fits, however large.
    ///
    /// While the watches' memory `is_short`, a watcher may fall only as far behind as the cache's history goes.
    pub fn push(&self, transition: &Arc<Transition>, batch: Revision, is_short: bool) -> bool {
        let mut queue = self.queue.lock();
        if transition.revision <= self.after || queue.end.is_some() {
            return false;
        }
        let is_first = queue.batch.replace(batch) != Some(batch);
        let is_past_history = || queue.transitions.front().is_some_and(|oldest| oldest.is_counted());
        if is_first && (queue.bytes > INBOX_BYTES || is_short && is_past_history()) {
            let why = "the watcher has fallen too far behind; resume the watch from its last version";
            let refusal = Status::new(Reason::TooManyRequests, why).with(|it| it.retry_after_seconds = Some(1));
            *queue = Queue { end: Some(End::Failed(refusal)), ..Queue::default() };
        } else {
            queue.bytes += transition.weight();
            queue.transitions.push_back(transition.clone());
        }
        !std::mem::replace(&mut queue.is_due, true)
    }

    pub fn wake(&self) {
        self.queue.lock().is_due = false;
        self.ready.notify_one();
    }

    pub fn end(&self, end: &End) {
        self.queue.lock().end.get_or_insert_with(|| end.clone());
        self.ready.notify_one();
    }

    /// `released` gives the revision up to which changes may go out. The end comes after the last of them.
    pub async fn next(&self, released: impl Fn() -> Revision) -> Result<FeedBatch, End> {
        loop {
            match self.take(released().max(self.joined))? {
                Some(batch) => return Ok(batch),
                None => self.ready.notified().await,
            }
        }
    }

    fn take(&self, mut through: Revision) -> Result<Option<FeedBatch>, End> {
        let mut queue = self.queue.lock();
        let (mut whole, mut bytes) = (0, 0);
        while let Some(next) = queue.transitions.get(whole).filter(|next| next.revision <= through) {
            (whole, bytes) = (whole + 1, bytes + next.weight());
            if bytes >= BATCH_BYTES {
                through = next.revision;
            }
        }
        if whole == 0 {
            return queue.end.clone().filter(|_| queue.transitions.is_empty()).map_or(Ok(None), Err);
        }
        let transitions: Vec<_> = queue.transitions.drain(..whole).collect();
        queue.bytes -= bytes;
        Ok(Some(FeedBatch { transitions, through }))
    }

    pub fn is_idle(&self) -> bool {
        let queue = self.queue.lock();
        queue.transitions.is_empty() && queue.end.is_none()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::budget::Pool;

    #[test]
    fn while_memory_is_short_only_a_watcher_that_is_past_the_history_is_ended() {
        for (is_past_history, is_short) in [(false, true), (true, false), (true, true)] {
            let (pool, inbox) = (Pool::new("", "", 1), Inbox::new(Revision(1), Revision(1), VecDeque::new()));
            for revision in [2, 3].map(Revision) {
                let transition = Arc::new(Transition::new(revision, None, None));
                inbox.push(&transition, revision, is_short);
                if is_past_history {
                    transition.count_in(&pool);
                }
            }
            let taken = inbox.next(|| Revision(3)).now_or_never().unwrap().map(|batch| batch.transitions.len());
            assert_eq!((taken.ok(), pool.used()), ((!is_past_history || !is_short).then_some(2), 0));
        }
    }
}
