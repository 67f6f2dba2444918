//! Encryption at rest, in kube-apiserver's envelope: `k8s:enc:<provider>:v1:<key name>:` and the provider's bytes.

mod schemes;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;

use crate::catalog::{Provider, Providers};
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
    scheme: Box<dyn Scheme>,
}

pub struct Opened<'v> {
    pub plain: Cow<'v, [u8]>,
    /// Whether a write would use the same provider and key.
    pub is_current: bool,
}

impl Cipher {
    pub fn new(providers: &Providers) -> Self {
        let keys = providers.iter().filter_map(|provider| match provider {
            Provider::Identity => None,
            Provider::Keyed(key) => Some(Keyed {
                prefix: format!("{ENCRYPTED}{}:v1:{}:", key.algorithm().as_str(), key.name()),
                scheme: schemes::of(key),
            }),
        });
        Self {
            keys: keys.collect(),
            writes_plain: providers.first == Provider::Identity,
            reads_plain: providers.iter().any(|provider| *provider == Provider::Identity),
        }
    }

    /// `key` is the whole key in the backend. The error holds nothing of the value but the names in its envelope.
    pub fn open<'v>(&self, key: &[u8], value: &'v [u8]) -> Result<Opened<'v>, String> {
        let Some(envelope) = value.strip_prefix(ENCRYPTED.as_bytes()) else {
            return match self.reads_plain {
                true => Ok(Opened { plain: value.into(), is_current: self.writes_plain }),
                false => Err("it is not encrypted, and the resource's providers do not include identity".into()),
            };
        };
        let mut failure = "which no EncryptionConfiguration gives to this resource";
        // Two keys may share a name, so one that fails does not end the search.
        for (index, Keyed { prefix, scheme }) in self.keys.iter().enumerate() {
            let Some(sealed) = value.strip_prefix(prefix.as_bytes()) else { continue };
            if let Some(plain) = scheme.open(key, sealed) {
                return Ok(Opened { plain: plain.into(), is_current: index == 0 && !self.writes_plain });
            }
            failure = scheme.why_it_fails();
        }
        Err(match names_in(envelope) {
            Some(["kms", _, name]) => format!("it is encrypted by the kms provider {name:?}, and kms is not supported"),
            Some([provider, "v1", name]) => format!("it is encrypted with the {provider} key {name:?}, {failure}"),
            _ => "it is encrypted, in an envelope that is damaged or of an unknown kind".into(),
        })
    }

    pub fn seal(&self, key: &[u8], plain: Vec<u8>) -> Vec<u8> {
        let Some(Keyed { prefix, scheme }) = self.keys.first().filter(|_| !self.writes_plain) else { return plain };
        let mut value = Vec::with_capacity(prefix.len() + plain.len() + schemes::MAX_OVERHEAD);
        value.extend_from_slice(prefix.as_bytes());
        // The thread's generator is a cryptographic one, seeded by the system.
        scheme.seal(key, &plain, &rand::random(), &mut value);
        value
    }
}

impl fmt::Debug for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cipher").finish_non_exhaustive()
    }
}

/// The provider, its version and the key's name.
fn names_in(envelope: &[u8]) -> Option<[&str; 3]> {
    let mut parts = envelope.split_inclusive(|&byte| byte == b':').map(|part| {
        let text = str::from_utf8(part.strip_suffix(b":")?).ok()?;
        (text.len() <= MAX_QUOTED && !text.contains(char::is_control)).then_some(text)
    });
    Some([parts.next()??, parts.next()??, parts.next()??])
}
