//! A backend that only reads: an etcd snapshot, a member's database file, or a backup. Its time stands still.

mod bolt;
mod file;
mod index;
mod mvcc;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Notify;

#[cfg(any(test, fuzzing))]
pub use self::bolt::Source;
use self::file::IndexedFile;
#[cfg(any(test, fuzzing))]
pub use self::mvcc::{index as index_etcd_file, value_of as value_of_etcd_record};
use super::embedded::BackupHeader;
use super::shared_watch::CompactedWatch;
use super::{Backend, BatchWrite, EndpointHealth, Error, KeyRange, Page, Read, Revision, Swap, Update, Watch, Write};

pub struct SnapshotFile(Arc<IndexedFile>);

impl SnapshotFile {
    /// Blocks while it checks the whole file.
    pub fn open(path: &Path) -> Result<Self, String> {
        IndexedFile::open(path).map(|file| Self(file.into())).map_err(|why| format!("{} {why}", path.display()))
    }

    /// `None` for a file of etcd.
    pub fn backup(&self) -> Option<&BackupHeader> {
        self.0.backup.as_ref()
    }

    pub fn has_any(&self, range: &KeyRange) -> bool {
        self.0.index.count(range, self.0.index.latest) > 0
    }

    /// The last revision at which a key that is gone can still be read.
    pub fn before_deletion(&self, key: &[u8]) -> Option<Revision> {
        self.0.index.deletion_of(key).filter(|it| *it > self.0.index.oldest).map(|it| Revision(it - 1))
    }

    /// Those that exist at its latest revision, in order.
    pub fn keys(&self) -> impl Iterator<Item = &Bytes> {
        self.0.index.at(&KeyRange::all(), self.0.index.latest).map(|(key, _)| key)
    }
}

#[async_trait]
impl Backend for SnapshotFile {
    async fn read(&self, read: Read) -> Result<Page, Error> {
        let file = self.0.clone();
        tokio::task::spawn_blocking(move || file.page(&read)).await.map_err(|it| Error::Unavailable(it.to_string()))?
    }

    async fn swap(&self, _: Write) -> Result<Swap, Error> {
        Err(Error::ReadOnly)
    }

    async fn load(&self, _: BatchWrite) -> Result<Revision, Error> {
        Err(Error::ReadOnly)
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Box<dyn Watch>, Error> {
        let (file, index) = (self.0.clone(), &self.0.index);
        let place = index.log.partition_point(|(revision, ..)| *revision <= after.0);
        match after.0.max(1) {
            after if after > index.latest => Err(Error::FutureRevision),
            after if after < index.oldest => Ok(Box::new(CompactedWatch)),
            _ => Ok(Box::new(FileWatch { file, range, place, progress_wanted: Notify::new() })),
        }
    }

    async fn compact(&self, _: Revision) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    async fn compacted(&self) -> Result<Option<Revision>, Error> {
        Ok(Some(Revision(self.0.index.oldest)).filter(|it| it.0 > 1))
    }

    async fn health(&self) -> Vec<EndpointHealth> {
        let kind = if self.backup().is_some() { "backup" } else { "etcd snapshot" };
        vec![EndpointHealth { endpoint: self.0.name.clone(), state: Ok(kind.to_owned()), space: None }]
    }

    async fn close(&self) {}
}

struct FileWatch {
    file: Arc<IndexedFile>,
    range: KeyRange,
    /// In the log.
    place: usize,
    progress_wanted: Notify,
}

#[async_trait]
impl Watch for FileWatch {
    async fn next(&mut self) -> Result<Update, Error> {
        tokio::task::consume_budget().await;
        let changes = self.file.changes(&self.range, &mut self.place)?;
        if !changes.is_empty() {
            return Ok(Update::Changes(changes));
        }
        self.progress_wanted.notified().await;
        Ok(Update::Progress(Revision(self.file.index.latest)))
    }

    fn request_progress(&self) -> bool {
        self.progress_wanted.notify_one();
        true
    }
}
