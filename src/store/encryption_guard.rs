//! Keeps a resource that has been encrypted from being written in plain text merely because no rule covers it.
//!
//! Its values tell that it has been. So does a record in their cluster, which is written before the first of them and
//! outlasts the last.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::place::Place;
use super::scan::Scan;
use crate::backend::{Entry, Expect, KeyRange, Mutation, Read, Swap};
use crate::catalog::Provider;
use crate::codec::encryption::is_encrypted;
use crate::object::Status;

const FORMAT: u64 = 1;
/// A resource with more values than this is scanned only once, not after each start.
const LARGE: usize = 10_000;

/// What is remembered of one resource. Its key is the resource's name, in [`Self::FOLDER`].
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncryptionRecord {
    format: u64,
    encrypted: bool,
}

impl EncryptionRecord {
    /// Under the reserved directory.
    pub const FOLDER: &str = "encryption/";
    const PLAIN: Self = Self { format: FORMAT, encrypted: false };

    /// A record that cannot be understood says so too.
    pub fn says_encrypted(value: &[u8]) -> bool {
        serde_json::from_slice(value).ok() != Some(Self::PLAIN)
    }

    fn put(encrypted: bool) -> Mutation {
        let value = serde_json::to_vec(&Self { format: FORMAT, encrypted }).expect("a number and a boolean");
        Mutation::Put { value: value.into(), ttl: None }
    }
}

#[derive(Default)]
pub struct EncryptionGuard {
    admits: AtomicBool,
    /// Held during a check. The scan is kept here, so that callers with short deadlines get through it between them.
    checking: tokio::sync::Mutex<Option<Scan>>,
}

impl EncryptionGuard {
    /// Comes before each write of a value. Only the first asks the cluster.
    pub async fn admit(&self, place: &Place) -> Result<(), Status> {
        if self.is_clear(place) { Ok(()) } else { Box::pin(self.check(place)).await }
    }

    fn is_clear(&self, place: &Place) -> bool {
        self.admits.load(SeqCst) && place.encrypted_key.lock().is_none()
    }

    async fn check(&self, place: &Place) -> Result<(), Status> {
        let mut scan = self.checking.lock().await;
        while !self.is_clear(place) {
            let (route, providers) = (&place.route, &place.route.encryption.value);
            let name = &route.stored_as.value.name;
            let key = Bytes::from(format!("{}{}{name}", route.reserved_directory, EncryptionRecord::FOLDER));
            let record = get(place, &key).await?;
            let was_encrypted = record.as_ref().is_some_and(|it| EncryptionRecord::says_encrypted(&it.value));
            let change = if !providers.is_fallback {
                match (&providers.first, was_encrypted) {
                    (Provider::Keyed(_), false) => Some(EncryptionRecord::put(true)),
                    (Provider::Identity, true) => Some(Mutation::Delete),
                    (Provider::Keyed(_), true) | (Provider::Identity, false) => None,
                }
            } else if was_encrypted {
                return Err(refusal(place, format_args!("it has been stored encrypted in cluster {}", place.cluster)));
            } else {
                self.check_suspect(place).await?;
                let most = if record.is_some() { LARGE } else { usize::MAX };
                let seen = self.check_values(place, &mut scan, most).await?;
                (seen > LARGE && record.is_none()).then(|| EncryptionRecord::put(false))
            };
            if let Some(change) = change {
                let expect = record.map_or(Expect::Absent, |record| Expect::Modified(record.modified));
                if let Swap::Lost { .. } = place.binding.swap(&key, expect, change).await? {
                    continue;
                }
            }
            self.admits.store(true, SeqCst);
        }
        Ok(())
    }

    async fn check_suspect(&self, place: &Place) -> Result<(), Status> {
        let Some(key) = place.encrypted_key.lock().clone() else { return Ok(()) };
        if let Some(entry) = get(place, &key).await? {
            self.check_value(place, &entry)?;
        }
        place.encrypted_key.lock().take_if(|suspect| *suspect == key);
        Ok(())
    }

    /// Gives how many it has seen, which may be somewhat more than `most`.
    async fn check_values(&self, place: &Place, kept: &mut Option<Scan>, most: usize) -> Result<usize, Status> {
        loop {
            let scan = kept.get_or_insert_with(|| Scan::of(place));
            let page = if scan.seen < most { scan.next(place).await? } else { None };
            let Some(entries) = page else { return Ok(kept.take().map_or(0, |scan| scan.seen)) };
            entries.iter().try_for_each(|entry| self.check_value(place, entry)).inspect_err(|_| *kept = None)?;
        }
    }

    fn check_value(&self, place: &Place, entry: &Entry) -> Result<(), Status> {
        if !is_encrypted(&entry.value) {
            return Ok(());
        }
        *place.encrypted_key.lock() = Some(entry.key.clone());
        Err(refusal(place, format_args!("{} is encrypted", String::from_utf8_lossy(&entry.key))))
    }
}

async fn get(place: &Place, key: &[u8]) -> Result<Option<Entry>, Status> {
    Ok(place.read(Read::of(KeyRange::single(key))).await?.entries.pop())
}

fn refusal(place: &Place, sign: std::fmt::Arguments<'_>) -> Status {
    let name = &place.route.stored_as.value.name;
    Status::unavailable(format_args!(
        "{name} is not written in plain text, since {sign}: give this server the EncryptionConfiguration with its keys, \
         or list `identity` first for {name} to stop encrypting it"
    ))
}
