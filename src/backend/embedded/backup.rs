//! Reads one snapshot of the file as a backup, a part at a time, while writes go on.

use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use redb::{ReadableTable, ReadableTableMetadata};

use super::archive::{BackupHeader, Encoder, Record};
use super::file::{DataFile, Snapshot};
use super::format::{self, Fault, KEYS, Span, VALUES};
use crate::backend::Error;

const PART_BYTES: usize = 256 << 10;

/// While it lives, the space of what is overwritten is not reused.
pub struct Backup {
    file: Arc<DataFile>,
    snapshot: Snapshot,
    encoder: Encoder,
    last_key: Option<Vec<u8>>,
    pub header: BackupHeader,
    /// How many keys the parts so far hold.
    pub keys_read: u64,
}

impl Backup {
    pub(super) fn start(file: Arc<DataFile>, cluster: String) -> Result<Self, Fault> {
        let snapshot = file.snapshot()?;
        let (revision, keys) = (Span::read(&snapshot.view)?.latest, snapshot.view.open_table(KEYS)?.len()?);
        let header = BackupHeader { cluster, revision, taken: format::milliseconds(format::now()), keys };
        Ok(Self { file, snapshot, encoder: Encoder::new(&header), last_key: None, header, keys_read: 0 })
    }

    /// The next bytes, and the rest of the backup unless these are its last.
    pub async fn next(mut self) -> Result<(Vec<u8>, Option<Self>), Error> {
        let file = self.file.clone();
        let part = tokio::task::spawn_blocking(move || {
            let is_last = self.fill().map_err(|fault| self.file.classify(fault, Error::Unavailable))?;
            Ok((self.encoder.take(is_last), (!is_last).then_some(self)))
        });
        part.await.unwrap_or_else(|error| Err(Error::Unavailable(file.describe(error))))
    }

    /// True if no key is left.
    fn fill(&mut self) -> Result<bool, Fault> {
        let (keys, values) = (self.snapshot.view.open_table(KEYS)?, self.snapshot.view.open_table(VALUES)?);
        let after = self.last_key.take();
        for row in keys.range((after.as_deref().map_or(Unbounded, Excluded), Unbounded))? {
            let (key, row) = row?;
            let (key, (modified, deadline)) = (key.value(), row.value());
            self.encoder.push(&Record { key, value: &format::value(&values, modified)?, modified, deadline });
            self.keys_read += 1;
            if self.encoder.pending() >= PART_BYTES {
                self.last_key = Some(key.to_vec());
                return Ok(false);
            }
        }
        Ok(true)
    }
}
