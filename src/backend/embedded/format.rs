//! The tables of the file. Any change to them, or to their meaning, needs a new [`VERSION`].
//!
//! Each revision is one change of one key. Values are apart from keys, so that walking a range loads none.

use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, TableError};

use crate::backend::{Entry, Error, Guard, Revision};

pub const VERSION: i64 = 1;

/// The revision of a key's last write, and its deadline in milliseconds since 1970, or 0.
pub type KeyRow = (i64, u64);
/// The revision of the value that a change replaced, or 0, and its key.
pub type LogRow = (i64, &'static [u8]);

pub const META: TableDefinition<&str, i64> = TableDefinition::new("meta");
/// The keys that exist now.
pub const KEYS: TableDefinition<&[u8], KeyRow> = TableDefinition::new("keys");
/// Every change since the last compaction, by revision.
pub const LOG: TableDefinition<i64, LogRow> = TableDefinition::new("log");
/// Values by the revision that wrote them. A deletion has none.
pub const VALUES: TableDefinition<i64, &[u8]> = TableDefinition::new("values");
/// The keys that expire, by deadline and then revision.
pub const DEADLINES: TableDefinition<(u64, i64), &[u8]> = TableDefinition::new("deadlines");

const META_FORMAT: &str = "stowage-format";
pub const META_COMPACTED: &str = "compacted";

#[derive(Debug)]
pub enum Fault {
    /// An answer for the caller, with no fresh harm to the file.
    Refused(Error),
    Storage(redb::Error),
}

impl<E: Into<redb::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Storage(error.into())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(error) => error.fmt(f),
            Self::Storage(error) => error.fmt(f),
        }
    }
}

/// The revisions that can be read.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// 0 before the first compaction.
    pub compacted: i64,
    pub latest: i64,
}

impl Span {
    pub fn read(transaction: &ReadTransaction) -> Result<Self, Fault> {
        Self::of(&transaction.open_table(META)?, &transaction.open_table(LOG)?)
    }

    pub fn of(
        meta: &impl ReadableTable<&'static str, i64>,
        log: &impl ReadableTable<i64, LogRow>,
    ) -> Result<Self, Fault> {
        let compacted = meta.get(META_COMPACTED)?.map_or(0, |row| row.value());
        let logged = log.last()?.map_or(1, |(revision, _)| revision.value());
        Ok(Self { compacted, latest: logged.max(compacted) })
    }
}

/// The format of the file, or `None` if it is not one of ours. An empty file is given the current format.
pub fn adopt(database: &Database) -> Result<Option<i64>, redb::Error> {
    let existing = database.begin_read()?;
    if existing.list_tables()?.next().is_some() || existing.list_multimap_tables()?.next().is_some() {
        return match existing.open_table(META) {
            Ok(meta) => Ok(meta.get(META_FORMAT)?.map(|row| row.value())),
            Err(TableError::Storage(error)) => Err(error.into()),
            Err(_) => Ok(None),
        };
    }
    let transaction = database.begin_write()?;
    transaction.open_table(META)?.insert(META_FORMAT, VERSION)?;
    transaction.open_table(KEYS)?;
    transaction.open_table(LOG)?;
    transaction.open_table(VALUES)?;
    transaction.open_table(DEADLINES)?;
    transaction.commit()?;
    Ok(Some(VERSION))
}

pub fn holds(keys: &impl ReadableTable<&'static [u8], KeyRow>, guard: Option<&Guard>) -> Result<bool, Fault> {
    let Some(guard) = guard else { return Ok(true) };
    Ok(keys.get(&guard.key[..])?.map_or(0, |row| row.value().0) == guard.expect.modified())
}

/// The entry that a revision wrote, or `None` for revision 0.
pub fn entry(
    values: &impl ReadableTable<i64, &'static [u8]>,
    key: &Bytes,
    revision: i64,
) -> Result<Option<Entry>, Fault> {
    if revision == 0 {
        return Ok(None);
    }
    Ok(Some(Entry { key: key.clone(), value: value(values, revision)?, modified: Revision(revision) }))
}

pub fn value(values: &impl ReadableTable<i64, &'static [u8]>, revision: i64) -> Result<Bytes, Fault> {
    let missing = || redb::Error::Corrupted(format!("the value of revision {revision} is missing"));
    Ok(Bytes::copy_from_slice(values.get(revision)?.ok_or_else(missing)?.value()))
}

/// Since 1970.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn milliseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
