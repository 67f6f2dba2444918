//! Where in a file each version of each key is. The values stay in the file.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::backend::KeyRange;

#[derive(Clone, Copy)]
pub struct Version {
    pub revision: i64,
    pub offset: u64,
    /// `None` for a deletion.
    pub length: Option<u32>,
    /// In milliseconds since 1970, or 0.
    pub deadline: u64,
}

/// Each key's versions, oldest first.
#[derive(Default)]
pub struct Versions(BTreeMap<Bytes, Vec<Version>>);

impl Versions {
    /// Gives how many the key has now.
    pub fn push(&mut self, key: &[u8], version: Version) -> usize {
        let versions = self.0.entry(Bytes::copy_from_slice(key)).or_insert_with(|| Vec::with_capacity(1));
        versions.push(version);
        versions.len()
    }
}

pub struct Index {
    /// Sorted.
    pub keys: Vec<(Bytes, Vec<Version>)>,
    /// For each of those and for the end, how many before it exist at the latest revision.
    existing: Vec<u64>,
    /// Each version after the oldest revision, in order: its revision, and the places of its key and of itself.
    pub log: Vec<(i64, usize, usize)>,
    pub oldest: i64,
    pub latest: i64,
}

impl Index {
    pub fn new(versions: Versions, oldest: i64, latest: i64) -> Self {
        let (keys, mut existing, mut log) = (Vec::from_iter(versions.0), vec![0], Vec::new());
        for (key, (_, versions)) in keys.iter().enumerate() {
            existing.push(existing[key] + u64::from(version_at(versions, latest).is_some()));
            log.extend(
                versions
                    .iter()
                    .enumerate()
                    .filter(|(_, it)| it.revision > oldest)
                    .map(|(nth, it)| (it.revision, key, nth)),
            );
        }
        log.sort_unstable();
        Self { keys, existing, log, oldest, latest }
    }

    fn places(&self, range: &KeyRange) -> Range<usize> {
        let [start, end] = [&range.start, &range.end].map(|bound| self.keys.partition_point(|(key, _)| key < bound));
        start..end.max(start)
    }

    pub fn at(&self, range: &KeyRange, revision: i64) -> impl Iterator<Item = (&Bytes, &Version)> + use<'_> {
        self.keys[self.places(range)]
            .iter()
            .filter_map(move |(key, versions)| Some((key, version_at(versions, revision)?)))
    }

    /// `None` if the key exists, or never has.
    pub fn deletion_of(&self, key: &[u8]) -> Option<i64> {
        let (_, versions) = self.keys[self.places(&KeyRange::single(key))].first()?;
        versions.last().filter(|it| it.length.is_none()).map(|it| it.revision)
    }

    pub fn count(&self, range: &KeyRange, revision: i64) -> u64 {
        let Range { start, end } = self.places(range);
        if revision == self.latest {
            self.existing[end] - self.existing[start]
        } else {
            self.at(range, revision).count() as u64
        }
    }
}

fn version_at(versions: &[Version], revision: i64) -> Option<&Version> {
    versions[..versions.partition_point(|it| it.revision <= revision)].last().filter(|it| it.length.is_some())
}
