//! Encryption at rest, in kube-apiserver's envelope: `k8s:enc:<provider>:<version>:<name>:` and the provider's bytes.

mod kms;
mod plugin;
mod schemes;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::undecodable::Undecodable;
use crate::catalog::{Algorithm, Key, Provider, Providers};
use crate::object::Status;
pub use kms::Kms;
use schemes::Scheme;

const ENCRYPTED: &str = "k8s:enc:";

/// The longest part of an envelope that an error repeats.
const MAX_QUOTED: usize = 128;

/// The providers of one resource, ready for use.
pub struct Cipher {
    /// In the order of the configuration. The first one writes, unless `writes_plain`.
    keys: Vec<Keyed>,
    writes_plain: bool,
    reads_plain: bool,
}

struct Keyed {
    prefix: String,
    secret: Secret,
}

enum Secret {
    Local(Box<dyn Scheme>),
    Kms(Arc<Kms>),
}

pub struct Opened<'v> {
    pub plain: Cow<'v, [u8]>,
    /// Whether a write would use the same provider and key.
    pub is_current: bool,
    /// Of the KMS provider that writes, if that encrypted it.
    pub key_id: Option<Arc<String>>,
}

impl Cipher {
    pub fn new(providers: &Providers) -> Self {
        let keys = providers.iter().filter_map(|provider| match provider {
            Provider::Identity => None,
            Provider::Keyed(key) => Some(Keyed { prefix: prefix_of(key), secret: Secret::Local(schemes::of(key)) }),
            Provider::Kms(kms) => {
                Some(Keyed { prefix: format!("{ENCRYPTED}kms:v2:{}:", kms.name), secret: Secret::Kms(Kms::of(kms)) })
            }
        });
        Self {
            keys: keys.collect(),
            writes_plain: providers.first == Provider::Identity,
            reads_plain: providers.iter().any(|provider| *provider == Provider::Identity),
        }
    }

    fn writer(&self) -> Option<&Keyed> {
        self.keys.first().filter(|_| !self.writes_plain)
    }

    /// The provider that writes, if it is one.
    pub fn kms(&self) -> Option<&Kms> {
        if let Secret::Kms(kms) = &self.writer()?.secret { Some(kms) } else { None }
    }

    /// Gets from the KMS plugins what [`Self::open`] needs for this value. `key` is where it is stored.
    pub async fn before_read(&self, key: &[u8], value: &[u8]) -> Result<(), Status> {
        for Keyed { prefix, secret } in &self.keys {
            if let (Secret::Kms(kms), Some(sealed)) = (secret, value.strip_prefix(prefix.as_bytes())) {
                let unavailable =
                    |why| Status::unavailable(format_args!("cannot decrypt {}: {why}", key.escape_ascii()));
                Box::pin(kms.fetch_dek(sealed)).await.map_err(unavailable)?;
            }
        }
        Ok(())
    }

    /// Gets from the KMS plugin what [`Self::seal`] needs, which says so if that has failed.
    pub async fn before_write(&self) {
        if let Some(kms) = self.kms() {
            Box::pin(kms.before_write()).await;
        }
    }

    /// `name` is `<provider's name>:<key ID>`.
    pub async fn forget_kms_key(&self, name: &str) -> Result<(), String> {
        let (provider, key_id) = name.split_once(':').ok_or("give a key of a KMS plugin as kms:<name>:<key ID>")?;
        let found = self.keys.iter().find_map(|it| match &it.secret {
            Secret::Kms(kms) if kms.settings.name == provider => Some(kms),
            _ => None,
        });
        found.ok_or_else(|| format!("the resource has no kms provider {provider:?}"))?.forget(key_id).await
    }

    /// False if the KMS plugin has gone on to another one.
    pub fn has_key_id(&self, key_id: Option<&Arc<String>>) -> bool {
        self.kms().zip(key_id).is_none_or(|(kms, key_id)| kms.has_key_id(key_id))
    }

