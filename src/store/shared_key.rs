//! Keeps a resource that a live kube-apiserver also serves from being stored under a key that it may not have yet.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::place::Place;
use super::scan::Scan;
use crate::codec::encryption::provider_of;
use crate::object::{Reason, Status};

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

    async fn applies(&self, place: &Place) -> Result<bool, Status> {
        Ok(!self.has_consent.load(Relaxed) && place.binding.is_shared_with_kube_apiserver().await?)
    }

    /// A stored value under the same key shows that kube-apiserver has it.
    pub async fn admit(&self, place: &Place, value: &[u8]) -> Result<(), Status> {
        if self.is_in_use.load(Relaxed) || !self.applies(place).await? {
            return Ok(());
        }
        let (provider, mut scan) = (provider_of(value), Scan::of(place));
        while let Some(entries) = Box::pin(scan.next(place)).await? {
            if entries.iter().any(|entry| provider_of(&entry.value) == provider) {
                self.is_in_use.store(true, Relaxed);
                return Ok(());
            }
        }
        match provider {
            None if scan.seen == 0 => Ok(()),
            provider => {
                let how = provider.map_or("in plain text".to_owned(), |key| format!("under {key}"));
                Err(refusal(place, format_args!("no object is stored {how} yet, as this one would be")))
            }
        }
    }

    /// One object under the new key says nothing of the other kube-apiservers, which may be restarted one by one.
    pub async fn admit_reencryption(&self, place: &Place) -> Result<(), Status> {
        if self.applies(place).await? {
            Err(refusal(place, format_args!("the objects would change their key")))
        } else {
            Ok(())
        }
    }
}

fn refusal(place: &Place, why: std::fmt::Arguments<'_>) -> Status {
    let name = &place.route.stored_as.value.name;
    let message = format_args!(
        "a kube-apiserver also serves {name}, and may be unable to read what is written: {why}. Give every \
         kube-apiserver this encryption configuration, and then run `stowage rewrite {name} --despite-kube-apiserver`"
    );
    Status::new(Reason::MethodNotAllowed, message)
}
