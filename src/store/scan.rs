//! Reads all of a resource's values as they are stored, in pages of a bounded size.

use super::KeyScope;
use super::place::Place;
use crate::backend::{Entry, KeyRange, Read};
use crate::object::Status;

const FIRST_PAGE_KEYS: usize = 32;
const MAX_PAGE_KEYS: usize = 4096;
const PAGE_BYTES: usize = 4 << 20;

/// Each page is read at the latest revision, so no compaction can end a scan.
pub struct Scan {
    /// `None` after the last page.
    rest: Option<KeyRange>,
    limit: usize,
    pub seen: usize,
}

impl Scan {
    pub fn of(place: &Place) -> Self {
        Self::over(place.keys.range(&KeyScope::All))
    }

    pub fn over(range: KeyRange) -> Self {
        Self { rest: Some(range), limit: FIRST_PAGE_KEYS, seen: 0 }
    }

    /// Safe to cancel: the next call reads the same page.
    pub async fn next(&mut self, place: &Place) -> Result<Option<Vec<Entry>>, Status> {
        let Some(rest) = self.rest.clone() else { return Ok(None) };
        let page = place.read(Read { limit: Some(self.limit), ..Read::of(rest.clone()) }).await?;
        let (keys, bytes) = (page.entries.len(), page.entries.iter().map(|entry| entry.value.len()).sum::<usize>());
        let last = page.entries.last().filter(|_| page.count > keys as u64);
        self.rest = last.map(|last| KeyRange { start: KeyRange::single(&last.key).end, ..rest });
        self.limit = (PAGE_BYTES * keys / bytes.max(1)).clamp(1, MAX_PAGE_KEYS.min(self.limit * 4));
        self.seen += keys;
        Ok(Some(page.entries))
    }
}
