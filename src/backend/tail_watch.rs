//! Watches pull: from the latest changes in memory, or from the log if they are further behind. None slows the writer.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::sync::{oneshot, watch};

use super::interface::{Change, Error, KeyRange, Revision, Update, Watch};
use super::shared_watch::{CompactedWatch, Open, SharedWatches, Start};
use super::tail::Tail;

/// Some of the changes after a revision, and the revision through which they are all.
pub type LogRead = BoxFuture<'static, Result<(Vec<Change>, Revision), Error>>;

/// Where a backend keeps its changes, one for each revision.
pub trait Log: Clone + Send + Sync + 'static {
    fn changes(&self, range: KeyRange, after: Revision) -> LogRead;

    /// Why the tail is no longer kept.
    fn why_ended(&self) -> Error;
}

/// A backend, as it has just been seen.
pub struct TailSource<L> {
    pub log: L,
    pub tail: watch::Receiver<Tail>,
    pub latest: Revision,
    pub compacted: Revision,
    /// As in [`Start`].
    pub history: u64,
}

impl<L: Log> TailSource<L> {
    pub async fn watch(
        self,
        shared: &SharedWatches,
        range: KeyRange,
        after: Revision,
    ) -> Result<Box<dyn Watch>, Error> {
        let Self { log, tail, latest, compacted, history } = self;
        if after > latest {
            return Err(Error::FutureRevision);
        }
        // Revision 1 is the empty backend, and no change.
        if after.max(Revision(1)) < compacted {
            return Ok(Box::new(CompactedWatch));
        }
        let watched = range.clone();
        let open: Open = Box::new(move |after, _| {
            let (log, tail, range) = (log.clone(), tail.clone(), watched.clone());
            let (position, progress_wanted) = (Ok(after), false.into());
            let watch = TailWatch { log, tail, range, position, progress_wanted, sleep: None, reading: None };
            Box::pin(std::future::ready(Ok(Box::new(watch) as Box<dyn Watch>)))
        });
        shared.watch(range, Start { after, latest, history, reports_progress: true }, open).await
    }
}

struct TailWatch<L> {
    log: L,
    tail: watch::Receiver<Tail>,
    range: KeyRange,
    /// The revision up to which all is delivered, or what ended the watch.
    position: Result<Revision, Error>,
    progress_wanted: AtomicBool,
    /// Until it is answered, the range has not changed since `position`.
    sleep: Option<oneshot::Receiver<Revision>>,
    /// Of the log after `position`. Kept here, so that frequent requests for progress do not start it over.
    reading: Option<LogRead>,
}

impl<L: Log> TailWatch<L> {
    async fn advance(&mut self) -> Result<Update, Error> {
        loop {
            let mut after = self.position.clone()?;
            let recent = {
                let tail = self.tail.borrow_and_update();
                if let Some(sleep) = &mut self.sleep {
                    let woken = sleep.try_recv().ok();
                    after = after.max(woken.unwrap_or(tail.latest()));
                    self.position = Ok(after);
                    self.sleep.take_if(|_| woken.is_some());
                }
                let recent = tail.changes(&self.range, after);
                if recent.as_ref().is_some_and(|(changes, _)| changes.is_empty()) {
                    self.sleep.get_or_insert_with(|| tail.sleep(self.range.clone()));
                }
                recent
            };
            let (changes, through) = match recent {
                Some(recent) => recent,
                None => self.reading.get_or_insert_with(|| self.log.changes(self.range.clone(), after)).await?,
            };
            self.reading = None;
            self.position = Ok(through);
            if !changes.is_empty() {
                return Ok(Update::Changes(changes));
            }
            if let Some(sleep) = &mut self.sleep {
                // A tail that is no longer kept says nothing of the present.
                if self.tail.has_changed().is_ok() && self.progress_wanted.swap(false, Relaxed) {
                    return Ok(Update::Progress(through));
                }
                tokio::select! {
                    biased;
                    woken = sleep => (self.sleep, self.position) = (None, Ok(woken.unwrap_or(through).max(through))),
                    changed = self.tail.changed() => changed.map_err(|_| self.log.why_ended())?,
                }
            }
        }
    }
}

#[async_trait]
impl<L: Log> Watch for TailWatch<L> {
    async fn next(&mut self) -> Result<Update, Error> {
        self.advance().await.inspect_err(|error| self.position = Err(error.clone()))
    }

    fn request_progress(&self) -> bool {
        self.progress_wanted.store(true, Relaxed);
        true
    }
}
