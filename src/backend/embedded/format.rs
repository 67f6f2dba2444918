//! The tables of the file. Any change to them, or to their meaning, needs a new [`VERSION`].
//!
//! Each revision is one change of one key. Values are apart from keys, so that walking a range loads none.
//! redb checks no page as it reads it, so read through the functions here, which check each row.

use std::fmt;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::ControlFlow;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, Table, TableDefinition, TableError};

use super::rows::{KeyRow, LogRow, seal, unseal};
use super::timeline::Timeline;
use crate::backend::{DAMAGED_VALUE, Entry, Error, Guard, Revision};

pub const VERSION: i64 = 2;
/// Above the largest `limits.objectBytes`, which the store enforces, so that whatever was stored can be marked as deleted.
pub const MAX_WRITE_BYTES: usize = 12 << 20;

/// The format, where every release looks for it.
pub const META: TableDefinition<&str, i64> = TableDefinition::new("meta");
/// The revision of the last compaction, and the [`Timeline`].
pub const STATE: TableDefinition<&[u8], &[u8]> = TableDefinition::new("state");
/// A [`KeyRow`] for each key that exists now.
pub const KEYS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("keys");
/// A [`LogRow`] for every revision since the last compaction.
pub const LOG: TableDefinition<i64, &[u8]> = TableDefinition::new("log");
/// Values by the revision that wrote them. A deletion has none.
pub const VALUES: TableDefinition<i64, &[u8]> = TableDefinition::new("values");
/// The keys that expire, by deadline and then revision.
pub const DEADLINES: TableDefinition<(u64, i64), &[u8]> = TableDefinition::new("deadlines");

pub const META_FORMAT: &str = "stowage-format";
const STATE_COMPACTED: &[u8] = b"compacted";
const STATE_TIMELINE: &[u8] = b"timeline";

pub type ByKeyMut<'t> = Table<'t, &'static [u8], &'static [u8]>;

pub trait ByKey: ReadableTable<&'static [u8], &'static [u8]> {}
impl<T: ReadableTable<&'static [u8], &'static [u8]>> ByKey for T {}

pub trait ByRevision: ReadableTable<i64, &'static [u8]> {}
impl<T: ReadableTable<i64, &'static [u8]>> ByRevision for T {}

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

pub fn damaged(what: impl fmt::Display) -> Fault {
    Fault::Storage(redb::Error::Corrupted(format!("{what} has changed since it was written")))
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
        Self::of(&transaction.open_table(STATE)?, &transaction.open_table(LOG)?)
    }

    pub fn of(state: &impl ByKey, log: &impl ByRevision) -> Result<Self, Fault> {
        let compacted = compacted(state)?;
        let logged = match log.last()? {
            Some((revision, row)) => log_row(revision.value(), row.value())?.revision,
            None => 1,
        };
        Ok(Self { compacted, latest: logged.max(compacted) })
    }
}

/// The format of the file, or `None` if it is not one of ours. An empty file is given the current format.
pub fn adopt(database: &Database) -> Result<Option<i64>, Fault> {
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
    set_compacted(&mut transaction.open_table(STATE)?, 0)?;
    set_timeline(&mut transaction.open_table(STATE)?, &Timeline::default())?;
    transaction.open_table(KEYS)?;
    transaction.open_table(LOG)?;
    transaction.open_table(VALUES)?;
    transaction.open_table(DEADLINES)?;
    transaction.commit()?;
    Ok(Some(VERSION))
}

fn state_row<T>(state: &impl ByKey, name: &[u8], decode: impl Fn(&[u8]) -> Option<T>) -> Result<T, Fault> {
    let decoded = state.get(name)?.and_then(|row| decode(unseal(name, row.value())?));
    decoded.ok_or_else(|| damaged(format_args!("the row `{}`", name.escape_ascii())))
}

pub fn compacted(state: &impl ByKey) -> Result<i64, Fault> {
    state_row(state, STATE_COMPACTED, |body| body.try_into().ok().map(i64::from_be_bytes))
}

pub fn set_compacted(state: &mut ByKeyMut, revision: i64) -> Result<(), Fault> {
    state.insert(STATE_COMPACTED, &seal(STATE_COMPACTED, revision.to_be_bytes().into())[..])?;
    Ok(())
}

