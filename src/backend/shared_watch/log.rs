//! The changes of one range that are in memory, and the positions of those who read them. It may have gaps.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use crate::backend::{Change, Revision};

/// A chunk ends with the revision that takes it to this. A reader takes about one at a time.
const CHUNK_BYTES: usize = 64 << 10;

/// Every change that is later than its key in the log, up to `through`.
struct Chunk {
    through: Revision,
    changes: Arc<[Change]>,
    bytes: usize,
}

#[derive(Default)]
pub struct Log {
    /// They do not overlap.
    chunks: BTreeMap<Revision, Chunk>,
    /// How many readers have had everything up to each revision.
    positions: BTreeMap<Revision, usize>,
    bytes: usize,
}

/// What is left to read up to some revision, in bytes, for those who have no gap on their way there.
#[derive(Debug, PartialEq, Eq)]
pub struct Backlog {
    pub least: usize,
    pub most: usize,
}

impl Log {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add_reader(&mut self, position: Revision) {
        *self.positions.entry(position).or_default() += 1;
    }

    pub fn remove_reader(&mut self, position: Revision) {
        if let Entry::Occupied(mut readers) = self.positions.entry(position) {
            *readers.get_mut() -= 1;
            if *readers.get() == 0 {
                readers.remove();
            }
        }
    }

    pub fn foremost_reader(&self) -> Option<Revision> {
        self.positions.keys().next_back().copied()
    }

    pub fn starts_after(&self, position: Revision) -> bool {
        self.chunks.range(..=position).next().is_none()
    }

    fn chunk_after(&self, position: Revision) -> Option<&Chunk> {
        self.chunks.range(..=position).next_back().map(|(_, chunk)| chunk).filter(|chunk| chunk.through > position)
    }

    fn chunks_after(&self, position: Revision) -> impl Iterator<Item = &Chunk> {
        std::iter::successors(self.chunk_after(position), |chunk| self.chunk_after(chunk.through))
    }

    /// How far one can read from `position`.
    pub fn reach(&self, position: Revision) -> Revision {
        self.chunks_after(position).last().map_or(position, |chunk| chunk.through)
    }

    /// The next changes, and the revision up to which they are complete. Without any, that is where the next gap begins.
    pub fn read(&self, position: Revision) -> (Vec<Change>, Revision) {
        let (mut changes, mut through, mut bytes) = (Vec::new(), position, 0);
        for chunk in self.chunks_after(position) {
            let seen = chunk.changes.partition_point(|change| change.revision <= position);
            changes.extend_from_slice(&chunk.changes[seen..]);
            (through, bytes) = (chunk.through, bytes + chunk.bytes);
            if bytes >= CHUNK_BYTES && !changes.is_empty() {
                break;
            }
        }
        (changes, through)
    }

    /// `changes` are all that are later than `after`, up to `through`. What is here already stays.
    pub fn fill(&mut self, mut after: Revision, through: Revision, changes: Vec<Change>) {
        let mut changes = changes.into_iter().peekable();
        while after < through {
            if let Some(chunk) = self.chunk_after(after) {
                after = chunk.through;
                continue;
            }
            while changes.next_if(|change| change.revision <= after).is_some() {}
            let mut end = self.chunks.range(after..).next().map_or(through, |(next, _)| through.min(*next));
            let (mut taken, mut bytes) = (Vec::new(), 0);
            while let Some(change) = changes.next_if(|change| change.revision <= end) {
                bytes += change.weight();
                if bytes >= CHUNK_BYTES {
                    end = change.revision;
                }
                taken.push(change);
            }
            match self.chunks.range_mut(..after).next_back() {
                Some((_, last)) if bytes == 0 && last.bytes == 0 && last.through == after => last.through = end,
                _ => drop(self.chunks.insert(after, Chunk { through: end, changes: taken.into(), bytes })),
            }
            (self.bytes, after) = (self.bytes + bytes, end);
        }
    }

    /// Drops what every reader has had.
    pub fn trim(&mut self) {
        let hindmost = self.positions.keys().next().copied().unwrap_or(Revision(i64::MAX));
        while let Some(first) = self.chunks.first_entry().filter(|first| first.get().through <= hindmost) {
            self.bytes -= first.remove().bytes;
        }
    }

    /// Drops first what will be read last, which is what lies furthest ahead of the nearest reader. What follows `spared`
    /// stays, so that the reader of a revision that is larger than the limit does get it.
    pub fn shrink_to(&mut self, bytes: usize, spared: Option<Revision>) {
        let (mut ranked, mut distance, mut reached) = (Vec::new(), usize::MAX, None);
        for (&after, chunk) in &self.chunks {
            if self.positions.range(after..chunk.through).next().is_some() {
                distance = 0;
            } else if reached != Some(after) {
                distance = usize::MAX;
            }
            let is_next = distance == 0;
            if !(is_next && (chunk.bytes == 0 || spared.is_some_and(|spared| (after..chunk.through).contains(&spared))))
            {
                ranked.push((Reverse(distance), after));
            }
            (distance, reached) = (distance.saturating_add(chunk.bytes), Some(chunk.through));
        }
        ranked.sort_unstable();
        for (Reverse(distance), after) in ranked {
            if self.bytes <= bytes && distance < usize::MAX {
                break;
            }
            self.bytes -= self.chunks.remove(&after).map_or(0, |chunk| chunk.bytes);
        }
    }

    /// `None` if nobody can read up to `through`.
    pub fn backlog(&self, through: Revision) -> Option<Backlog> {
        let mut backlog = self.positions.contains_key(&through).then_some(Backlog { least: 0, most: 0 });
        let (mut start, mut bytes) = (through, 0);
        for (&after, chunk) in self.chunks.range(..through).rev() {
            if chunk.through < start {
                break;
            }
            bytes += chunk.bytes;
            if self.positions.range(after..start).next().is_some() {
                backlog = Some(Backlog { least: backlog.map_or(bytes, |nearer| nearer.least), most: bytes });
            }
            start = after;
        }
        backlog
    }
}
