//! The objects of a resource, in key order. A clone is a snapshot, and costs nothing until one of the two changes.
//!
//! It is a list of sorted chunks, because a page has to count what follows it, which no persistent map at hand can.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use crate::backend::{KeyRange, Revision};
use crate::object::Status;
use crate::store::filter_hint::LabelBits;
use crate::store::reader::{Held, Scan};

const CHUNK: usize = 256;
/// What an object takes up beside its own bytes and its key: the pointers to them, and its place here.
const OVERHEAD_BYTES: usize = 350;

#[derive(Clone)]
struct Item {
    labels: LabelBits,
    held: Held,
}

#[derive(Clone, Default)]
pub struct Objects {
    /// None is empty.
    chunks: Arc<Vec<Arc<Vec<Item>>>>,
    bytes: usize,
}

pub fn key_of(held: &Held) -> &Bytes {
    held.as_ref().map_or_else(|value| &value.key, |stored| &stored.key)
}

pub fn weight(held: &Held) -> usize {
    let bytes = key_of(held).len() + held.as_ref().map_or(0, |stored| stored.decoded.object.weight());
    // The allocator rounds each size up, by an eighth on average.
    OVERHEAD_BYTES + bytes + bytes / 8
}

impl Objects {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The chunk in which a key is or would be, and its place there.
    fn find(&self, key: &[u8]) -> (usize, Result<usize, usize>) {
        let chunk = self.chunks.partition_point(|items| **key_of(&items[0].held) <= *key).saturating_sub(1);
        let search = |items: &Arc<Vec<Item>>| items.binary_search_by(|item| (**key_of(&item.held)).cmp(key));
        (chunk, self.chunks.get(chunk).map_or(Err(0), search))
    }

    pub fn get(&self, key: &[u8]) -> Option<&Held> {
        let (chunk, place) = self.find(key);
        place.ok().map(|place| &self.chunks[chunk][place].held)
    }

    /// Gives what the key held.
    pub fn set(&mut self, key: &[u8], held: Option<Held>) -> Option<Held> {
        let (chunk, place) = self.find(key);
        self.bytes += held.as_ref().map_or(0, weight);
        let item = held.map(|held| {
            let labels = held.as_ref().map_or(LabelBits::ALL, |stored| LabelBits::of(stored.decoded.object.labels()));
            Item { labels, held }
        });
        let chunks = Arc::make_mut(&mut self.chunks);
        if chunks.is_empty() {
            chunks.extend(item.map(|item| Arc::new(vec![item])));
            return None;
        }
        let items = Arc::make_mut(&mut chunks[chunk]);
        let before = match (place, item) {
            (Ok(place), Some(item)) => Some(std::mem::replace(&mut items[place], item)),
            (Ok(place), None) => Some(items.remove(place)),
            (Err(_), None) => None,
            (Err(place), Some(item)) if items.len() < CHUNK => {
                items.insert(place, item);
                None
            }
            // Keys that come in order, as when the cache fills, leave full chunks behind.
            (Err(place), Some(item)) => {
                let cut = if place == CHUNK { CHUNK } else { CHUNK / 2 };
                let mut rest = items.split_off(cut);
                if place < cut {
                    items.insert(place, item)
                } else {
                    rest.insert(place - cut, item)
                }
                chunks.insert(chunk + 1, Arc::new(rest));
                None
            }
        };
        if chunks[chunk].is_empty() {
            chunks.remove(chunk);
        }
        before.map(|item| item.held).inspect(|held| self.bytes -= weight(held))
    }

    fn position(&self, key: &[u8]) -> (usize, usize) {
        let (chunk, Ok(place) | Err(place)) = self.find(key);
        (chunk, place)
    }

    pub fn count(&self, range: &KeyRange) -> usize {
        let (start, end) = (self.position(&range.start), self.position(&range.end));
        let whole: usize = self.chunks.get(start.0..end.0).unwrap_or_default().iter().map(|items| items.len()).sum();
        (whole + end.1).saturating_sub(if start <= end { start.1 } else { usize::MAX })
    }

    pub fn scan(
        self,
        range: &KeyRange,
        revision: Revision,
        labels: LabelBits,
        expected: Option<usize>,
    ) -> Box<dyn Scan> {
        let ((chunk, place), remaining) = (self.position(&range.start), self.count(range));
        let batch = expected.unwrap_or(BATCH).clamp(1, BATCH);
        Box::new(Cursor { objects: self, revision, labels, chunk, place, remaining, batch })
    }
}

/// As many as a webhook is given at once.
const BATCH: usize = 500;

struct Cursor {
    objects: Objects,
    revision: Revision,
    labels: LabelBits,
    chunk: usize,
    place: usize,
    remaining: usize,
    batch: usize,
}

#[async_trait]
impl Scan for Cursor {
    fn revision(&self) -> Revision {
        self.revision
    }

    fn remaining(&self) -> u64 {
        self.remaining as u64
    }

    async fn next(&mut self) -> Result<Vec<Held>, Status> {
        let mut batch = Vec::with_capacity(self.batch.min(self.remaining));
        while self.remaining > 0 && batch.len() < self.batch {
            let items = &self.objects.chunks[self.chunk];
            for item in items[self.place..].iter().take(self.remaining.min(self.batch - batch.len())) {
                (self.place, self.remaining) = (self.place + 1, self.remaining - 1);
                // The last always goes out, so that a page ends with a token just where the backend's would.
                if item.labels.may_include(self.labels) || self.remaining == 0 {
                    batch.push(item.held.clone());
                }
            }
            if self.place == items.len() {
                (self.chunk, self.place) = (self.chunk + 1, 0);
            }
        }
        Ok(batch)
    }
}
