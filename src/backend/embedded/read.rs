//! Pages and changes from one snapshot of the file. An older state is the present one with the later changes undone.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use bytes::Bytes;
use redb::{ReadTransaction, ReadableTable};

use super::format::{self, Fault, KEYS, LOG, LogRow, META, Span, VALUES};
use crate::backend::{Change, Entry, Error, KeyRange, Page, Read, Revision};

/// Bounds on one step of a watch that is catching up.
const CATCH_UP_REVISIONS: usize = 10_000;
const CATCH_UP_BYTES: usize = 1 << 20;

pub fn page(transaction: &ReadTransaction, read: &Read) -> Result<Page, Fault> {
    let (keys, log, values) =
        (transaction.open_table(KEYS)?, transaction.open_table(LOG)?, transaction.open_table(VALUES)?);
    let span = Span::of(&transaction.open_table(META)?, &log)?;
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
    let mut visit = |key: &[u8], modified: i64| -> Result<(), Fault> {
        if modified == 0 {
            return Ok(());
        }
        page.count += 1;
        if read.limit.is_none_or(|limit| page.entries.len() < limit) && read.modified_after < Some(Revision(modified)) {
            let value = if read.keys_only { Bytes::new() } else { format::value(&values, modified)? };
            page.entries.push(Entry { key: Bytes::copy_from_slice(key), value, modified: Revision(modified) });
        }
        Ok(())
    };
    let mut undone = undone.into_iter().peekable();
    if read.range.start < read.range.end {
        for row in keys.range(&read.range.start[..]..&read.range.end[..])? {
            let (key, row) = row?;
            let (key, (modified, _)) = (key.value(), row.value());
            while let Some((earlier, modified)) = undone.next_if(|(earlier, _)| &earlier[..] < key) {
                visit(&earlier, modified)?;
            }
            visit(key, undone.next_if(|(same, _)| same == key).map_or(modified, |(_, then)| then))?;
        }
    }
    undone.try_for_each(|(key, modified)| visit(&key, modified))?;
    for entry in page.entries.iter().filter(|_| read.with_ttls) {
        let deadline = keys.get(&entry.key[..])?.map(|row| row.value().1).filter(|&deadline| deadline != 0);
        page.ttls.push(deadline.map(|deadline| Duration::from_millis(deadline).saturating_sub(format::now())));
    }
    Ok(page)
}

/// For each key that has changed since `at`, the revision of the value that it had then, or 0.
fn changed_since(
    log: &impl ReadableTable<i64, LogRow>,
    range: &KeyRange,
    at: Revision,
) -> Result<BTreeMap<Vec<u8>, i64>, Fault> {
    let mut changed = BTreeMap::new();
    for row in log.range((Excluded(at.0), Unbounded))? {
        let (_, row) = row?;
        let (previous, key) = row.value();
        if range.contains(key) && !changed.contains_key(key) {
            changed.insert(key.to_vec(), previous);
        }
    }
    Ok(changed)
}

/// The next changes of a range, and the revision up to which they are complete.
pub fn changes(
    transaction: &ReadTransaction,
    range: &KeyRange,
    after: Revision,
) -> Result<(Vec<Change>, Revision), Fault> {
    let (log, values) = (transaction.open_table(LOG)?, transaction.open_table(VALUES)?);
    if after.0 < Span::of(&transaction.open_table(META)?, &log)?.compacted {
        return Err(Fault::Refused(Error::Compacted));
    }
    let (mut changes, mut through, mut bytes) = (Vec::new(), after, 0);
    for row in log.range((Excluded(after.0), Unbounded))?.take(CATCH_UP_REVISIONS) {
        let (revision, row) = row?;
        let (previous, key) = row.value();
        through = Revision(revision.value());
        if range.contains(key) {
            let key = Bytes::copy_from_slice(key);
            let value = values.get(through.0)?.map(|value| Bytes::copy_from_slice(value.value()));
            let change = Change { previous: format::entry(&values, &key, previous)?, key, revision: through, value };
            bytes += change.weight();
            changes.push(change);
        }
        if bytes > CATCH_UP_BYTES {
            break;
        }
    }
    Ok((changes, through))
}
