//! What a cluster remembers of the encryption of one resource: whether there is any, and with which secrets.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::backend::Mutation;
use crate::catalog::{Key, Provider, Providers};

const FORMAT: u64 = 1;
const SALT_BYTES: usize = 16;
const TAG_BYTES: usize = 8;
const PURPOSE: &[u8] = b"stowage key check value";

/// Its key is the resource's name, in [`Self::FOLDER`].
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncryptionRecord {
    format: u64,
    encrypted: bool,
    /// The key that has last begun to write comes last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    keys: Vec<KeyChecks>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct KeyChecks {
    /// `<provider>:<name>`.
    key: String,
    /// One for each secret: several keys may share a name.
    checks: Vec<String>,
}

/// Which of the secrets that are recorded for a key's name a configuration has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Secrets {
    Unrecorded,
    Missing,
    Partly,
    All,
}

impl EncryptionRecord {
    /// Under the reserved directory.
    pub const FOLDER: &str = "encryption/";
    pub(super) const PLAIN: Self = Self { format: FORMAT, encrypted: false, keys: Vec::new() };

    pub(super) fn parse(value: &[u8]) -> Option<Self> {
        serde_json::from_slice::<Self>(value).ok().filter(|it| it.format == FORMAT)
    }

    /// A record that cannot be understood says so too.
    pub fn says_encrypted(value: &[u8]) -> bool {
        Self::parse(value).is_none_or(|it| it.encrypted)
    }

    /// The keys that have other secrets than those on record.
    pub fn contradicted<'p>(value: &[u8], providers: &'p Providers) -> Vec<&'p Key> {
        let Some(record) = Self::parse(value) else { return Vec::new() };
        providers.keys().filter(|key| record.secrets(key, providers) == Secrets::Missing).collect()
    }

    pub(super) fn put(&self) -> Mutation {
        Mutation::Put { value: serde_json::to_vec(self).expect("strings and numbers").into(), ttl: None }
    }

    pub(super) fn secrets(&self, key: &Key, providers: &Providers) -> Secrets {
        let Some(recorded) = self.keys.iter().find(|it| it.key == key.to_string()) else { return Secrets::Unrecorded };
        let is_listed = |check: &&String| namesakes(key, providers).any(|key| confirms(check, key));
        match recorded.checks.iter().filter(is_listed).count() {
            0 => Secrets::Missing,
            listed if listed < recorded.checks.len() => Secrets::Partly,
            _ => Secrets::All,
        }
    }

    pub(super) fn is_latest(&self, key: &Key) -> bool {
        self.keys.last().is_some_and(|it| it.key == key.to_string())
    }

    pub(super) fn forget(&mut self, key: &Key) {
        self.keys.retain(|it| it.key != key.to_string());
    }

    pub(super) fn written_by(mut self, provider: &Provider) -> Self {
        self.keys.retain(|it| it.key != provider.to_string());
        self.keys.push(KeyChecks { key: provider.to_string(), checks: Vec::new() });
        Self { encrypted: true, ..self }
    }

    /// Adds the secrets that `providers` have under this key's name.
    pub(super) fn note(&mut self, key: &Key, providers: &Providers) {
        let name = key.to_string();
        let earlier = self.keys.iter().position(|it| it.key == name).map(|at| self.keys.remove(at));
        let mut entry = earlier.unwrap_or(KeyChecks { key: name, checks: Vec::new() });
        for key in namesakes(key, providers) {
            if !entry.checks.iter().any(|check| confirms(check, key)) {
                entry.checks.push(check_value(key, &rand::random()));
            }
        }
        let writes = matches!(&providers.first, Provider::Keyed(first) if first.to_string() == entry.key);
        self.keys.insert(if writes { self.keys.len() } else { 0 }, entry);
        self.encrypted |= writes;
    }
}

fn namesakes<'p>(key: &'p Key, providers: &'p Providers) -> impl Iterator<Item = &'p Key> {
    providers.keys().filter(move |it| (it.algorithm(), it.name()) == (key.algorithm(), key.name()))
}

/// A salt and the start of its HMAC. That tests a guess no better than any encrypted value does, and two records do not
/// show that they are of one secret.
fn check_value(key: &Key, salt: &[u8; SALT_BYTES]) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.secret()), &[PURPOSE, salt.as_slice()].concat());
    STANDARD_NO_PAD.encode([salt.as_slice(), &tag.as_ref()[..TAG_BYTES]].concat())
}

fn confirms(check: &str, key: &Key) -> bool {
    STANDARD_NO_PAD
        .decode(check)
        .is_ok_and(|bytes| bytes.first_chunk().is_some_and(|salt| check_value(key, salt) == check))
}
