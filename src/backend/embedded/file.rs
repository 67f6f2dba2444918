//! Opens, reopens, replaces and releases the file. After an I/O error redb serves nothing until it is reopened.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use redb::backends::{FileBackend, InMemoryBackend};
use redb::{Builder, Database, DatabaseError, ReadTransaction, ReadableDatabase};

use super::atomic_file::{self, AtomicFile};
use super::file_identity::FileIdentity;
use super::format::{self, Fault};
use super::overlay::Overlay;
use super::range_state::RecentRanges;
use super::{damage, migrate};
use crate::backend::Error;

/// The system caches the file as well.
pub const CACHE_BYTES: usize = 8 << 20;
/// Added to the file's name for the copy that is to replace it.
const COPY_SUFFIX: &str = "shrinking";

/// How redb reaches the file. Tests put failures here.
pub type Disk = Box<dyn Fn(&Builder, File) -> Result<Database, DatabaseError> + Send + Sync>;

pub fn plain_disk(builder: &Builder, file: File) -> Result<Database, DatabaseError> {
    builder.create_with_backend(FileBackend::new(file))
}

pub fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

pub enum Access {
    Write(Disk),
    Read,
}

pub struct DataFile {
    pub path: PathBuf,
    access: Access,
    /// `None` if nothing is written to it.
    file_identity: Option<FileIdentity>,
    /// The database, or why it is not open. Transactions hold the read lock, so only a [`Snapshot`] outlives a release.
    open: RwLock<Result<Open, Error>>,
    reopenings: AtomicU64,
}

struct Open {
    database: Database,
    /// Why it is open only for reading: there was no room even to recover it.
    full: Option<Error>,
    /// Where the database goes when its file is replaced, so that its snapshots can be read to their end.
    retired: Arc<OnceLock<Database>>,
    /// They go with the database, since a reopening may drop its last commit.
    recent: RecentRanges,
}

/// A long read, which holds up nothing. It fails if the file is reopened or released.
pub struct Snapshot {
    pub view: ReadTransaction,
    _retired: Arc<OnceLock<Database>>,
}

impl DataFile {
    pub fn open(path: PathBuf, access: Access) -> Result<Self, String> {
        let (name, is_written) = (path.display(), matches!(access, Access::Write(_)));
        let length = path.metadata().ok().map(|metadata| metadata.len());
        if length == Some(0) {
            return Err(format!(
                "{name} has 0 bytes, so whatever it held is gone: put a backup in its place with `stowage restore \
                 --force`, or delete the file to start with an empty cluster"
            ));
        }
        if is_written {
            create(&path).map_err(|error| format!("cannot create {name}: {error}"))?;
        }
        let open = open_somehow(&path, &access).map_err(|error| error.to_string())?;
        if let (Access::Write(_), Ok(leftover)) = (&access, atomic_file::sibling(&path, COPY_SUFFIX)) {
            let _ = fs::remove_file(leftover);
        }
        if length.is_none() && is_written {
            tracing::info!("created {name}, as an empty cluster");
        }
        let file_identity = is_written.then(|| FileIdentity::at(&path)).transpose();
        let file_identity = file_identity.map_err(|error| format!("cannot open {name}: {error}"))?;
        Ok(Self { path, access, file_identity, open: RwLock::new(Ok(open)), reopenings: AtomicU64::new(0) })
    }

    /// Fails while the next start would not find what is written now. Costs one `stat`.
    pub fn check_in_place(&self) -> Result<(), Error> {
        self.file_identity.as_ref().map_or(Ok(()), |file_identity| file_identity.check(&self.path))
    }

    fn with<T>(&self, work: impl FnOnce(&Open) -> Result<T, Fault>) -> Result<T, Fault> {
        work(self.open.read().as_ref().map_err(|error| Fault::Refused(error.clone()))?)
    }

    pub fn change<T>(&self, work: impl FnOnce(&Database) -> Result<T, Fault>) -> Result<T, Fault> {
        self.with(|open| open.full.clone().map_or_else(|| work(&open.database), |full| Err(Fault::Refused(full))))
    }

    pub fn view<T>(&self, view: impl FnOnce(&ReadTransaction) -> Result<T, Fault>) -> Result<T, Fault> {
        self.with(|open| view(&open.database.begin_read()?))
    }

