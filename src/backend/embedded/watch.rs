//! Watches pull: from the latest changes in memory, or from the log if they are further behind. None slows the writer.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use tokio::sync::{oneshot, watch};

use super::format::Span;
use super::read;
use super::reader::Reader;
use super::tail::Tail;
use crate::backend::{Error, KeyRange, Revision, Update, Watch};

pub struct EmbeddedWatch {
    reader: Reader,
    tail: watch::Receiver<Tail>,
    range: KeyRange,
    /// The revision up to which all is delivered, or what ended the watch.
    position: Result<Revision, Error>,
    progress_wanted: AtomicBool,
    /// Until it is answered, the range has not changed since `position`.
    sleep: Option<oneshot::Receiver<Revision>>,
}

impl EmbeddedWatch {
    pub(super) fn new(
        reader: Reader,
        tail: watch::Receiver<Tail>,
        range: KeyRange,
        after: Revision,
        span: Span,
    ) -> Self {
        // Revision 1 is the empty file, and no change.
        let after = after.max(Revision(1));
        let position = if after.0 < span.compacted { Err(Error::Compacted) } else { Ok(after) };
        Self { reader, tail, range, position, progress_wanted: AtomicBool::new(false), sleep: None }
    }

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
                    let range = self.range.clone();
                    self.reader.view(move |transaction| read::changes(transaction, &range, after)).await?
                }
            };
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
