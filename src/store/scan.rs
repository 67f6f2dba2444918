//! Reads all of a resource's values as they are stored, each page at the latest revision.

use super::KeyScope;
use super::place::Place;
use crate::backend::{Entry, KeyRange, Pages};
use crate::object::Status;

pub struct Scan {
    pages: Pages,
    pub seen: usize,
}

impl Scan {
    pub fn of(place: &Place) -> Self {
        Self::over(place.keys.range(&KeyScope::All))
    }

    pub fn over(range: KeyRange) -> Self {
        Self { pages: Pages::over(range), seen: 0 }
    }

    /// Safe to cancel: the next call reads the same page.
    pub async fn next(&mut self, place: &Place) -> Result<Option<Vec<Entry>>, Status> {
        let Some(read) = self.pages.read() else { return Ok(None) };
        let page = place.read(read).await?;
        self.pages.advance(&page);
        self.seen += page.entries.len();
        Ok(Some(page.entries))
    }
}
