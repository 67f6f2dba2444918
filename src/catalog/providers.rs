//! The ways in which stored values are encrypted. These are data: routing chooses them, and the codec applies them.

use std::fmt;
use std::time::Duration;

use zeroize::Zeroizing;

/// Every way in which a resource's values may be stored. The first is how they are written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Providers {
    pub first: Provider,
    pub rest: Vec<Provider>,
    /// Whether values are plain only because nothing else was said of this resource.
    pub is_fallback: bool,
    /// The entry with keys that was evidently meant for this resource, and misses it.
    pub misspelt_entry: Option<String>,
}

/// No encryption.
impl Default for Providers {
    fn default() -> Self {
        Self { is_fallback: true, ..Self::new(Provider::Identity, Vec::new()) }
    }
}

impl Providers {
    pub fn new(first: Provider, rest: Vec<Provider>) -> Self {
        Self { first, rest, is_fallback: false, misspelt_entry: None }
    }

    pub fn contains(&self, provider: &Provider) -> bool {
        self.iter().any(|listed| listed == provider)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.iter().filter_map(|provider| if let Provider::Keyed(key) = provider { Some(key) } else { None })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Provider> {
        std::iter::once(&self.first).chain(&self.rest)
    }
}

/// A provider that is declared with several keys counts as one for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Provider {
    Identity,
    Keyed(Key),
    Kms(KmsSettings),
}

/// Of a KMS v2 plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KmsSettings {
    pub name: String,
    /// `unix:///PATH`, or `unix:///@NAME` for one of Linux's abstract sockets.
    pub endpoint: String,
    pub timeout: Duration,
}

impl KmsSettings {
    pub fn socket(&self) -> String {
        let path = self.endpoint.trim_start_matches("unix://");
        path.strip_prefix("/@").map_or_else(|| path.to_owned(), |name| format!("\0{name}"))
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identity => f.write_str("identity"),
            Self::Keyed(key) => write!(f, "{key}"),
            Self::Kms(kms) => write!(f, "kms:{}", kms.name),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    AesCbc,
    AesGcm,
    Secretbox,
}

impl Algorithm {
    pub const ALL: [Self; 3] = [Self::AesCbc, Self::AesGcm, Self::Secretbox];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::AesCbc => "aescbc",
            Self::AesGcm => "aesgcm",
            Self::Secretbox => "secretbox",
        }
    }
}

/// A secret of a size that its algorithm takes.
#[derive(Clone, PartialEq, Eq)]
pub struct Key {
    algorithm: Algorithm,
    name: String,
    secret: Zeroizing<Vec<u8>>,
}

impl Key {
    pub fn new(algorithm: Algorithm, name: &str, secret: Zeroizing<Vec<u8>>) -> Result<Self, String> {
        let sizes = match (algorithm, secret.len()) {
            (_, 32) | (Algorithm::AesCbc | Algorithm::AesGcm, 16 | 24) => {
                return Ok(Self { algorithm, name: name.to_owned(), secret });
            }
            (Algorithm::Secretbox, _) => "32",
            _ => "16, 24 or 32",
        };
        Err(format!("holds {} bytes, and {} takes {sizes}", secret.len(), algorithm.as_str()))
    }

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn secret(&self) -> &[u8] {
        &self.secret
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm.as_str(), self.name)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("algorithm", &self.algorithm).field("name", &self.name).finish_non_exhaustive()
    }
}
