//! Pages and changes from one snapshot of the file.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use bytes::Bytes;
use redb::ReadTransaction;

use super::format::{self, Fault, KEYS, LOG, STATE, Span, VALUES};
use super::range_state::{RangeState, RecentRanges};
use crate::backend::{Change, Entry, Error, KeyRange, Page, Read, Revision};

/// Bounds on one step of a watch that is catching up.
const CATCH_UP_REVISIONS: i64 = 10_000;
const CATCH_UP_BYTES: usize = 1 << 20;

pub fn page(transaction: &ReadTransaction, recent: &RecentRanges, read: &Read) -> Result<Page, Fault> {
    let (keys, log, values) =
        (transaction.open_table(KEYS)?, transaction.open_table(LOG)?, transaction.open_table(VALUES)?);
    let span = Span::of(&transaction.open_table(STATE)?, &log)?;
    if !format::holds(&keys, read.guard.as_ref())? {
        return Err(Fault::Refused(Error::Fenced));
    }
    let revision = match read.at {
        None => span.latest,
        Some(at) if at.0 > span.latest => return Err(Fault::Refused(Error::FutureRevision)),
        Some(at) if at.0 < span.compacted.max(1) => return Err(Fault::Refused(Error::Compacted)),
        Some(at) => at.0,
    };
    let earlier = recent.take(&read.range, revision, span);
    let mut state = RangeState::new((&keys, &log, span), &read.range, revision, earlier)?;

    let (mut entries, mut ttls, mut walked, mut room) = (Vec::new(), Vec::new(), 0, read.max_bytes);
    state.walk(&keys, &read.range.end, |key, row| {
        walked += 1;
        if read.limit == Some(entries.len()) || room == Some(0) {
            return Ok(if state.count.is_some() { Break(()) } else { Continue(()) });
        }
        let modified = Revision(row.modified);
        if read.modified_after < Some(modified) {
            let value = if read.keys_only { Bytes::new() } else { format::value(&values, row)? };
            room = room.map(|room| room.saturating_sub(value.len()));
            entries.push(Entry { key: Bytes::copy_from_slice(key), value, modified });
            let left = || Duration::from_millis(row.deadline).saturating_sub(format::now());
            ttls.extend(read.with_ttls.then(|| (row.deadline != 0).then(left)));
        }
        Ok(Continue(()))
    })?;
    let count = *state.count.get_or_insert(walked);
    if count > entries.len() as u64 {
        recent.keep(state);
    }
    Ok(Page { entries, ttls, count, latest: Revision(span.latest) })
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
