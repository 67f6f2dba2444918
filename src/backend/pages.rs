//! Cuts the read of a large range into pages of a bounded size.

use super::interface::{KeyRange, Page, Read};

const FIRST_PAGE_KEYS: usize = 32;
const MAX_PAGE_KEYS: usize = 4096;
const PAGE_BYTES: usize = 4 << 20;

pub struct Pages {
    /// `None` after the last page.
    rest: Option<KeyRange>,
    limit: usize,
}

impl Pages {
    pub fn over(range: KeyRange) -> Self {
        Self { rest: Some(range), limit: FIRST_PAGE_KEYS }
    }

    /// Of the next page. Unless it is given a revision, no compaction can end the reading.
    pub fn read(&self) -> Option<Read> {
        Some(Read { limit: Some(self.limit), max_bytes: Some(4 * PAGE_BYTES), ..Read::of(self.rest.clone()?) })
    }

    pub fn advance(&mut self, page: &Page) {
        let (keys, bytes) = (page.entries.len(), page.entries.iter().map(|entry| entry.value.len()).sum::<usize>());
        let last = page.entries.last().filter(|_| page.count > keys as u64);
        self.rest =
            self.rest.take().zip(last).map(|(rest, last)| KeyRange { start: KeyRange::single(&last.key).end, ..rest });
        self.limit = (PAGE_BYTES * keys / bytes.max(1)).clamp(1, MAX_PAGE_KEYS.min(self.limit * 4));
    }
}
