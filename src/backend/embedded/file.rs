//! Opens, reopens and releases the file. After an I/O error redb serves nothing until it is reopened.

use std::fmt::Display;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::RwLock;
use redb::backends::{FileBackend, InMemoryBackend};
use redb::{Builder, Database, DatabaseError, ReadTransaction, ReadableDatabase};

use super::format::{self, Fault};
use super::overlay::Overlay;
use crate::backend::Error;

/// The system caches the file as well.
const CACHE_BYTES: usize = 8 << 20;

/// How redb reaches the file. Tests put failures here.
pub type Disk = Box<dyn Fn(&Builder, File) -> Result<Database, DatabaseError> + Send + Sync>;

pub fn plain_disk(builder: &Builder, file: File) -> Result<Database, DatabaseError> {
    builder.create_with_backend(FileBackend::new(file))
}

pub enum Access {
    Write(Disk),
    Read,
}

pub struct DataFile {
    pub path: PathBuf,
    access: Access,
    /// The database, or why it is not open. Transactions hold the read lock, so none outlives a release.
    database: RwLock<Result<Database, Error>>,
}

impl DataFile {
    pub fn open(path: PathBuf, access: Access) -> Result<Self, String> {
        if let Access::Write(_) = access {
            create(&path).map_err(|error| format!("cannot create {}: {error}", path.display()))?;
        }
        let database = open_database(&path, &access)?;
        Ok(Self { path, access, database: RwLock::new(Ok(database)) })
    }

    pub fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, Fault>) -> Result<T, Fault> {
        work(self.database.read().as_ref().map_err(|error| Fault::Refused(error.clone()))?)
    }

    pub fn view<T>(&self, view: impl FnOnce(&ReadTransaction) -> Result<T, Fault>) -> Result<T, Fault> {
        self.with(|database| view(&database.begin_read()?))
    }

    pub fn reopen(&self) {
        let mut database = self.database.write();
        // The old handle holds the file's lock.
        *database = Err(self.closed());
        *database = open_database(&self.path, &self.access).map_err(Error::Unavailable);
    }

    pub fn release(&self) {
        *self.database.write() = Err(self.closed());
    }

    pub fn closed(&self) -> Error {
        Error::Unavailable(self.describe("the file is closed"))
    }

    pub fn describe(&self, cause: impl Display) -> String {
        format!("{}: {cause}", self.path.display())
    }
}

fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    let Some(directory) = path.parent().filter(|_| missing > 0) else { return Ok(()) };
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(&path)?;
    // A new name is durable only once its directory is.
    directory.ancestors().take(missing).try_for_each(|directory| File::open(directory)?.sync_all())
}

fn open_database(path: &Path, access: &Access) -> Result<Database, String> {
    let name = path.display();
    let cannot_open = |error: &dyn Display| format!("cannot open {name}: {error}");
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    let file = OpenOptions::new().read(true).write(matches!(access, Access::Write(_))).open(path);
    let database = match (access, file) {
        (Access::Write(disk), Ok(file)) => disk(&builder, file),
        (Access::Read, Ok(file)) => {
            builder.create_with_backend(Overlay::new(file).map_err(|error| cannot_open(&error))?)
        }
        (Access::Read, Err(error)) if error.kind() == io::ErrorKind::NotFound => {
            tracing::warn!("{name} does not exist, and a read-only server does not create it: its cluster is empty");
            builder.create_with_backend(InMemoryBackend::new())
        }
        (_, Err(error)) => return Err(cannot_open(&error)),
    };
    let database = database.map_err(|error| match error {
        DatabaseError::DatabaseAlreadyOpen => format!(
            "{name} is in use by another process: an embedded cluster serves one process, so stop that one or use \
             another file"
        ),
        error => cannot_open(&error),
    })?;
    match format::adopt(&database).map_err(|error| cannot_open(&error))? {
        Some(format::VERSION) => Ok(database),
        Some(other) => Err(format!(
            "{name} has format {other}, and this release reads only format {}: use the newer release that wrote it",
            format::VERSION
        )),
        None => Err(format!("{name} is another program's database")),
    }
}