    pub fn view_ranges<T>(
        &self,
        view: impl FnOnce(&ReadTransaction, &RecentRanges) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.with(|open| view(&open.database.begin_read()?, &open.recent))
    }

    pub fn snapshot(&self) -> Result<Snapshot, Fault> {
        self.with(|open| Ok(Snapshot { view: open.database.begin_read()?, _retired: open.retired.clone() }))
    }

    pub fn has_snapshots(&self) -> bool {
        self.open.read().as_ref().is_ok_and(|open| Arc::strong_count(&open.retired) > 1)
    }

    pub fn takes_changes(&self) -> bool {
        self.change(|_| Ok(())).is_ok()
    }

    /// Whether changes reach the file, and not just memory.
    pub fn is_on_disk(&self) -> bool {
        matches!(self.access, Access::Write(_))
    }

    /// What it takes of the disk, which is less than its length where it has holes.
    pub fn size(&self) -> u64 {
        self.path.metadata().map_or(0, |metadata| metadata.len().min(metadata.blocks() * 512))
    }

    pub fn reopenings(&self) -> u64 {
        self.reopenings.load(SeqCst)
    }

    pub fn reopen(&self) {
        let mut open = self.open.write();
        // The old handle holds the file's lock.
        *open = Err(self.closed());
        // A replacement may have failed at this step.
        let named = if self.is_on_disk() { atomic_file::sync_name(&self.path) } else { Ok(()) };
        let named = named.map_err(|error| Error::Unavailable(self.describe(error)));
        *open = named.and_then(|()| open_somehow(&self.path, &self.access));
        self.reopenings.fetch_add(1, SeqCst);
    }

    /// An empty database beside the file.
    pub fn stage(&self) -> Result<(AtomicFile, Database), Fault> {
        let Access::Write(disk) = &self.access else { return Err(Fault::Refused(Error::ReadOnly)) };
        let (atomic_file, file) = AtomicFile::with_suffix(&self.path, COPY_SUFFIX)?;
        atomic_file.inherit(&file)?;
        Ok((atomic_file, disk(&builder(), file)?))
    }

    /// Both must hold the same, so that a crash may leave either.
    pub fn replace(&self, atomic_file: AtomicFile, database: Database) -> Result<(), Fault> {
        self.file_identity.as_ref().ok_or(Fault::Refused(Error::ReadOnly))?.pass_to(&atomic_file)?;
        let named = atomic_file::sync_name(&self.path);
        let new = match &named {
            Ok(()) => Ok(Open { database, full: None, retired: Arc::default(), recent: RecentRanges::default() }),
            Err(error) => Err(Error::Unavailable(self.describe(error))),
        };
        let old = std::mem::replace(&mut *self.open.write(), new);
        if let Ok(Open { database, retired, .. }) = old {
            // Freeing a large file takes long.
            let _ = std::thread::Builder::new().spawn(move || drop(retired.set(database)));
        }
        Ok(named?)
    }

    pub fn release(&self) {
        *self.open.write() = Err(self.closed());
    }

    pub fn closed(&self) -> Error {
        Error::Unavailable(self.describe("the file is closed"))
    }

    pub fn describe(&self, cause: impl Display) -> String {
        format!("{}: {cause}", self.path.display())
    }

    /// `class` is that of a failure which is not a full disk.
    pub fn classify(&self, fault: Fault, class: fn(String) -> Error) -> Error {
        match fault {
            Fault::Refused(error) => error,
            Fault::Storage(redb::Error::Corrupted(why)) => {
                Error::Damaged(self.describe(damage_advice(&self.path, &why)))
            }
            Fault::Storage(error) => full(&self.path, &error).unwrap_or_else(|| class(self.describe(error))),
        }
    }
}

fn full(path: &Path, error: &redb::Error) -> Option<Error> {
    let redb::Error::Io(error) = error else { return None };
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
        .then(|| Error::Full(format!("{} has no room to grow: {error}", path.display())))
}

fn damage_advice(path: &Path, why: &str) -> String {
    format!(
        "the file is damaged ({why}). With the server stopped, put a backup in its place with `stowage restore \
         --force`. `stowage backup NEW_FILE --salvage {}` makes one of the keys that are intact",
        path.display()
    )
}

