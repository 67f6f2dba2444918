//! Reads one snapshot of the file as a backup, a part at a time, while writes go on.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use redb::ReadableTableMetadata;

use super::archive::{BackupHeader, Encoder, Record};
use super::file::{DataFile, Snapshot};
use super::format::{self, Fault, KEYS, STATE, Span, VALUES};
use crate::backend::{DAMAGED_VALUE, Error};

const PART_BYTES: usize = 256 << 10;

/// While it lives, the space of what is overwritten is not reused.
pub struct Backup {
    file: Arc<DataFile>,
    snapshot: Snapshot,
    encoder: Encoder,
    /// Where the next part starts.
    next_key: Vec<u8>,
    pub header: BackupHeader,
    /// How many keys the parts so far hold.
    pub keys_read: u64,
}

impl Backup {
    pub(super) fn start(file: Arc<DataFile>, cluster: String) -> Result<Self, Fault> {
        let snapshot = file.snapshot()?;
        let (revision, keys) = (Span::read(&snapshot.view)?.latest, snapshot.view.open_table(KEYS)?.len()?);
        let timeline = format::timeline(&snapshot.view.open_table(STATE)?)?.at(revision);
        let header = BackupHeader { cluster, revision, taken: format::milliseconds(format::now()), keys, timeline };
        Ok(Self { file, snapshot, encoder: Encoder::new(&header), next_key: Vec::new(), header, keys_read: 0 })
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
        let (start, mut is_last) = (std::mem::take(&mut self.next_key), true);
        format::walk_keys(&keys, &start, |key, row| {
            if self.encoder.pending() >= PART_BYTES {
                (self.next_key, is_last) = (key.to_vec(), false);
                return Ok(Break(()));
            }
            let value = format::value(&values, row)?;
            if value == DAMAGED_VALUE {
                return Err(Fault::Refused(Error::Damaged(self.file.describe(format_args!(
                    "the value of {} is damaged, so no backup is made. Remove it with `stowage delete --unreadable`, \
                     or restore an earlier backup. With the server stopped, `stowage backup --salvage` saves the rest",
                    key.escape_ascii()
                )))));
            }
            self.encoder.push(&Record::new(key, &value, row));
            self.keys_read += 1;
            Ok(Continue(()))
        })?;
        Ok(is_last)
    }
}
