//! The embedded backend: one redb file, for one process. A write is on the disk before it is answered or seen.

mod archive;
mod atomic_file;
mod backup;
mod damage;
mod file;
mod file_identity;
mod format;
mod group_commit;
mod migrate;
mod overlay;
mod range_state;
mod read;
mod reader;
mod restore;
mod rows;
mod salvage;
mod shrink;
mod succession;
#[cfg(test)]
mod tests;
mod timeline;
mod write;
mod writer;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Semaphore, oneshot};

pub use self::archive::{
    BackupError, BackupHeader, Decoder as BackupDecoder, Encoder as BackupEncoder, Record as BackupRecord,
    looks_like_backup, verify_backup,
};
pub use self::atomic_file::AtomicFile;
pub use self::backup::Backup;
pub use self::file::CACHE_BYTES as PAGE_CACHE_BYTES;
use self::file::{Access, DataFile, Disk};
use self::format::{Fault, MAX_WRITE_BYTES, Span};
use self::reader::Reader;
pub use self::restore::{NotRestored, Restore};
pub use self::salvage::salvage;
pub use self::succession::check_succession;
use self::write::size;
use self::writer::{Command, Reply, Writer};
use super::shared_watch::SharedWatches;
use super::tail::Tail;
use super::tail_watch::{Log, LogRead, TailSource};
use super::{Backend, BatchWrite, EndpointHealth, Error, KeyRange, Page, Read, Revision, Space, Swap, Watch, Write};
use crate::budget::Pool;

/// Further writes wait their turn.
const MAX_QUEUED: usize = 1024;
/// With less than this free, a large object no longer fits.
const FULL_DISK_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EmbeddedOptions {
    pub path: PathBuf,
    /// `None` keeps all history.
    pub compaction_interval: Option<Duration>,
}

pub struct Embedded {
    reader: Reader,
    tail: tokio::sync::watch::Receiver<Tail>,
    watches: SharedWatches,
    queue_room: Arc<Semaphore>,
}

impl Embedded {
    /// Opens the file, or creates it and its directory. Blocks.
    pub fn open(options: EmbeddedOptions) -> Result<Self, String> {
        Self::open_on(options, Box::new(file::plain_disk))
    }

    /// Never creates or changes the file: whatever is written stays in memory.
    pub fn open_untouched(path: PathBuf) -> Result<Self, String> {
        Self::start(EmbeddedOptions { path, compaction_interval: None }, Access::Read)
    }

    /// The changes that are held for watches count toward this pool.
    pub fn count_watches_in(&self, pool: &Arc<Pool>) {
        self.watches.count_in(pool);
    }

    /// The latest state, labelled with the cluster's name.
    pub async fn backup(&self, cluster: &str) -> Result<Backup, Error> {
        let cluster = cluster.to_owned();
        self.reader.attempt(move |file| Backup::start(file.clone(), cluster.clone())).await
    }

    /// How often a key has been written since its creation, and when last.
    pub async fn key_version(&self, key: bytes::Bytes) -> Result<Option<(i64, Revision)>, Error> {
        let row =
            self.reader.view(move |transaction| format::key(&transaction.open_table(format::KEYS)?, &key)).await?;
        Ok(row.map(|row| (row.version.cast_signed(), Revision(row.modified))))
    }

    /// How many more bytes the file's disk takes. Costs one `statvfs`.
    pub fn free_space(&self) -> Option<u64> {
        let disk = rustix::fs::statvfs(&self.reader.file.path).ok()?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn open_on(options: EmbeddedOptions, disk: Disk) -> Result<Self, String> {
        Self::start(options, Access::Write(disk))
    }

    fn start(options: EmbeddedOptions, access: Access) -> Result<Self, String> {
        let file = Arc::new(DataFile::open(options.path, access)?);
        let (commands, inbox) = mpsc::channel();
        let tail = Writer::start(file.clone(), inbox, options.compaction_interval)?;
        Ok(Self {
            reader: Reader { file, commands },
            tail,
            watches: SharedWatches::default(),
            queue_room: Arc::new(Semaphore::new(MAX_QUEUED)),
        })
    }

    async fn submit<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Error> {
        let room = self.queue_room.clone().acquire_owned().await.expect("the semaphore is never closed");
        let (sender, answer) = oneshot::channel();
        let file = &self.reader.file;
        self.reader.commands.send(command(Reply::new(sender, room))).map_err(|_| file.closed())?;
        answer.await.unwrap_or_else(|_| Err(Error::OutcomeUnknown(file.describe("the writer has stopped"))))
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        let _ = self.reader.commands.send(Command::Close);
    }
}

impl Log for Reader {
    fn changes(&self, range: KeyRange, after: Revision) -> LogRead {
        let reader = self.clone();
        Box::pin(async move { reader.view(move |transaction| read::changes(transaction, &range, after)).await })
    }

    fn why_ended(&self) -> Error {
        self.file.closed()
    }
}

#[async_trait]
impl Backend for Embedded {
    async fn read(&self, read: Read) -> Result<Page, Error> {
        self.reader.attempt(move |file| file.view_ranges(|view, recent| read::page(view, recent, &read))).await
    }

    async fn swap(&self, write: Write) -> Result<Swap, Error> {
        if size(&write) > MAX_WRITE_BYTES {
            return Err(Error::TooLarge);
        }
        self.submit(|reply| Command::Swap(write, reply)).await
    }

    async fn load(&self, load: BatchWrite) -> Result<Revision, Error> {
        self.submit(|reply| Command::BatchWrite(load, reply)).await
    }

    async fn watch(&self, range: KeyRange, after: Revision) -> Result<Box<dyn Watch>, Error> {
        let span = self.reader.view(Span::read).await?;
        let (latest, compacted) = (Revision(span.latest), Revision(span.compacted));
        let source = TailSource { log: self.reader.clone(), tail: self.tail.clone(), latest, compacted, history: 0 };
        source.watch(&self.watches, range, after).await
    }

    async fn compact(&self, revision: Revision) -> Result<(), Error> {
        self.submit(|reply| Command::Compact(revision, reply)).await
    }

    async fn compacted(&self) -> Result<Option<Revision>, Error> {
        let span = self.reader.view(Span::read).await?;
        Ok((span.compacted > 0).then_some(Revision(span.compacted)))
    }

    async fn health(&self) -> Vec<EndpointHealth> {
        let probe = |file: &Arc<DataFile>| {
            file.check_in_place().map_err(Fault::Refused)?;
            file.view(Span::read)
        };
        let state = match self.reader.attempt(probe).await {
            Ok(_) => Ok(format!("format {}", format::VERSION)),
            Err(error) => Err(error.to_string()),
        };
        let (path, free) = (&self.reader.file.path, self.free_space());
        let space = tokio::fs::metadata(path).await.ok().map(|file| Space {
            size: file.len(),
            in_use: None,
            quota: free.map(|free| file.len().saturating_add(free)),
            alarms: Vec::from_iter(free.filter(|free| *free < FULL_DISK_BYTES).map(|_| Space::FULL.to_owned())),
        });
        vec![EndpointHealth { endpoint: path.display().to_string(), state, space }]
    }

    async fn close(&self) {
        let _ = self.reader.commands.send(Command::Close);
        // The writer holds the other end until it has released the file.
        let _ = self.tail.clone().wait_for(|_| false).await;
    }
}
