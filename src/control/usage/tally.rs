//! Sums up bytes by subject, in bounded memory.

use std::collections::HashMap;

/// Past this many, the smaller half is forgotten.
const MAX_ROWS: usize = 50_000;
const MAX_WRITERS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    Resource,
    Namespace,
    Object,
    Manager,
    EncryptionKey,
}

/// What a row is about. The grouping says which parts count.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subject {
    pub cluster: String,
    pub resource: String,
    /// The keys are those of an old copy, or of a move that is under way.
    pub is_copy: bool,
    pub namespace: String,
    /// Of the object, the manager or the encryption key.
    pub name: String,
    /// A write would use another encryption key.
    pub is_old_key: bool,
}

#[derive(Default)]
pub struct Usage {
    pub objects: u64,
    pub live_bytes: u64,
    /// The values that have been replaced or deleted, and are retained.
    pub old_values: u64,
    pub history_bytes: u64,
    pub writes_per_second: f64,
    /// With the bytes of history that each has made.
    writers: Vec<(String, u64)>,
}

impl Usage {
    pub fn note_writer(&mut self, manager: String, bytes: u64) {
        match self.writers.iter().position(|(known, _)| *known == manager) {
            Some(place) => self.writers[place].1 += bytes,
            None if manager.is_empty() => {}
            None => {
                self.writers.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
                self.writers.truncate(MAX_WRITERS - 1);
                self.writers.push((manager, bytes));
            }
        }
    }

    pub fn main_writer(&self) -> &str {
        self.writers.iter().max_by_key(|(_, bytes)| bytes).map_or("", |(name, _)| name)
    }

    fn bytes(&self) -> u64 {
        self.live_bytes + self.history_bytes
    }
}

#[derive(Default)]
pub struct Tally {
    rows: HashMap<Subject, Usage>,
    /// The most bytes that a row may lack, since it was among the forgotten.
    pub uncertain_bytes: u64,
}

impl Tally {
    pub fn of(&mut self, subject: Subject) -> &mut Usage {
        if self.rows.len() >= MAX_ROWS {
            let mut rows = self.largest(usize::MAX);
            self.uncertain_bytes += rows[MAX_ROWS / 2].1.bytes();
            self.rows.extend(rows.drain(..MAX_ROWS / 2));
        }
        self.rows.entry(subject).or_default()
    }

    pub fn add(&mut self, other: Self) {
        self.uncertain_bytes += other.uncertain_bytes;
        for (subject, more) in other.rows {
            let usage = self.of(subject);
            (usage.objects, usage.live_bytes) = (usage.objects + more.objects, usage.live_bytes + more.live_bytes);
            (usage.old_values, usage.history_bytes) =
                (usage.old_values + more.old_values, usage.history_bytes + more.history_bytes);
            usage.writes_per_second += more.writes_per_second;
            more.writers.into_iter().for_each(|(manager, bytes)| usage.note_writer(manager, bytes));
        }
    }

    /// Takes out all, and gives so many.
    pub fn largest(&mut self, most: usize) -> Vec<(Subject, Usage)> {
        let mut rows = Vec::from_iter(self.rows.drain());
        rows.sort_unstable_by(|(a, of_a), (b, of_b)| of_b.bytes().cmp(&of_a.bytes()).then_with(|| a.cmp(b)));
        rows.truncate(most);
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_are_found_among_more_than_are_held() {
        let (mut tally, subject) =
            (Tally::default(), |number: u64| Subject { name: number.to_string(), ..Subject::default() });
        for number in 0..4 * MAX_ROWS as u64 {
            tally.of(subject(number)).live_bytes += 10;
            tally.of(subject(7)).history_bytes += 1;
            assert!(tally.rows.len() <= MAX_ROWS);
        }
        let (first, usage) = tally.largest(1).remove(0);
        assert_eq!((&*first.name, usage.bytes()), ("7", 4 * MAX_ROWS as u64 + 10));
        assert!((10..100).contains(&tally.uncertain_bytes));
    }
}
