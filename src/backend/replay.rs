//! Reads the history that a backend has retained.

use std::time::Duration;

use tokio::time::timeout;

use super::interface::{Backend, Change, Error, KeyRange, Read, Revision, Update, Watch};

/// A watch that is catching up drops a request for progress.
const ASK_AGAIN: Duration = Duration::from_millis(100);

/// The oldest revision that can be read, and the latest. It is searched for, since nothing records a compaction by etcdctl.
///
/// `key` is one that our user may read.
pub async fn retained(backend: &dyn Backend, key: &[u8]) -> Result<(Revision, Revision), Error> {
    let read = |at| backend.read(Read { at, limit: Some(0), ..Read::of(KeyRange::single(key)) });
    let latest = read(None).await?.latest;
    let (mut gone, mut kept) = (0, latest.0);
    while kept - gone > 1 {
        let middle = gone.midpoint(kept);
        match read(Some(Revision(middle))).await {
            Err(Error::Compacted) => gone = middle,
            outcome => kept = outcome.map(|_| middle)?,
        }
    }
    Ok((Revision(kept), latest))
}

/// The changes between two revisions.
pub struct Replay {
    /// `None` at the end.
    watch: Option<Box<dyn Watch>>,
    range: KeyRange,
    through: Revision,
}

impl Replay {
    pub async fn open(
        backend: &dyn Backend,
        range: KeyRange,
        after: Revision,
        through: Revision,
    ) -> Result<Self, Error> {
        if after >= through {
            return Ok(Self { watch: None, range, through });
        }
        let mut watch = backend.watch(range.clone(), after).await?;
        // Without progress, only a change shows that a revision has been reached. Each has one, to some key.
        if !watch.request_progress() {
            watch = backend.watch(KeyRange::all(), after).await?;
        }
        Ok(Self { watch: Some(watch), range, through })
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Change>>, Error> {
        while let Some(watch) = &mut self.watch {
            watch.request_progress();
            let Ok(update) = timeout(ASK_AGAIN, watch.next()).await else { continue };
            let (reached, mut changes) = match update? {
                Update::Progress(reached) => (Some(reached), Vec::new()),
                Update::Changes(changes) => (changes.last().map(|it| it.revision), changes),
            };
            self.watch.take_if(|_| reached >= Some(self.through));
            changes.retain(|it| it.revision <= self.through && self.range.contains(&it.key));
            if !changes.is_empty() {
                return Ok(Some(changes));
            }
        }
        Ok(None)
    }
}
