//! The keys of the source that have changed since they were copied.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::backend::{Read, Revision, Update, Watch};
use crate::keyspace::error::Error;
use crate::keyspace::location::OpenLocation;

/// etcd drops a request for progress while the watch is behind, so it is made again.
const PROGRESS_WAIT: Duration = Duration::from_millis(10);
const PROGRESS_TRIES: usize = 20;

pub struct DirtyKeys {
    keys: Mutex<BTreeSet<Bytes>>,
    /// Every change up to here has been noted.
    through: watch::Sender<Revision>,
    last_put: AtomicI64,
    progress_wanted: Notify,
    has_progress: AtomicBool,
}

impl DirtyKeys {
    pub fn after(revision: Revision) -> Self {
        let (keys, last_put, progress_wanted) = Default::default();
        Self { keys, through: watch::Sender::new(revision), last_put, progress_wanted, has_progress: true.into() }
    }

    /// Runs until the watch fails.
    pub async fn follow(&self, source: &OpenLocation, mut watch: Box<dyn Watch>) -> Error {
        loop {
            let update = tokio::select! {
                update = watch.next() => update,
                () = self.progress_wanted.notified() => {
                    self.has_progress.store(watch.request_progress(), Relaxed);
                    continue;
                }
            };
            let through = match update {
                Err(error) => return source.cluster.error(error),
                Ok(Update::Progress(through)) => through,
                Ok(Update::Changes(changes)) => changes.into_iter().fold(Revision(0), |_, change| {
                    self.last_put.fetch_max(change.value.map_or(0, |_| change.revision.0), Relaxed);
                    self.note([change.key]);
                    change.revision
                }),
            };
            self.through.send_modify(|known| *known = through.max(*known));
        }
    }

    pub fn note(&self, keys: impl IntoIterator<Item = Bytes>) {
        self.keys.lock().extend(keys);
    }

    pub fn take(&self) -> Vec<Bytes> {
        Vec::from_iter(std::mem::take(&mut *self.keys.lock()))
    }

    pub fn has_put_after(&self, revision: Revision) -> bool {
        self.last_put.load(Relaxed) > revision.0
    }

    /// Returns once every key that was written up to `revision` has been noted. A deletion may still be on its way.
    pub async fn catch_up(&self, source: &OpenLocation, revision: Revision) -> Result<(), Error> {
        let mut through = self.through.subscribe();
        for _ in 0..PROGRESS_TRIES {
            self.progress_wanted.notify_one();
            if timeout(PROGRESS_WAIT, through.wait_for(|through| *through >= revision)).await.is_ok() {
                return Ok(());
            }
            if !self.has_progress.load(Relaxed) {
                break;
            }
        }
        // Slower, since etcd reads every value for it.
        let modified_after = Some(*through.borrow());
        let page = source.cluster.read(Read { keys_only: true, modified_after, ..Read::of(source.range()) }).await?;
        self.note(page.entries.into_iter().map(|entry| entry.key));
        Ok(())
    }
}
