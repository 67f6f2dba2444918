//! A file that is only read, under a layer of memory that takes every write.
//!
//! redb's own read-only mode refuses a file whose process crashed. Here it recovers one, and keys expire, in memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::ops::{Bound, Range};

use parking_lot::RwLock;
use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

const BLOCK: u64 = 4096;

#[derive(Debug)]
pub struct Overlay {
    file: FileBackend,
    layer: RwLock<Layer>,
}

#[derive(Debug)]
struct Layer {
    length: u64,
    /// How much of the file has not been cut off. Zeros follow.
    visible: u64,
    blocks: BTreeMap<u64, Vec<u8>>,
}

impl Overlay {
    pub fn new(file: File) -> std::io::Result<Self> {
        let length = file.metadata()?.len();
        let layer = Layer { length, visible: length, blocks: BTreeMap::new() };
        Ok(Self { file: FileBackend::new(file), layer: RwLock::new(layer) })
    }

    fn read_beneath(&self, visible: u64, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let (stored, beyond) = out.split_at_mut(visible.saturating_sub(offset).min(out.len() as u64) as usize);
        beyond.fill(0);
        self.file.read(offset, stored)
    }
}

/// For each block that a span touches: its number, the part of it, and the same bytes within the span.
fn pieces(offset: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let end = offset + length as u64;
    (offset / BLOCK..end.div_ceil(BLOCK)).map(move |block| {
        let (from, to) = (offset.max(block * BLOCK), end.min((block + 1) * BLOCK));
        let relative_to = |base: u64| (from - base) as usize..(to - base) as usize;
        (block, relative_to(block * BLOCK), relative_to(offset))
    })
}

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.layer.read().length)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let layer = self.layer.read();
        self.read_beneath(layer.visible, offset, out)?;
        for (block, inside, part) in pieces(offset, out.len()) {
            if let Some(written) = layer.blocks.get(&block) {
                out[part].copy_from_slice(&written[inside]);
            }
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut layer = self.layer.write();
        (layer.length, layer.visible) = (length, layer.visible.min(length));
        layer.blocks.split_off(&length.div_ceil(BLOCK));
        if let Some(last) = layer.blocks.get_mut(&(length / BLOCK)) {
            last[(length % BLOCK) as usize..].fill(0);
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let Layer { length, visible, blocks } = &mut *self.layer.write();
        for (block, inside, part) in pieces(offset, data.len()) {
            let bytes = match blocks.entry(block) {
                Entry::Occupied(written) => written.into_mut(),
                Entry::Vacant(place) => {
                    let mut bytes = vec![0; BLOCK as usize];
                    self.read_beneath(*visible, block * BLOCK, &mut bytes)?;
                    place.insert(bytes)
                }
            };
            bytes[inside].copy_from_slice(&data[part]);
        }
        *length = (offset + data.len() as u64).max(*length);
        Ok(())
    }

    fn close(&self) -> Result<(), BackendError> {
        self.file.close()
    }

    // Every lock is a shared one: that keeps writers out, and lets other readers in.

    fn try_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool, BackendError> {
        self.file.try_lock_shared_range(start, end)
    }

    fn try_lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool, BackendError> {
        self.file.try_lock_shared_range(start, end)
    }

    fn lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<(), BackendError> {
        self.file.lock_shared_range(start, end)
    }

    fn lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<(), BackendError> {
        self.file.lock_shared_range(start, end)
    }

    fn unlock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<(), BackendError> {
        self.file.unlock_range(start, end)
    }

    fn query_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool, BackendError> {
        self.file.query_lock_range(start, end)
    }
}
