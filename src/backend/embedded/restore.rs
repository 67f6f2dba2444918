//! Makes a data file from a backup. Whatever is in its place stays there until the new file is whole and on the disk.

use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Seek};
use std::ops::Bound::Unbounded;
use std::path::Path;

use redb::backends::FileBackend;
use redb::{Database, StorageBackend};

use super::archive::{BackupError, BackupHeader, Decoder, MAX_REVISION, looks_like_backup};
use super::atomic_file::{self, AtomicFile};
use super::file::{self, Access, DataFile};
use super::format::{self, DEADLINES, Fault, KEYS, STATE, Span, VALUES};
use super::timeline::Timeline;
use crate::backend::Revision;

const TRANSACTION_BYTES: usize = 8 << 20;
pub(super) const BUMP: u64 = 1_000_000_000;
/// More than a file can commit, so that a second restore of one backup also starts above all that the first has served.
const BUMP_PER_MILLISECOND: u64 = 100;

pub struct Restore<'a> {
    pub backup: &'a File,
    pub target: &'a Path,
    pub replace: bool,
    /// How far to raise the revision. `None` is far enough.
    pub bump: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum NotRestored {
    #[error("the backup {0}")]
    Backup(#[from] BackupError),
    #[error("exists")]
    Exists,
    #[error("is in use: stop its server first")]
    InUse,
    #[error("is a backup, and no data file")]
    IsBackup,
    #[error("cannot have a revision above {MAX_REVISION}")]
    RevisionTooLarge,
    #[error("cannot be written: {0}")]
    Unwritable(String),
}

fn unwritable(error: impl Display) -> NotRestored {
    NotRestored::Unwritable(error.to_string())
}

impl Restore<'_> {
    /// Returns the new file's revision. `progress` is told how many keys have been written. Blocks.
    pub fn run(mut self, mut progress: impl FnMut(u64)) -> Result<Revision, NotRestored> {
        self.backup.rewind().map_err(BackupError::Unreadable)?;
        let mut decoder = Decoder::new(self.backup)?;
        let replaced = self.claim()?;
        let revision = self.revision(&decoder.header, replaced.as_ref().map_or(0, |(_, latest)| *latest))?;

        file::create_directory_of(self.target).map_err(unwritable)?;
        let (atomic_file, file) = AtomicFile::beside(self.target).map_err(unwritable)?;
        if replaced.is_some() {
            atomic_file.inherit(&file).map_err(unwritable)?;
        }
        let database = file::plain_disk(&file::builder(), file).map_err(unwritable)?;
        format::adopt(&database).map_err(unwritable)?;
        // A run of its own, or the raised revision would claim all that the saved run wrote after the backup.
        let mut timeline = decoder.header.identity();
        timeline.branch(rand::random(), revision);
        let mut written = 0;
        while load_some(&database, &mut decoder, revision, &timeline, &mut written).map_err(unwritable)?? {
            progress(written);
        }
        database.close().map_err(unwritable)?;
        match replaced {
            Some(_lock) => atomic_file.replace().map_err(unwritable)?,
            None => atomic_file.create().map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => NotRestored::Exists,
                _ => unwritable(error),
            })?,
        }
        Ok(Revision(revision))
    }

    /// A lock on the file that is to be replaced, if there is one, and its revision, or 0 if it cannot be read.
    fn claim(&self) -> Result<Option<(FileBackend, i64)>, NotRestored> {
        let file = match OpenOptions::new().read(true).write(true).open(self.target) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.map_err(unwritable)?,
        };
        let metadata = file.metadata().map_err(unwritable)?;
        if !metadata.is_file() {
            return Err(unwritable("it is not a regular file"));
        }
        if metadata.len() > 0 && looks_like_backup(&file).map_err(unwritable)? {
            return Err(NotRestored::IsBackup);
        }
        let latest = if self.replace { latest_of(self.target) } else { None };
        let lock = lock(file, self.target).map_err(unwritable)?.ok_or(NotRestored::InUse)?;
        if self.replace { Ok(Some((lock, latest.unwrap_or(0)))) } else { Err(NotRestored::Exists) }
    }

    fn revision(&self, header: &BackupHeader, replaced: i64) -> Result<i64, NotRestored> {
        let revision = match self.bump {
            Some(bump) => header.revision.checked_add_unsigned(bump),
            None => {
                let age = format::milliseconds(format::now()).saturating_sub(header.taken);
                let out_of_reach = header.revision.saturating_add_unsigned(age.saturating_mul(BUMP_PER_MILLISECOND));
                out_of_reach.max(replaced).checked_add_unsigned(BUMP)
            }
        };
        revision.filter(|revision| *revision <= MAX_REVISION).ok_or(NotRestored::RevisionTooLarge)
    }
}

/// The kind of lock that redb takes, without opening a database, which may be damaged.
fn lock(file: File, path: &Path) -> io::Result<Option<FileBackend>> {
    let lock = FileBackend::new(file.try_clone()?);
    let is_ours = lock.try_lock_range(Unbounded, Unbounded).map_err(|error| io::Error::other(error.to_string()))?;
    Ok((is_ours && atomic_file::is_at(&file, path)?).then_some(lock))
}

fn latest_of(path: &Path) -> Option<i64> {
    DataFile::open(path.to_owned(), Access::Read).ok()?.view(Span::read).ok().map(|span| span.latest)
}

/// One transaction. True if there is more.
fn load_some(
    database: &Database,
    decoder: &mut Decoder<&File>,
    revision: i64,
    timeline: &Timeline,
    written: &mut u64,
) -> Result<Result<bool, BackupError>, Fault> {
    let transaction = database.begin_write()?;
    let mut bytes = 0;
    {
        // With no log, this is the latest revision too.
        format::set_compacted(&mut transaction.open_table(STATE)?, revision)?;
        format::set_timeline(&mut transaction.open_table(STATE)?, timeline)?;
        let (mut keys, mut values) = (transaction.open_table(KEYS)?, transaction.open_table(VALUES)?);
        let mut deadlines = transaction.open_table(DEADLINES)?;
        while bytes < TRANSACTION_BYTES {
            let record = match decoder.next() {
                Ok(Some(record)) => record,
                Ok(None) => break,
                Err(unfit) => return Ok(Err(unfit)),
            };
            if keys.insert(record.key, &record.row().encode(record.key)[..])?.is_some()
                || values.insert(record.modified, record.value)?.is_some()
            {
                return Ok(Err(BackupError::Damaged("it has a key or a revision twice")));
            }
            if record.deadline != 0 {
                deadlines.insert((record.deadline, record.modified), record.key)?;
            }
            bytes += record.key.len() + record.value.len();
            *written += 1;
        }
    }
    transaction.commit()?;
    Ok(Ok(bytes >= TRANSACTION_BYTES))
}