pub fn create_directory_of(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let Some(directory) = path.parent() else { return Ok(()) };
    let missing = directory.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    directory.ancestors().take(missing).try_for_each(atomic_file::sync_name)
}

fn create(path: &Path) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    create_directory_of(path)?;
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    atomic_file::sync_name(path)
}

fn open_somehow(path: &Path, access: &Access) -> Result<Open, Error> {
    let (database, full) = match open_database(path, access) {
        Err(full @ Error::Full(_)) => (open_database(path, &Access::Read)?, Some(full)),
        database => (database?, None),
    };
    Ok(Open { database, full, retired: Arc::default(), recent: RecentRanges::default() })
}

fn open_database(path: &Path, access: &Access) -> Result<Database, Error> {
    let name = path.display();
    let cannot_open = |fault: Fault| match fault {
        Fault::Refused(error) => error,
        Fault::Storage(redb::Error::DatabaseAlreadyOpen) => Error::Unavailable(format!(
            "{name} is in use by another process: an embedded cluster serves one process, so stop that one or use \
             another file"
        )),
        Fault::Storage(redb::Error::Corrupted(why)) => {
            Error::Unavailable(format!("cannot open {name}: {}", damage_advice(path, &why)))
        }
        Fault::Storage(error) => {
            full(path, &error).unwrap_or_else(|| Error::Unavailable(format!("cannot open {name}: {error}")))
        }
    };
    let verified = damage::without_panic(|| lock_database(path, access, builder().set_check_integrity_on_open(true)));
    let database = match verified {
        Err(Fault::Storage(redb::Error::Corrupted(_))) => open_damaged(path, access),
        verified => verified,
    };
    let database = database.map_err(cannot_open)?;
    match format::adopt(&database).map_err(cannot_open)? {
        Some(format::VERSION) => Ok(database),
        Some(1) => {
            migrate::from_format_1(&database).map_err(cannot_open)?;
            if matches!(access, Access::Write(_)) {
                tracing::info!("migrated {name} from format 1 to format {}", format::VERSION);
            }
            Ok(database)
        }
        Some(other) => Err(Error::Unavailable(format!(
            "{name} has format {other}, and this release reads formats 1 to {}: use the newer release that wrote it",
            format::VERSION
        ))),
        None => Err(Error::Unavailable(format!("{name} is another program's database"))),
    }
}

/// For a file that fails redb's checksums. It opens if nothing but values are damaged.
fn open_damaged(path: &Path, access: &Access) -> Result<Database, Fault> {
    let open = |access| {
        damage::without_panic(|| {
            let mut database = lock_database(path, access, &builder())?;
            if format::adopt(&database)? == Some(1) {
                return Err(Fault::Refused(Error::Unavailable(format!(
                    "cannot open {}: the file is damaged, and its format 1 does not tell where. Put a backup in its \
                     place with `stowage restore --force`. Failing that, take one with the release that wrote the \
                     file, and check its objects",
                    path.display()
                ))));
            }
            damage::isolate_values(&mut database).map(|damaged| (database, damaged))
        })
    };
    // In memory first, so that a file which is refused stays as it is.
    drop(open(&Access::Read)?);
    let (database, damaged) = open(access)?;
    for (revision, key) in damaged {
        tracing::error!("{}: the value of {} at revision {revision} is damaged", path.display(), key.escape_ascii());
    }
    Ok(database)
}

fn lock_database(path: &Path, access: &Access, builder: &Builder) -> Result<Database, Fault> {
    let file = match (access, OpenOptions::new().read(true).write(matches!(access, Access::Write(_))).open(path)) {
        (Access::Read, Err(error)) if error.kind() == ErrorKind::NotFound => {
            let name = path.display();
            tracing::warn!("{name} does not exist, and a read-only server does not create it: its cluster is empty");
            return Ok(builder.create_with_backend(InMemoryBackend::new())?);
        }
        (_, file) => file?,
    };
    let database = match access {
        Access::Write(disk) => disk(builder, file.try_clone()?)?,
        Access::Read => builder.create_with_backend(Overlay::new(file.try_clone()?)?)?,
    };
    // The process that had the lock may have put another file in this one's place before it let go.
    if atomic_file::is_at(&file, path)? { Ok(database) } else { Err(redb::Error::DatabaseAlreadyOpen.into()) }
}
