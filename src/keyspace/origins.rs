//! The versions that keys had when a move copied them. They go on showing those until they are written again.
//!
//! They are stored beside the copy, in numbered chunks. A chunk is a byte for the format, and then a digest and a version
//! for each key. A later entry for a key replaces an earlier one.

use std::collections::HashMap;

use bytes::Bytes;
use ring::digest::{SHA256, digest};

use super::error::Error;
use super::location::OpenLocation;
use crate::backend::{Guard, KeyRange, Read, Revision};

const FORMAT: u8 = 1;
const DIGEST_BYTES: usize = 16;
const ENTRY_BYTES: usize = DIGEST_BYTES + size_of::<i64>();
/// Makes a chunk of 384 KiB, which is well under what etcd takes in a request.
const CHUNK_ENTRIES: usize = 16 << 10;
const CHUNKS_AT_ONCE: usize = 8;

type Digest = [u8; DIGEST_BYTES];

fn digest_of(key: &[u8]) -> Digest {
    *digest(&SHA256, key).as_ref().first_chunk().expect("SHA-256 has 32 bytes")
}

fn chunk_key(at: &OpenLocation, number: u32) -> Bytes {
    format!("{}#{number:08}", at.origins_key).into()
}

/// The chunks of any move to this place.
pub fn chunk_range(at: &OpenLocation) -> KeyRange {
    KeyRange { start: chunk_key(at, 0), end: format!("{}$", at.origins_key).into() }
}

#[derive(Default)]
pub struct Origins(HashMap<Digest, Revision>);

impl Origins {
    /// `None` if a chunk is missing or damaged.
    pub async fn read(
        at: &OpenLocation,
        chunks: u32,
        revision: Option<Revision>,
        guard: Option<&Guard>,
    ) -> Result<Option<Self>, Error> {
        let (mut origins, mut number) = (Self::default(), 0);
        while number < chunks {
            let range = KeyRange { start: chunk_key(at, number), end: chunk_key(at, chunks) };
            let read = Read { at: revision, limit: Some(CHUNKS_AT_ONCE), guard: guard.cloned(), ..Read::of(range) };
            let entries = at.cluster.read(read).await?.entries;
            if entries.is_empty() {
                return Ok(None);
            }
            for entry in entries {
                if entry.key != chunk_key(at, number) || origins.add_chunk(&entry.value).is_none() {
                    return Ok(None);
                }
                number += 1;
            }
        }
        Ok(Some(origins))
    }

    pub fn get(&self, key: &[u8]) -> Option<Revision> {
        self.0.get(&digest_of(key)).copied()
    }

    fn add_chunk(&mut self, chunk: &[u8]) -> Option<()> {
        let (entries, []) = chunk.strip_prefix(&[FORMAT])?.as_chunks::<ENTRY_BYTES>() else { return None };
        for entry in entries {
            self.0.insert(*entry.first_chunk()?, Revision(i64::from_be_bytes(*entry.last_chunk()?)));
        }
        Some(())
    }
}

/// The origins of a copy that is being made.
#[derive(Default)]
pub struct NewOrigins {
    all: Origins,
    unwritten: Vec<u8>,
    pub chunks: u32,
}

impl NewOrigins {
    /// False if the key has this origin already.
    pub fn set(&mut self, key: &[u8], version: Revision) -> bool {
        let digest = digest_of(key);
        let is_new = self.all.0.insert(digest, version) != Some(version);
        if is_new {
            self.unwritten.extend(digest.into_iter().chain(version.0.to_be_bytes()));
        }
        is_new
    }

    /// The keys and values that hold what has been set since the last call.
    pub fn take_chunks(&mut self, at: &OpenLocation) -> Vec<(Bytes, Bytes)> {
        let values = self.take_values();
        let first = self.chunks;
        self.chunks += values.len() as u32;
        (first..).map(|number| chunk_key(at, number)).zip(values).collect()
    }

    fn take_values(&mut self) -> Vec<Bytes> {
        let unwritten = std::mem::take(&mut self.unwritten);
        unwritten.chunks(CHUNK_ENTRIES * ENTRY_BYTES).map(|entries| [&[FORMAT], entries].concat().into()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_version_of_each_key_is_read_back() {
        let (mut new, keys) = (NewOrigins::default(), CHUNK_ENTRIES as i64 + 1);
        assert!((0..keys).all(|number| new.set(&number.to_be_bytes(), Revision(number))));
        let mut chunks = new.take_values();
        new.set(&7_i64.to_be_bytes(), Revision(i64::MAX));
        new.set(&8_i64.to_be_bytes(), Revision(8));
        chunks.extend(new.take_values());
        assert_eq!(Vec::from_iter(chunks.iter().map(|it| it.len() / ENTRY_BYTES)), [CHUNK_ENTRIES, 1, 1]);

        let mut origins = Origins::default();
        chunks.iter().for_each(|chunk| origins.add_chunk(chunk).unwrap());
        let versions = [0, 7, keys - 1, keys].map(|number| origins.get(&number.to_be_bytes()).map(|it| it.0));
        assert_eq!(versions, [Some(0), Some(i64::MAX), Some(keys - 1), None]);
    }

    #[test]
    fn a_chunk_that_is_cut_or_of_another_format_is_refused() {
        for chunk in [&[][..], &[FORMAT; ENTRY_BYTES], &[FORMAT + 1; ENTRY_BYTES + 1], crate::backend::DAMAGED_VALUE] {
            assert_eq!(Origins::default().add_chunk(chunk), None);
        }
    }
}
