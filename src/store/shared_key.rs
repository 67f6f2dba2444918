//! Keeps a resource that a live kube-apiserver also serves from being stored under a key that it may not have yet.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::place::Place;
use super::scan::Scan;
use crate::backend::{Entry, KeyRange};
use crate::codec::Staleness;
use crate::codec::encryption::{is_encrypted, provider_of};
use crate::object::{GroupResource, Reason, ResourceVersion, Status};

const DEFAULT_PREFIX: &str = "/registry";
/// Below its prefix: what a kube-apiserver that encrypts anything is likeliest to have encrypted.
const TELLING_KEYS: [&str; 2] = ["leases/kube-system/apiserver-", "secrets/"];

/// For one set of keys: a reload that changes them makes another.
#[derive(Default)]
pub struct SharedKeyGuard {
    is_in_use: AtomicBool,
    has_consent: AtomicBool,
}

impl SharedKeyGuard {
    pub fn consent(&self) {
        self.has_consent.store(true, Relaxed);
    }

    /// The cluster has lately had a value that is stored as this server would store it.
    pub fn note_proof(&self) {
        self.is_in_use.store(true, Relaxed);
    }

    async fn applies(&self, place: &Place) -> Result<bool, Status> {
        Ok(!self.has_consent.load(Relaxed) && place.binding.is_shared_with_kube_apiserver().await?)
    }

    /// A stored value that the writing key decrypts shows that kube-apiserver has it.
    pub async fn admit(&self, place: &Place, value: &[u8]) -> Result<(), Status> {
        if self.is_in_use.load(Relaxed) || !self.applies(place).await? {
            return Ok(());
        }
        let (provider, mut scan) = (provider_of(value), Scan::of(place));
        let is_proof = |entry: &Entry| {
            let decode = || place.codec.decode(&entry.key, &entry.value, ResourceVersion(0));
            provider_of(&entry.value) == provider
                && (provider.is_none() || decode().is_ok_and(|it| !it.staleness().encryption || it.key_id.is_some()))
        };
        while let Some(entries) = Box::pin(scan.next(place)).await? {
            if entries.iter().any(is_proof) {
                self.note_proof();
                return Ok(());
            }
        }
        match provider {
            None if scan.seen == 0 => Box::pin(admit_first_plain(place)).await,
            provider => {
                let how =
                    provider.map_or("in plain text".to_owned(), |key| format!("under this server's secret for {key}"));
                Err(refusal(place, format_args!("no object is stored {how} yet, as this one would be")))
            }
        }
    }

    /// One object under the new key says nothing of the other kube-apiservers, which may be restarted one by one.
    pub async fn admit_rewrite(&self, place: &Place, staleness: Staleness) -> Result<(), Status> {
        if !(staleness.encryption || staleness.media_type) || !self.applies(place).await? {
            return Ok(());
        }
        let what = if staleness.encryption { "key" } else { "media type" };
        Err(refusal(place, format_args!("the objects would change their {what}")))
    }
}

/// An empty resource does not show whether kube-apiserver encrypts it.
async fn admit_first_plain(place: &Place) -> Result<(), Status> {
    let route = &place.route;
    if route.stored_as.value.name == GroupResource::new("", "secrets") {
        return Err(refusal(place, format_args!("this first Secret would be in plain text")));
    }
    if !route.encryption.value.is_fallback {
        return Ok(());
    }
    let prefixes = BTreeSet::from([route.prefix.value.as_str(), DEFAULT_PREFIX]);
    let starts = Vec::from_iter(prefixes.iter().flat_map(|prefix| TELLING_KEYS.map(|keys| format!("{prefix}/{keys}"))));
    for start in starts {
        let mut scan = Scan::over(KeyRange { end: format!("{start}\u{10ffff}").into(), start: start.into() });
        // etcd's administrator may have confined our user to other keys.
        let unknown = |error: Status| match error.reason {
            Reason::Expired => error,
            _ => refusal(place, format_args!("what it encrypts is not known ({error})")),
        };
        while let Some(entries) = scan.next(place).await.map_err(unknown)? {
            if let Some(entry) = entries.iter().find(|entry| is_encrypted(&entry.value)) {
                let key = String::from_utf8_lossy(&entry.key);
                return Err(refusal(
                    place,
                    format_args!("it encrypts {key}, and this first object would be in plain text"),
                ));
            }
        }
    }
    Ok(())
}

fn refusal(place: &Place, why: std::fmt::Arguments<'_>) -> Status {
    let name = &place.route.stored_as.value.name;
    let message = format_args!(
        "a kube-apiserver also serves {name}, and may store it otherwise, or be unable to read what is written: {why}. \
         Give every kube-apiserver and this server the same encryption configuration and media type, and then run \
         `stowage rewrite {name} --despite-kube-apiserver`"
    );
    Status::new(Reason::MethodNotAllowed, message)
}
