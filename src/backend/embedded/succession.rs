//! Whether a new backup may replace an old one: only if its store has been in the state that the old one holds.

use std::io::Read;

use super::archive::{BackupError, Decoder};
use super::restore::BUMP;

/// Each text follows the name of the old backup.
#[derive(Debug, thiserror::Error)]
pub enum NoSuccessor {
    #[error("{0}")]
    BackupError(#[from] BackupError),
    #[error("is the backup of another store, as when a server has started blank on a new volume")]
    OtherStore,
    #[error("holds writes that this store has never had, as when it was restored from an older backup or snapshot")]
    Diverged,
    #[error("carries no identity of its store, and its keys do not prove that it is of this one")]
    Unproven,
    #[error("is a backup of one cluster where the new one is of a whole installation, or the reverse")]
    OtherScope,
}

/// `new` must have been verified.
pub fn check_succession(old: impl Read, new: impl Read) -> Result<(), NoSuccessor> {
    let (old, new) = (Decoder::new(old)?, Decoder::new(new)?);
    let (earlier, later) = (old.header.identity(), new.header.identity());
    let is_whole = old.header.is_of_installation();
    if is_whole != new.header.is_of_installation() {
        Err(NoSuccessor::OtherScope)
    } else if if is_whole { old.header.keys == 0 || later.continues(&earlier) } else { later.includes(&earlier) } {
        Ok(())
    } else if old.header.timeline.is_empty() && !is_whole {
        if keys_prove_it(old, new)? { Ok(()) } else { Err(NoSuccessor::Unproven) }
    } else if later.shares_a_run_with(&earlier) {
        Err(NoSuccessor::Diverged)
    } else {
        Err(NoSuccessor::OtherStore)
    }
}

/// Each key that the store has not written since the old backup must be in that backup, with its revision and value.
/// One of them must be more than a coincidence, unless they are all that the old backup has.
fn keys_prove_it(mut old: Decoder<impl Read>, mut new: Decoder<impl Read>) -> Result<bool, BackupError> {
    let (then, now) = (old.header.revision, new.header.revision);
    let (mut shared, mut is_unique) = (0, false);
    while let Some(record) = new.next()? {
        if record.modified > then {
            continue;
        }
        loop {
            match old.next()? {
                Some(saved) if saved.key < record.key => {}
                Some(saved)
                    if (saved.key, saved.modified, saved.value) == (record.key, record.modified, record.value) =>
                {
                    break;
                }
                _ => return Ok(false),
            }
        }
        shared += 1;
        is_unique = is_unique || has_random_part(record.value);
    }
    while old.next()?.is_some() {}
    // After a restore, a key that was lost looks like one that was deleted.
    let is_unbroken = u64::try_from(now - then).is_ok_and(|writes| writes < BUMP);
    Ok(shared == old.header.keys || (is_unique && is_unbroken))
}

/// A UID, a placement's lineage, or an encrypted value's nonce.
fn has_random_part(value: &[u8]) -> bool {
    let mut numbers = value.split(|byte| !byte.is_ascii_hexdigit() && *byte != b'-');
    value.starts_with(b"k8s:enc:") || numbers.any(|number| number.len() >= 32)
}
