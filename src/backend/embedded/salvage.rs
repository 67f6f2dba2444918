//! Makes a backup of what is intact in a damaged data file, which it never changes.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use redb::{ReadTransaction, ReadableDatabase, ReadableTable, TableError};

use super::archive::{BackupHeader, Encoder, Record};
use super::damage::without_panic;
use super::file;
use super::format::{self, Fault, KEYS, LOG, STATE, VALUES};
use super::overlay::Overlay;
use super::rows::{KeyRow, LogRow};
use super::timeline::Timeline;
use crate::backend::{DAMAGED_VALUE, Error};

/// Returns the keys that were left out, as they read now. Blocks.
pub fn salvage(path: &Path, cluster: &str, output: &mut impl Write) -> Result<Vec<Vec<u8>>, String> {
    let saved = without_panic(|| {
        let database = file::builder().create_with_backend(Overlay::new(File::open(path)?)?)?;
        let view = database.begin_read()?;
        if matches!(view.open_table(STATE), Err(TableError::TableDoesNotExist(_))) {
            let why = "it is not of format 2, so nothing tells which of its keys are intact";
            return Err(Fault::Refused(Error::Unavailable(why.to_owned())));
        }
        save(&view, cluster, output)
    });
    saved.map_err(|fault| format!("cannot salvage {}: {fault}", path.display()))
}

fn save(view: &ReadTransaction, cluster: &str, output: &mut impl Write) -> Result<Vec<Vec<u8>>, Fault> {
    let mut revision = format::compacted(&view.open_table(STATE)?).unwrap_or(0).max(1);
    for row in view.open_table(LOG)?.iter()? {
        let (logged, row) = row?;
        revision = LogRow::decode(logged.value(), row.value()).map_or(revision, |it| it.revision.max(revision));
    }
    let mut keys = 0;
    walk_intact(view, |record| {
        (keys, revision) = (keys + 1, revision.max(record.modified));
        Ok(())
    })?;
    // An identity of its own: it lacks keys, so it must not take the place of a backup that has them.
    let (timeline, taken) = (Timeline::of(rand::random(), revision), format::milliseconds(format::now()));
    let mut encoder = Encoder::new(&BackupHeader { cluster: cluster.to_owned(), revision, taken, keys, timeline });
    let left_out = walk_intact(view, |record| {
        encoder.push(record);
        Ok(output.write_all(&encoder.take(false))?)
    })?;
    output.write_all(&encoder.take(true))?;
    Ok(left_out)
}

/// Returns the other keys.
fn walk_intact(
    view: &ReadTransaction,
    mut visit: impl FnMut(&Record) -> Result<(), Fault>,
) -> Result<Vec<Vec<u8>>, Fault> {
    let (values, mut left_out) = (view.open_table(VALUES)?, Vec::new());
    for row in view.open_table(KEYS)?.iter()? {
        let (key, row) = row?;
        let (key, row) = (key.value(), KeyRow::decode(key.value(), row.value()));
        match row.map(|row| (row, format::value(&values, row))) {
            Some((row, Ok(value))) if value != DAMAGED_VALUE => visit(&Record::new(key, &value, row))?,
            None | Some((_, Ok(_) | Err(Fault::Storage(redb::Error::Corrupted(_))))) => left_out.push(key.to_vec()),
            Some((_, Err(fault))) => return Err(fault),
        }
    }
    Ok(left_out)
}
