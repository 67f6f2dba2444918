//! The keys of the source that have changed since they were copied.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::backend::{Revision, Update, Watch};
use crate::keyspace::error::Error;
use crate::keyspace::location::OpenLocation;

#[derive(Default)]
pub struct DirtyKeys {
    keys: Mutex<BTreeSet<Bytes>>,
    /// Every change up to this cut has been noted.
    last_cut: watch::Sender<Option<Revision>>,
    last_put: AtomicI64,
}

impl DirtyKeys {
    /// Runs until the watch fails.
    pub async fn follow(&self, source: &OpenLocation, mut watch: Box<dyn Watch>) -> Error {
        let marker = source.marker();
        loop {
            let changes = match watch.next().await {
                Err(error) => return source.cluster.error(error),
                Ok(Update::Progress(_)) => continue,
                Ok(Update::Changes(changes)) => changes,
            };
            for change in changes {
                if change.key != marker {
                    self.last_put.fetch_max(change.value.map_or(0, |_| change.revision.0), Relaxed);
                    self.note([change.key]);
                } else if change.value.is_some() {
                    self.last_cut.send_replace(Some(source.cut_of(change.revision)));
                }
            }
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

    /// Returns once every change up to `cut` has been noted.
    pub async fn reach(&self, cut: Revision) {
        let _ = self.last_cut.subscribe().wait_for(|last| *last >= Some(cut)).await;
    }
}
