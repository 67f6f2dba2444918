//! The latest changes, which the writer keeps in memory for watches.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::interface::{Change, KeyRange, Revision};

const TAIL_BYTES: usize = 1 << 20;

/// The latest changes, one for each revision.
pub struct Tail {
    /// The revision before the first of `changes`.
    base: Revision,
    changes: VecDeque<Change>,
    bytes: usize,
    sleepers: Mutex<Sleepers>,
}

/// The watches that have had everything. There may be thousands, of which a write concerns one.
#[derive(Default)]
struct Sleepers {
    /// By the deepest directory that holds the whole range.
    by_directory: HashMap<Bytes, Vec<(KeyRange, oneshot::Sender<Revision>)>>,
    /// How many more may come before those that have been dropped are swept out.
    until_sweep: usize,
}

impl Sleepers {
    fn add(&mut self, range: KeyRange, waker: oneshot::Sender<Revision>) {
        if self.until_sweep == 0 {
            self.by_directory.retain(|_, sleepers| {
                sleepers.retain(|(_, waker)| !waker.is_closed());
                !sleepers.is_empty()
            });
            self.until_sweep = 16 + self.by_directory.values().map(Vec::len).sum::<usize>();
        }
        self.until_sweep -= 1;
        self.by_directory.entry(directory_of(&range)).or_default().push((range, waker));
    }

    fn wake(&mut self, key: &[u8], quiet_through: Revision) {
        for end in (0..=key.len()).filter(|&end| end == 0 || key[end - 1] == b'/') {
            let Some(sleepers) = self.by_directory.get_mut(&key[..end]) else { continue };
            for (_, waker) in sleepers.extract_if(.., |(range, _)| range.contains(key)) {
                let _ = waker.send(quiet_through);
            }
        }
    }
}

/// Empty if there is none.
fn directory_of(range: &KeyRange) -> Bytes {
    let holds_range =
        |end: &usize| range.start[end - 1] == b'/' && range.end <= KeyRange::under(&range.start[..*end]).end;
    range.start.slice(..(1..=range.start.len()).rfind(holds_range).unwrap_or(0))
}

impl Tail {
    pub fn at(base: Revision) -> Self {
        Self { base, changes: VecDeque::new(), bytes: 0, sleepers: Mutex::default() }
    }

    pub fn latest(&self) -> Revision {
        self.changes.back().map_or(self.base, |change| change.revision)
    }

    /// Answers at the next change of `range`, with a revision up to which it has had none.
    pub fn sleep(&self, range: KeyRange) -> oneshot::Receiver<Revision> {
        let (waker, woken) = oneshot::channel();
        self.sleepers.lock().add(range, waker);
        woken
    }

    /// Forgets all changes, where some up to `base` may have been missed.
    pub fn restart(&mut self, base: Revision) {
        let quiet_through = self.latest();
        let sleepers = std::mem::replace(self, Self::at(base)).sleepers.into_inner();
        for (_, waker) in sleepers.by_directory.into_values().flatten() {
            let _ = waker.send(quiet_through);
        }
    }

    pub fn extend(&mut self, changes: Vec<Change>) {
        let quiet_through = self.latest();
        changes.iter().for_each(|change| self.sleepers.get_mut().wake(&change.key, quiet_through));
        self.bytes += changes.iter().map(Change::weight).sum::<usize>();
        self.changes.extend(changes);
        while self.bytes > TAIL_BYTES
            && let Some(oldest) = self.changes.pop_front()
        {
            self.bytes -= oldest.weight();
            self.base = oldest.revision;
        }
    }

    /// With the revision through which they are all. `None` if `after` is too far back.
    pub fn changes(&self, range: &KeyRange, after: Revision) -> Option<(Vec<Change>, Revision)> {
        let seen = usize::try_from(after.0 - self.base.0).ok()?;
        let changes = self.changes.iter().skip(seen).filter(|change| range.contains(&change.key));
        // A reader of the log can be a moment ahead of the tail.
        Some((changes.cloned().collect(), self.latest().max(after)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_wakes_exactly_the_ranges_that_hold_its_key() {
        let ends = ["", "/", "/a", "/a/", "/a/b", "/a/b\0", "/a/b/", "/a/b0", "/a0", "/b", "0", "x"];
        let ranges = ends.map(|start| ends.map(|end| KeyRange { start: start.into(), end: end.into() }));
        for key in ends {
            let mut tail = Tail::at(Revision(1));
            let sleeps = Vec::from_iter(ranges.iter().flatten().map(|range| (range, tail.sleep(range.clone()))));
            tail.extend(vec![Change { key: key.into(), revision: Revision(2), value: None, previous: None }]);
            for (range, mut sleep) in sleeps {
                assert_eq!(sleep.try_recv().is_ok(), range.contains(key.as_bytes()), "{key:?} in {range:?}");
            }
        }
        assert_eq!(directory_of(&KeyRange::under(b"/a/b/")), "/a/b/");
    }
}
