//! Finds what is damaged in a file, and keeps a damaged value from costing more than its key.

use std::collections::BTreeMap;
use std::ops::ControlFlow::Continue;
use std::panic::{AssertUnwindSafe, catch_unwind};

use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable};

use super::format::{self, DEADLINES, Fault, KEYS, LOG, STATE, VALUES};
use super::rows::KeyRow;
use crate::backend::DAMAGED_VALUE;

/// redb can panic on a page that it has not verified.
pub fn without_panic<T>(work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(format::damaged("the layout of a page")))
}

/// Checks everything but the values. `visit` gets each write that is still stored, once or more.
pub fn check_rows(
    view: &ReadTransaction,
    mut visit: impl FnMut(&[u8], KeyRow) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let (state, keys) = (view.open_table(STATE)?, view.open_table(KEYS)?);
    format::compacted(&state)?;
    format::timeline(&state)?;
    format::walk_keys(&keys, b"", |key, row| visit(key, row).map(Continue))?;
    for row in view.open_table(LOG)?.iter()? {
        let (revision, row) = row?;
        let change = format::log_row(revision.value(), row.value())?;
        change.before.map_or(Ok(()), |before| visit(change.key, before))?;
    }
    for row in view.open_table(DEADLINES)?.iter()? {
        let (when, key) = row?;
        format::check_deadline(&keys, when.value(), key.value())?;
    }
    Ok(())
}

/// Gives the keys of the damaged values by revision, and fails if anything else is damaged.
///
/// Each is written again as it is, so it still fails our checksum. Its page then passes redb's, without which redb
/// would refuse the whole file after a crash.
pub fn isolate_values(database: &mut Database) -> Result<BTreeMap<i64, Vec<u8>>, Fault> {
    let mut damaged = BTreeMap::new();
    {
        let view = database.begin_read()?;
        let values = view.open_table(VALUES)?;
        check_rows(&view, |key, row| {
            if format::value(&values, row)? == DAMAGED_VALUE {
                damaged.insert(row.modified, key.to_vec());
            }
            Ok(())
        })?;
        let mut transaction = database.begin_write()?;
        // Or the check below could take this commit for a torn one.
        transaction.set_two_phase_commit(true);
        for revision in damaged.keys() {
            if let Some(value) = values.get(revision)? {
                transaction.open_table(VALUES)?.insert(revision, value.value())?;
            }
        }
        transaction.commit()?;
    }
    database.check_integrity()?;
    Ok(damaged)
}
