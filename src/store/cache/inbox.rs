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
    pub fn push(&self, transition: &Arc<Transition>, batch: Revision) -> bool {
        let mut queue = self.queue.lock();
        if transition.revision <= self.after || queue.end.is_some() {
            return false;
        }
        let is_first = queue.batch.replace(batch) != Some(batch);
        if is_first && queue.bytes > INBOX_BYTES {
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

    fn take(&self, through: Revision) -> Result<Option<FeedBatch>, End> {
        let mut queue = self.queue.lock();
        let whole = queue.transitions.partition_point(|transition| transition.revision <= through);
        if whole == 0 {
            return queue.end.clone().filter(|_| queue.transitions.is_empty()).map_or(Ok(None), Err);
        }
        let transitions: Vec<_> = queue.transitions.drain(..whole).collect();
        queue.bytes -= transitions.iter().map(|transition| transition.weight()).sum::<usize>();
        Ok(Some(FeedBatch { transitions, through }))
    }

    pub fn is_idle(&self) -> bool {
        let queue = self.queue.lock();
        queue.transitions.is_empty() && queue.end.is_none()
    }
}