pub fn timeline(state: &impl ByKey) -> Result<Timeline, Fault> {
    state_row(state, STATE_TIMELINE, Timeline::decode)
}

pub fn set_timeline(state: &mut ByKeyMut, timeline: &Timeline) -> Result<(), Fault> {
    state.insert(STATE_TIMELINE, &seal(STATE_TIMELINE, timeline.encode())[..])?;
    Ok(())
}

/// Names no key: the caller may have no right to see it.
fn key_row(key: &[u8], row: &[u8]) -> Result<KeyRow, Fault> {
    KeyRow::decode(key, row).ok_or_else(|| damaged("a key or its revision"))
}

pub fn log_row(revision: i64, row: &[u8]) -> Result<LogRow<'_>, Fault> {
    LogRow::decode(revision, row).ok_or_else(|| damaged("a row of the history"))
}

pub fn key(keys: &impl ByKey, key: &[u8]) -> Result<Option<KeyRow>, Fault> {
    if let Some(row) = keys.get(key)? {
        return key_row(key, row.value()).map(Some);
    }
    // It may only seem absent.
    walk_keys(keys, key, |_, _| Ok(ControlFlow::Break(())))?;
    Ok(None)
}

/// Visits the keys from `start` on. A search that a damaged key misleads ends beside that key, so both sides are checked.
pub fn walk_keys(
    keys: &impl ByKey,
    start: &[u8],
    mut visit: impl FnMut(&[u8], KeyRow) -> Result<ControlFlow<()>, Fault>,
) -> Result<(), Fault> {
    if let Some((key, row)) = keys.range(..start)?.next_back().transpose()? {
        key_row(key.value(), row.value())?;
        if key.value() >= start {
            return Err(damaged("the order of the keys"));
        }
    }
    for row in keys.range(start..)? {
        let (key, row) = row?;
        if key.value() < start {
            return Err(damaged("the order of the keys"));
        }
        if visit(key.value(), key_row(key.value(), row.value())?)?.is_break() {
            break;
        }
    }
    Ok(())
}

/// Visits every change later than `after`, which is not compacted, or fails.
pub fn walk_log(
    log: &impl ByRevision,
    mut after: i64,
    mut visit: impl FnMut(LogRow) -> Result<ControlFlow<()>, Fault>,
) -> Result<(), Fault> {
    for row in log.range((Excluded(after), Unbounded))? {
        let (revision, row) = row?;
        after += 1;
        if revision.value() != after {
            return Err(damaged("a revision in the history"));
        }
        if visit(log_row(after, row.value())?)?.is_break() {
            return Ok(());
        }
    }
    let is_complete = log.last()?.is_none_or(|(last, _)| last.value() <= after);
    if is_complete { Ok(()) } else { Err(damaged("a revision in the history")) }
}

pub fn holds(keys: &impl ByKey, guard: Option<&Guard>) -> Result<bool, Fault> {
    let Some(guard) = guard else { return Ok(true) };
    Ok(key(keys, &guard.key)?.map_or(0, |row| row.modified) == guard.expect.modified())
}

pub fn entry(values: &impl ByRevision, key: &Bytes, row: Option<KeyRow>) -> Result<Option<Entry>, Fault> {
    let Some(row) = row else { return Ok(None) };
    Ok(Some(Entry { key: key.clone(), value: value(values, row)?, modified: Revision(row.modified) }))
}

/// [`DAMAGED_VALUE`] if it is not what was written.
pub fn value(values: &impl ByRevision, row: KeyRow) -> Result<Bytes, Fault> {
    let stored = values.get(row.modified)?.ok_or_else(|| damaged("the revision of a value"))?;
    Ok(Bytes::copy_from_slice(if row.describes(stored.value()) { stored.value() } else { DAMAGED_VALUE }))
}

/// Fails unless a row of [`DEADLINES`] agrees with its key's, which has the checksum.
pub fn check_deadline(keys: &impl ByKey, when: (u64, i64), expiring: &[u8]) -> Result<(), Fault> {
    let agrees = key(keys, expiring)?.is_some_and(|row| (row.deadline, row.modified) == when);
    if agrees { Ok(()) } else { Err(damaged("the deadline of a key")) }
}

/// Since 1970.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn milliseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
