//! Serves all the watches of one range from one watch of the backend, and catches up once for all that are behind.
//!
//! A watch here is only a position in a log that its group shares, so one that is not read holds nothing of its own.

mod group;
mod groups;
mod log;
#[cfg(test)]
mod tests;
mod upstream;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use self::group::{Group, Id};
use self::groups::Groups;
use self::upstream::Upstream;
pub use self::upstream::{Open, Purpose};
use super::interface::{Error, KeyRange, Revision, Update, Watch};
use crate::budget::Pool;

/// From further back than this, the live watch starts at the latest revision and leaves the rest to a catch-up.
const NEAR_REVISIONS: i64 = 32;

/// What the backend has said of a new watch, whose start it has reached and not compacted.
pub struct Start {
    pub after: Revision,
    pub latest: Revision,
    /// It changes whenever the cluster may have become another. Watches share nothing across that.
    pub history: u64,
    pub reports_progress: bool,
}

#[derive(Default)]
pub struct SharedWatches(Arc<Groups>);

impl SharedWatches {
    /// Has the changes that are held count toward a pool, and keeps them within it.
    pub fn count_in(&self, pool: &Arc<Pool>) {
        self.0.count_in(pool);
    }

    /// `open` is used only if nobody watches the range yet.
    pub async fn watch(&self, range: KeyRange, start: Start, open: Open) -> Result<Box<dyn Watch>, Error> {
        let Start { after, latest, history, reports_progress } = start;
        // Revision 1 is the empty backend, and no change.
        let after = after.max(Revision(1));
        // Without progress, a catch-up cannot tell that it is done until the next change.
        let head = if reports_progress && latest.0 - after.0 > NEAR_REVISIONS { latest } else { after };
        let (id, reader) = self.0.join((range.start, range.end, history), after, |id| {
            let (group, stop) = (Group::new(head, reports_progress), CancellationToken::new());
            let upstream = Upstream { groups: self.0.clone(), id, signals: group.signals.clone(), open };
            tokio::spawn(stop.clone().run_until_cancelled_owned(upstream.run(head)));
            (group, stop.drop_guard())
        });
        let watch = SharedWatch { groups: self.0.clone(), id, reader, resumptions: AtomicU64::new(0) };
        watch.take_resumed();
        watch.group(|group| group.signals.clone()).opened.cancelled().await;
        match watch.group(|group| group.end().cloned()) {
            Some(error @ (Error::Unavailable(_) | Error::Restored(_))) => Err(error),
            _ => Ok(Box::new(watch)),
        }
    }
}

struct SharedWatch {
    groups: Arc<Groups>,
    id: Id,
    reader: Id,
    /// Those of the group that have been reported.
    resumptions: AtomicU64,
}

impl SharedWatch {
    fn group<T>(&self, work: impl FnOnce(&mut Group) -> T) -> T {
        self.groups.with(self.id, work).expect("a group lasts as long as it has a reader")
    }
}

#[async_trait]
impl Watch for SharedWatch {
    async fn next(&mut self) -> Result<Update, Error> {
        // A reader with a long backlog must not keep its thread.
        tokio::task::consume_budget().await;
        std::future::poll_fn(|cx| self.group(|group| group.poll(self.reader, cx.waker()))).await
    }

    fn request_progress(&self) -> bool {
        self.group(|group| group.request_progress(self.reader))
    }

    fn take_resumed(&self) -> bool {
        let resumptions = self.group(|group| group.resumptions);
        self.resumptions.swap(resumptions, Relaxed) != resumptions
    }
}

impl Drop for SharedWatch {
    fn drop(&mut self) {
        self.groups.leave(self.id, self.reader);
    }
}

/// A watch whose start has been compacted.
pub struct CompactedWatch;

#[async_trait]
impl Watch for CompactedWatch {
    async fn next(&mut self) -> Result<Update, Error> {
        Err(Error::Compacted)
    }

    fn request_progress(&self) -> bool {
        false
    }
}
