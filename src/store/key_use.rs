//! Finds a stored value that can be decrypted now, and could not be under other rules.

use std::time::Duration;

use tokio::time::timeout;

use super::bound_store::BoundStore;
use super::scan::Scan;
use crate::codec::encryption::{self, Cipher};
use crate::object::Status;
use crate::routing::Rules;

pub struct KeyUse {
    /// Where the value is stored.
    pub key: String,
    /// The provider and the name of the encryption key. `None` for a plain value.
    pub provider: Option<String>,
}

impl BoundStore {
    /// `patience` is for each page.
    pub async fn first_unreadable_under(&self, rules: &Rules, patience: Duration) -> Result<Option<KeyUse>, Status> {
        let place = &*self.place;
        let ciphers =
            [place.codec.cipher(), &Cipher::new(&rules.encryption_of(&place.route.stored_as.value.name).value)];
        let silent = |_| Status::unavailable(format_args!("cluster {} does not answer", place.cluster));
        let mut scan = Scan::of(place);
        while let Some(entries) = timeout(patience, scan.next(place)).await.map_err(silent)?? {
            for entry in entries {
                ciphers[1].before_read(&entry.key, &entry.value).await?;
                // The texts are compared, since aescbc can decrypt with a wrong secret and not notice.
                let [now, then] = ciphers.map(|cipher| cipher.open(&entry.key, &entry.value).ok().map(|it| it.plain));
                if now.is_some() && now != then {
                    let key = String::from_utf8_lossy(&entry.key).into_owned();
                    return Ok(Some(KeyUse { key, provider: encryption::provider_of(&entry.value) }));
                }
            }
        }
        Ok(None)
    }
}
