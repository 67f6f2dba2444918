//! What a stored value becomes when it is moved.

use async_trait::async_trait;
use bytes::Bytes;

use crate::backend::{DAMAGED_VALUE, Entry};
use crate::keyspace::error::Error;

/// What a stored value becomes under another key, or in another form.
#[async_trait]
pub trait Transcoder: Send + Sync {
    /// Fails only if the value would be lost.
    async fn carry(&self, source: &Entry, target_key: &[u8]) -> Result<Carried, Error>;

    /// Whether the target holds what `carry` gave. Two encryptions of one value differ.
    fn holds(&self, target: &Entry, carried: &Bytes) -> bool;

    /// Whether both have the same content, which is quicker to tell than `holds`.
    fn is_plain_copy(&self, source: &Entry, target: &Entry) -> bool;
}

pub struct Carried {
    pub value: Bytes,
    /// It cannot be read or converted, and keeps the form that it had.
    pub is_outdated: bool,
}

/// For a move that changes only the cluster.
pub struct Verbatim;

#[async_trait]
impl Transcoder for Verbatim {
    async fn carry(&self, source: &Entry, _: &[u8]) -> Result<Carried, Error> {
        Ok(Carried { value: source.value.clone(), is_outdated: false })
    }

    fn holds(&self, target: &Entry, carried: &Bytes) -> bool {
        target.value == *carried
    }

    fn is_plain_copy(&self, source: &Entry, target: &Entry) -> bool {
        source.value == target.value
    }
}

pub async fn carry(transcoder: &dyn Transcoder, source: &Entry, target_key: &[u8]) -> Result<Carried, Error> {
    if source.value == DAMAGED_VALUE {
        return Err(Error::Unreadable(format!(
            "the value of {} fails its checksum: remove it with `stowage delete --unreadable`",
            String::from_utf8_lossy(&source.key)
        )));
    }
    transcoder.carry(source, target_key).await
}