    /// `key` is the whole key in the backend. The error holds nothing of the value but the names in its envelope.
    pub fn open<'v>(&self, key: &[u8], value: &'v [u8]) -> Result<Opened<'v>, Undecodable> {
        let Some(envelope) = value.strip_prefix(ENCRYPTED.as_bytes()) else {
            return match self.reads_plain {
                true => Ok(Opened { plain: value.into(), is_current: self.writes_plain, key_id: None }),
                false => Err(Undecodable::intact(
                    "it is not encrypted, and the resource's providers do not include identity",
                )),
            };
        };
        let mut failure = None;
        // Two keys may share a name, so one that fails does not end the search.
        for (index, Keyed { prefix, secret }) in self.keys.iter().enumerate() {
            let Some(sealed) = value.strip_prefix(prefix.as_bytes()) else { continue };
            let writes = index == 0 && !self.writes_plain;
            match secret {
                Secret::Local(scheme) => match scheme.open(key, sealed) {
                    Some(plain) => return Ok(Opened { plain: plain.into(), is_current: writes, key_id: None }),
                    None => failure = Some(scheme.why_it_fails()),
                },
                Secret::Kms(kms) => {
                    let (plain, key_id) = kms.open(key, sealed)?;
                    let key_id = key_id.filter(|_| writes);
                    let is_current = key_id.as_ref().is_some_and(|it| kms.has_key_id(it));
                    return Ok(Opened { plain: plain.into(), is_current, key_id });
                }
            }
        }
        Err(match failure.zip(provider_of(value)) {
            Some((failure, provider)) => Undecodable::damaged(format!("it is encrypted with {provider}, {failure}")),
            None => without_key(envelope),
        })
    }

    pub fn seal(&self, key: &[u8], plain: Vec<u8>) -> Result<Vec<u8>, Status> {
        let Some(Keyed { prefix, secret }) = self.writer() else { return Ok(plain) };
        let mut value = Vec::with_capacity(prefix.len() + plain.len() + schemes::MAX_OVERHEAD);
        value.extend_from_slice(prefix.as_bytes());
        match secret {
            // The thread's generator is a cryptographic one, seeded by the system.
            Secret::Local(scheme) => scheme.seal(key, &plain, &rand::random(), &mut value),
            Secret::Kms(kms) => kms
                .seal(key, &plain, &mut value)
                .map_err(|why| Status::unavailable(format_args!("cannot encrypt: {why}")))?,
        }
        Ok(value)
    }
}

impl fmt::Debug for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cipher").finish_non_exhaustive()
    }
}

/// What every value under this key, or under another of the same name, starts with.
pub fn prefix_of(key: &Key) -> String {
    format!("{ENCRYPTED}{}:v1:{}:", key.algorithm().as_str(), key.name())
}

pub fn is_encrypted(value: &[u8]) -> bool {
    value.starts_with(ENCRYPTED.as_bytes())
}

/// The provider and the key that an encrypted value names, for people.
pub fn provider_of(value: &[u8]) -> Option<String> {
    Some(match names_in(value.strip_prefix(ENCRYPTED.as_bytes())?)[..] {
        ["kms", _, name] => format!("the kms provider {name:?}"),
        [provider, _, name] => format!("the {provider} key {name:?}"),
        _ => "a key".to_owned(),
    })
}

/// As `stowage explain` names a provider.
pub fn key_name(value: &[u8]) -> String {
    match value.strip_prefix(ENCRYPTED.as_bytes()).map(names_in).as_deref() {
        None => "identity".to_owned(),
        Some([provider, _, name]) => format!("{provider}:{name}"),
        Some(_) => "unknown".to_owned(),
    }
}

fn without_key(envelope: &[u8]) -> Undecodable {
    let is_known = |provider| Algorithm::ALL.iter().any(|algorithm| algorithm.as_str() == provider);
    Undecodable::intact(match names_in(envelope)[..] {
        ["kms", "v1", name] => {
            format!("it is encrypted by the kms provider {name:?} with KMS v1, which is not supported")
        }
        ["kms", "v2", name] => {
            format!(
                "it is encrypted by the kms provider {name:?}, which no EncryptionConfiguration gives to this resource"
            )
        }
        [provider, "v1", name] if is_known(provider) => format!(
            "it is encrypted with the {provider} key {name:?}, which no EncryptionConfiguration gives to this resource"
        ),
        [provider, version, ..] if version != "v1" || !is_known(provider) => {
            format!("it is encrypted by version {version:?} of the provider {provider:?}, which stowage does not know")
        }
        _ => return Undecodable::damaged("it is encrypted, in an envelope that is damaged"),
    })
}

/// The provider, its version and the key's name, or as many of those as are there.
fn names_in(envelope: &[u8]) -> Vec<&str> {
    let names = envelope.split_inclusive(|&byte| byte == b':').map_while(|part| {
        let text = str::from_utf8(part.strip_suffix(b":")?).ok()?;
        (text.len() <= MAX_QUOTED && !text.contains(char::is_control)).then_some(text)
    });
    names.take(3).collect()
}
