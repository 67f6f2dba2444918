//! Tries a key on the values that carry its name, where no record says whether its secret is the right one.

use super::place::Place;
use super::scan::Scan;
use crate::catalog::Key;
use crate::codec::encryption::prefix_of;
use crate::object::{ResourceVersion, Status};

/// So many values are not all damaged.
const ENOUGH_FAILURES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    Unused,
    Decrypts,
    Fails,
}

pub struct KeyTrial {
    scan: Scan,
    prefix: String,
    failures: usize,
}

impl KeyTrial {
    pub fn new(place: &Place, key: &Key) -> Self {
        Self { scan: Scan::of(place), prefix: prefix_of(key), failures: 0 }
    }

    /// Safe to cancel: the next call goes on from there.
    pub async fn run(&mut self, place: &Place) -> Result<Finding, Status> {
        while self.failures < ENOUGH_FAILURES
            && let Some(entries) = self.scan.next(place).await?
        {
            for entry in entries.iter().filter(|entry| entry.value.starts_with(self.prefix.as_bytes())) {
                // It is decoded, since aescbc can decrypt with a wrong secret and not notice.
                match place.codec.decode(&entry.key, &entry.value, ResourceVersion(0)) {
                    Err(fault) if !fault.is_intact => self.failures += 1,
                    Ok(_) | Err(_) => return Ok(Finding::Decrypts),
                }
            }
        }
        Ok(if self.failures == 0 { Finding::Unused } else { Finding::Fails })
    }
}
