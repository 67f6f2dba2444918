//! Pages and changes from one snapshot of the file. An older state is the present one with the later changes undone.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use bytes::Bytes;
use redb::ReadTransaction;

use super::format::{self, ByRevision, Fault, KEYS, LOG, STATE, Span, VALUES};
use super::rows::KeyRow;
use crate::backend::{Change, Entry, Error, KeyRange, Page, Read, Revision};

/// Bounds on one step of a watch that is catching up.
const CATCH_UP_REVISIONS: i64 = 10_000;
const CATCH_UP_BYTES: usize = 1 << 20;

pub fn page(transaction: &ReadTransaction, read: &Read) -> Result<Page, Fault> {
    let (keys, log, values) =
        (transaction.open_table(KEYS)?, transaction.open_table(LOG)?, transaction.open_table(VALUES)?);
    let span = Span::of(&transaction.open_table(STATE)?, &log)?;
    if !format::holds(&keys, read.guard.as_ref())? {
        return Err(Fault::Refused(Error::Fenced));
    }
    let undone = match read.at {
        None => BTreeMap::new(),
        Some(at) if at.0 > span.latest => return Err(Fault::Refused(Error::FutureRevision)),
        Some(at) if at.0 < span.compacted.max(1) => return Err(Fault::Refused(Error::Compacted)),
        Some(at) => changed_since(&log, &read.range, at)?,
    };

    let mut page = Page { entries: Vec::new(), ttls: Vec::new(), count: 0, latest: Revision(span.latest) };
    let mut room = read.max_bytes;
    let mut visit = |key: &[u8], row: Option<KeyRow>| -> Result<(), Fault> {
        let Some(row) = row else { return Ok(()) };
        let modified = Revision(row.modified);
        page.count += 1;
        if read.limit.is_none_or(|limit| page.entries.len() < limit)
            && room != Some(0)
            && read.modified_after < Some(modified)
        {
            let value = if read.keys_only { Bytes::new() } else { format::value(&values, row)? };
            room = room.map(|room| room.saturating_sub(value.len()));
            page.entries.push(Entry { key: Bytes::copy_from_slice(key), value, modified });
            let left = || Duration::from_millis(row.deadline).saturating_sub(format::now());
            page.ttls.extend(read.with_ttls.then(|| (row.deadline != 0).then(left)));
        }
        Ok(())
    };
    let mut undone = undone.into_iter().peekable();
    format::walk_keys(&keys, &read.range.start, |key, row| {
        if key >= &read.range.end[..] {
            return Ok(Break(()));
        }
        while let Some((earlier, row)) = undone.next_if(|(earlier, _)| &earlier[..] < key) {
            visit(&earlier, row)?;
        }
        visit(key, undone.next_if(|(same, _)| same == key).map_or(Some(row), |(_, then)| then)).map(Continue)
    })?;
    undone.try_for_each(|(key, row)| visit(&key, row))?;
    Ok(page)
}

/// For each key that has changed since `at`, the row that it had then.
fn changed_since(
    log: &impl ByRevision,
    range: &KeyRange,
    at: Revision,
) -> Result<BTreeMap<Vec<u8>, Option<KeyRow>>, Fault> {
    let mut changed = BTreeMap::new();
    format::walk_log(log, at.0, |row| {
        if range.contains(row.key) && !changed.contains_key(row.key) {
            changed.insert(row.key.to_vec(), row.before);
        }
        Ok(Continue(()))
    })?;
    Ok(changed)
}

/// The next changes of a range, and the revision up to which they are complete.
pub fn changes(
    transaction: &ReadTransaction,
    range: &KeyRange,
    after: Revision,
) -> Result<(Vec<Change>, Revision), Fault> {
    let (log, values) = (transaction.open_table(LOG)?, transaction.open_table(VALUES)?);
    if after.0 < Span::of(&transaction.open_table(STATE)?, &log)?.compacted {
        return Err(Fault::Refused(Error::Compacted));
    }
    let (mut changes, mut through, mut bytes) = (Vec::new(), after, 0);
    format::walk_log(&log, after.0, |row| {
        through = Revision(row.revision);
        if range.contains(row.key) {
            let key = Bytes::copy_from_slice(row.key);
            let value = row.after.map(|after| format::value(&values, after)).transpose()?;
            let change = Change { previous: format::entry(&values, &key, row.before)?, key, revision: through, value };
            bytes += change.weight();
            changes.push(change);
        }
        let is_enough = bytes > CATCH_UP_BYTES || through.0 - after.0 >= CATCH_UP_REVISIONS;
        Ok(if is_enough { Break(()) } else { Continue(()) })
    })?;
    Ok((changes, through))
}
