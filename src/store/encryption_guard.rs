//! Keeps a resource that has been encrypted from being written in plain text merely because no rule covers it, or
//! under a wrong secret.
//!
//! Its values tell that it has been. So does a record in their cluster, which is written before the first of them and
//! outlasts the last.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;

use super::encryption_record::{EncryptionRecord, Secrets};
use super::key_trial::{Finding, KeyTrial};
use super::place::Place;
use super::scan::Scan;
use crate::backend::{Entry, Expect, KeyRange, Mutation, Read, Swap};
use crate::catalog::{Key, Provider};
use crate::codec::encryption::{is_encrypted, prefix_of};
use crate::object::Status;

/// A resource with more values than this is scanned only once, not after each start.
const LARGE: usize = 10_000;

#[derive(Default)]
pub struct EncryptionGuard {
    admits: AtomicBool,
    /// Held during a check.
    checking: tokio::sync::Mutex<Progress>,
}

/// Kept between calls, so that callers with short deadlines get through a scan together.
#[derive(Default)]
struct Progress {
    scan: Option<Scan>,
    trial: Option<KeyTrial>,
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
        let mut progress = self.checking.lock().await;
        while !self.is_clear(place) {
            let (key, providers) = (record_key(place), &place.route.encryption.value);
            let record = get(place, &key).await?;
            let was_encrypted = record.as_ref().is_some_and(|it| EncryptionRecord::says_encrypted(&it.value));
            let change = if !providers.is_fallback {
                match (&providers.first, was_encrypted) {
                    (Provider::Keyed(key), _) => check_key(place, key, record.as_ref(), &mut progress.trial).await?,
                    (Provider::Kms(_), _) => note_kms(&providers.first, record.as_ref()),
                    (Provider::Identity, true) => Some(Mutation::Delete),
                    (Provider::Identity, false) => None,
                }
            } else if let Some(entry) = &providers.misspelt_entry {
                return Err(misspelt(place, entry));
            } else if was_encrypted {
                return Err(refusal(place, format_args!("it has been stored encrypted in cluster {}", place.cluster)));
            } else {
                self.check_suspect(place).await?;
                let most = if record.is_some() { LARGE } else { usize::MAX };
                let seen = self.check_values(place, &mut progress.scan, most).await?;
                (seen > LARGE && record.is_none()).then(|| EncryptionRecord::PLAIN.put())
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

/// Gives the change that the record needs before `key` writes.
async fn check_key(
    place: &Place,
    key: &Key,
    entry: Option<&Entry>,
    trial: &mut Option<KeyTrial>,
) -> Result<Option<Mutation>, Status> {
    // That of a later release stays as it is.
    let Some(before) = understand(entry) else { return Ok(None) };
    let (providers, mut record) = (&place.route.encryption.value, before.clone());
    let secrets = record.secrets(key, providers);
    if secrets == Secrets::Missing && record.is_latest(key) {
        return Err(wrong_secret(place, key));
    }
    if matches!(secrets, Secrets::Missing | Secrets::Unrecorded) {
        let finding = trial.get_or_insert_with(|| KeyTrial::new(place, key)).run(place).await?;
        *trial = None;
        match (finding, secrets) {
            // A name is free again once a rotation has left it behind.
            (Finding::Unused, _) | (Finding::Decrypts, Secrets::Unrecorded) => record.forget(key),
            _ => return Err(wrong_secret(place, key)),
        }
    }
    record.note(key, providers);
    Ok((record != before).then(|| record.put()))
}

/// The plugin tells its keys apart, so the record only says that it writes.
fn note_kms(provider: &Provider, entry: Option<&Entry>) -> Option<Mutation> {
    let before = understand(entry)?;
    let record = before.clone().written_by(provider);
    (record != before).then(|| record.put())
}

/// The key that a value names, unless this server is known to have the secret that it was written with.
pub async fn doubtful_key<'p>(place: &'p Place, key: &[u8]) -> Result<Option<&'p Key>, Status> {
    let (providers, value) =
        (&place.route.encryption.value, get(place, key).await?.map(|it| it.value).unwrap_or_default());
    let Some(key) = providers.keys().find(|key| value.starts_with(prefix_of(key).as_bytes())) else { return Ok(None) };
    let record = understand(get(place, &record_key(place)).await?.as_ref());
    let is_right = match record.map_or(Secrets::Unrecorded, |record| record.secrets(key, providers)) {
        Secrets::All => true,
        Secrets::Missing | Secrets::Partly => false,
        Secrets::Unrecorded => KeyTrial::new(place, key).run(place).await? == Finding::Decrypts,
    };
    Ok(Some(key).filter(|_| !is_right))
}

/// Records the secrets that this server has under the name as the only ones.
pub async fn forget_key(place: &Place, name: &str) -> Result<(), Status> {
    let (resource, providers) = (&place.route.stored_as.value.name, &place.route.encryption.value);
    if let Some(of_kms) = name.strip_prefix("kms:") {
        place.codec.cipher().forget_kms_key(of_kms).await.map_err(Status::bad_request)?;
        tracing::warn!("gave up the key {} until this server stops", name.escape_debug());
        return Ok(());
    }
    let Some(key) = providers.keys().find(|key| key.to_string() == name) else {
        return Err(Status::bad_request(format_args!(
            "{resource} has no key {name:?}: list a new secret under the lost key's name, and give that as <provider>:<name>"
        )));
    };
    loop {
        let entry = get(place, &record_key(place)).await?;
        let unknown = || Status::bad_request(format_args!("the encryption record of {resource} is of a later release"));
        let mut record = understand(entry.as_ref()).ok_or_else(unknown)?;
        record.forget(key);
        record.note(key, providers);
        let expect = entry.map_or(Expect::Absent, |entry| Expect::Modified(entry.modified));
        if let Swap::Committed(_) = place.binding.swap(&record_key(place), expect, record.put()).await? {
            tracing::warn!("gave up every earlier secret of the key {key} of {resource}");
            return Ok(());
        }
    }
}

fn understand(entry: Option<&Entry>) -> Option<EncryptionRecord> {
    entry.map_or(Some(EncryptionRecord::PLAIN), |entry| EncryptionRecord::parse(&entry.value))
}

fn record_key(place: &Place) -> Bytes {
    let route = &place.route;
    format!("{}{}{}", route.reserved_directory, EncryptionRecord::FOLDER, route.stored_as.value.name).into()
}

fn wrong_secret(place: &Place, key: &Key) -> Status {
    let name = &place.route.stored_as.value.name;
    Status::unavailable(format_args!(
        "{name} is not written under the key {key}, since it has been stored with another secret under that name: give \
         this server that secret. If it is lost for good, run `stowage rewrite {name} --forget-key {key}`"
    ))
}

fn misspelt(place: &Place, entry: &str) -> Status {
    let name = &place.route.stored_as.value.name;
    Status::unavailable(format_args!(
        "{name} is not written in plain text, since the EncryptionConfiguration has keys for {entry:?}, which matches no \
         resource and looks like a slip for it: correct that entry, or list {name} with `identity` first"
    ))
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
