//! Watches pull: from the latest changes in memory, or from the log if they are further behind. None slows the writer.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::sync::{oneshot, watch};

use super::format::Span;
use super::read;
use super::reader::Reader;
use super::tail::Tail;
use crate::backend::shared_watch::{CompactedWatch, Open, SharedWatches, Start};
use crate::backend::{Change, Error, KeyRange, Revision, Update, Watch};

pub async fn start(
    shared: &SharedWatches,
    reader: Reader,
    tail: watch::Receiver<Tail>,
    range: KeyRange,
    after: Revision,
) -> Result<Box<dyn Watch>, Error> {
    let span = reader.view(Span::read).await?;
    if after.0 > span.latest {
        return Err(Error::FutureRevision);
    }
    // Revision 1 is the empty file, and no change.
    if after.0.max(1) < span.compacted {
        return Ok(Box::new(CompactedWatch));
    }
    let watched = range.clone();
    let open: Open = Box::new(move |after, _| {
        let (reader, tail, range) = (reader.clone(), tail.clone(), watched.clone());
        let watch = EmbeddedWatch {
            reader,
            tail,
            range,
            position: Ok(after),
            progress_wanted: false.into(),
            sleep: None,
            reading: None,
        };
        Box::pin(std::future::ready(Ok(Box::new(watch) as Box<dyn Watch>)))
    });
    shared.watch(range, Start { after, latest: Revision(span.latest), history: 0, reports_progress: true }, open).await
}

type LogRead = BoxFuture<'static, Result<(Vec<Change>, Revision), Error>>;

struct EmbeddedWatch {
    reader: Reader,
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

impl EmbeddedWatch {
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
                None => {
                    let (reader, range) = (self.reader.clone(), self.range.clone());
                    let read =
                        async move { reader.view(move |transaction| read::changes(transaction, &range, after)).await };
                    self.reading.get_or_insert_with(|| Box::pin(read)).await?
                }
            };
            self.reading = None;
            self.position = Ok(through);
            if !changes.is_empty() {
                return Ok(Update::Changes(changes));
            }
            if let Some(sleep) = &mut self.sleep {
                if self.progress_wanted.swap(false, Relaxed) {
                    return Ok(Update::Progress(through));
                }
                tokio::select! {
                    biased;
                    woken = sleep => (self.sleep, self.position) = (None, Ok(woken.unwrap_or(through).max(through))),
                    changed = self.tail.changed() => changed.map_err(|_| self.reader.file.closed())?,
                }
            }
        }
    }
}

#[async_trait]
impl Watch for EmbeddedWatch {
    async fn next(&mut self) -> Result<Update, Error> {
        self.advance().await.inspect_err(|error| self.position = Err(error.clone()))
    }

    fn request_progress(&self) -> bool {
        self.progress_wanted.store(true, Relaxed);
        true
    }
}
