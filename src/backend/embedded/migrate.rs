//! Brings a file of format 1 to format 2 in one transaction, so that a crash leaves either. No value is copied.

use redb::{Database, ReadableTable, TableDefinition};

use super::format::{self, Fault, KEYS, LOG, META, META_FORMAT, STATE, VALUES};
use super::rows::{KeyRow, LogRow};
use super::timeline::Timeline;

/// The revision of a key's last write, and its deadline.
const OLD_KEYS: TableDefinition<&[u8], (i64, u64)> = TableDefinition::new("old-keys");
/// The revision of the value that a change replaced, or 0, and its key.
const OLD_LOG: TableDefinition<i64, (i64, &[u8])> = TableDefinition::new("old-log");

/// redb must have verified its pages, or damage would get a good checksum.
pub fn from_format_1(database: &Database) -> Result<(), Fault> {
    let transaction = database.begin_write()?;
    transaction.rename_table(KEYS, OLD_KEYS)?;
    transaction.rename_table(LOG, OLD_LOG)?;
    {
        let (mut meta, mut state) = (transaction.open_table(META)?, transaction.open_table(STATE)?);
        format::set_compacted(&mut state, meta.remove("compacted")?.map_or(0, |row| row.value()))?;
        format::set_timeline(&mut state, &Timeline::default())?;
        meta.insert(META_FORMAT, format::VERSION)?;

        let (old_keys, old_log) = (transaction.open_table(OLD_KEYS)?, transaction.open_table(OLD_LOG)?);
        let (mut keys, mut log) = (transaction.open_table(KEYS)?, transaction.open_table(LOG)?);
        let values = transaction.open_table(VALUES)?;
        // Format 1 kept no counts, so the oldest write that is left of a key stands for its creation.
        let known_or_oldest = |known: Option<KeyRow>, revision: i64| -> Result<KeyRow, Fault> {
            if let Some(known) = known {
                return Ok(known);
            }
            let value = values.get(revision)?.ok_or_else(|| format::damaged("the revision of a value"))?;
            Ok(KeyRow::new(None, revision, value.value(), 0))
        };
        for row in old_log.iter()? {
            let (revision, row) = row?;
            let (revision, (replaced, key)) = (revision.value(), row.value());
            let before = (replaced != 0).then(|| known_or_oldest(format::key(&keys, key)?, replaced)).transpose()?;
            let after = values.get(revision)?.map(|value| KeyRow::new(before, revision, value.value(), 0));
            match after {
                Some(after) => keys.insert(key, &after.encode(key)[..])?,
                None => keys.remove(key)?,
            };
            log.insert(revision, &LogRow { revision, time: 0, before, after, key }.encode()[..])?;
        }
        for row in old_keys.iter()? {
            let (key, row) = row?;
            let (key, (modified, deadline)) = (key.value(), row.value());
            let row = known_or_oldest(format::key(&keys, key)?, modified)?.with_deadline(deadline);
            keys.insert(key, &row.encode(key)[..])?;
        }
    }
    transaction.delete_table(OLD_KEYS)?;
    transaction.delete_table(OLD_LOG)?;
    Ok(transaction.commit()?)
}
