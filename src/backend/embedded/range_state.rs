//! A range as it was at one revision: the present keys with the later changes undone.
//!
//! Every page says how many keys its whole range has, and to find that out is to walk them all. So the state that one
//! page has worked out is kept for the next, which corrects it by the keys and the changes that lie between the two.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Included, Unbounded};
use std::ops::ControlFlow::{self, Break, Continue};

use parking_lot::Mutex;

use super::format::{self, ByKey, ByRevision, Fault, Span};
use super::rows::KeyRow;
use crate::backend::KeyRange;

/// A range with fewer keys is counted again.
const MIN_KEYS: u64 = 32;
const MAX_STATES: usize = 256;
/// Of the undone changes in all states that are kept.
const MAX_UNDONE_BYTES: usize = 4 << 20;

pub struct RangeState {
    range: KeyRange,
    revision: i64,
    /// `None` until the range has been walked to its end.
    pub count: Option<u64>,
    undone: Undone,
}

/// For each key that has changed after the state's revision, the row that it had then.
struct Undone {
    rows: BTreeMap<Vec<u8>, Option<KeyRow>>,
    bytes: usize,
    /// The last change that has been looked at.
    through: i64,
}

impl Undone {
    fn after(revision: i64) -> Self {
        Self { rows: BTreeMap::new(), bytes: 0, through: revision }
    }

    fn extend(&mut self, log: &impl ByRevision, range: &KeyRange) -> Result<(), Fault> {
        format::walk_log(log, self.through, |row| {
            if range.contains(row.key) && !self.rows.contains_key(row.key) {
                self.bytes += row.key.len() + 2 * size_of::<(Vec<u8>, Option<KeyRow>)>();
                self.rows.insert(row.key.to_vec(), row.before);
            }
            self.through = row.revision;
            Ok(Continue(()))
        })
    }
}

impl RangeState {
    /// `earlier` is what [`RecentRanges::take`] has given for the same range and revision.
    pub fn new(
        (keys, log, span): (&impl ByKey, &impl ByRevision, Span),
        range: &KeyRange,
        revision: i64,
        earlier: Option<Self>,
    ) -> Result<Self, Fault> {
        let mut state = earlier.unwrap_or_else(|| Self {
            range: range.clone(),
            revision,
            count: None,
            undone: Undone::after(revision),
        });
        if state.revision != revision {
            state.move_to(log, revision)?;
        }
        if state.undone.through < span.latest {
            state.undone.extend(log, &state.range)?;
        }
        if state.range.start < range.start {
            let mut passed = 0;
            state.walk(keys, &range.start, |_, _| {
                passed += 1;
                Ok(Continue(()))
            })?;
            state.count = state.count.and_then(|count| count.checked_sub(passed));
            state.range.start = range.start.clone();
        }
        Ok(state)
    }

    fn move_to(&mut self, log: &impl ByRevision, revision: i64) -> Result<(), Fault> {
        let (mut added, last) = (0, self.revision.max(revision));
        format::walk_log(log, self.revision.min(revision), |row| {
            if self.range.contains(row.key) {
                added += i64::from(row.after.is_some()) - i64::from(row.before.is_some());
            }
            Ok(if row.revision < last { Continue(()) } else { Break(()) })
        })?;
        let added = if revision > self.revision { added } else { -added };
        self.count = self.count.and_then(|count| count.checked_add_signed(added));
        (self.revision, self.undone) = (revision, Undone::after(revision));
        Ok(())
    }

    /// Visits its keys before `end`, in order.
    pub fn walk(
        &self,
        keys: &impl ByKey,
        end: &[u8],
        mut visit: impl FnMut(&[u8], KeyRow) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<(), Fault> {
        let undone = self.undone.rows.range::<[u8], _>((Included(&self.range.start[..]), Unbounded));
        let mut undone = undone.take_while(|(key, _)| &key[..] < end).peekable();
        let mut flow = Continue(());
        let mut visit = |key: &[u8], row: Option<KeyRow>| -> Result<_, Fault> {
            if let (Continue(()), Some(row)) = (flow, row) {
                flow = visit(key, row)?;
            }
            Ok(flow)
        };
        format::walk_keys(keys, &self.range.start, |key, row| {
            if key >= end {
                return Ok(Break(()));
            }
            while let Some((deleted, then)) = undone.next_if(|(earlier, _)| &earlier[..] < key) {
                if visit(deleted, *then)?.is_break() {
                    return Ok(Break(()));
                }
            }
            visit(key, undone.next_if(|(same, _)| &same[..] == key).map_or(Some(row), |(_, then)| *then))
        })?;
        for (deleted, then) in undone {
            if visit(deleted, *then)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// The states of the latest reads that left keys for another page, the oldest first.
#[derive(Default)]
pub struct RecentRanges(Mutex<VecDeque<RangeState>>);

impl RecentRanges {
    /// The nearest of those that cover the range, unless it would cost more to correct than to count again.
    pub fn take(&self, range: &KeyRange, revision: i64, span: Span) -> Option<RangeState> {
        let mut states = self.0.lock();
        let usable = states.iter().enumerate().filter(|(_, it)| {
            it.range.end == range.end
                && (&it.range.start..&it.range.end).contains(&&range.start)
                && it.revision >= span.compacted
                // Another read may have had a later snapshot of the file.
                && it.undone.through <= span.latest
                && Some(it.revision.abs_diff(revision)) <= it.count
        });
        let (nearest, _) = usable.max_by_key(|&(_, it)| (it.revision == revision, &it.range.start))?;
        states.remove(nearest)
    }

    pub fn keep(&self, state: RangeState) {
        if state.count < Some(MIN_KEYS) {
            return;
        }
        let mut states = self.0.lock();
        if states.len() == MAX_STATES {
            states.pop_front();
        }
        states.push_back(state);
        let mut room = MAX_UNDONE_BYTES;
        for state in states.iter_mut().rev() {
            match room.checked_sub(state.undone.bytes) {
                Some(left) => room = left,
                None => state.undone = Undone::after(state.revision),
            }
        }
    }
}
