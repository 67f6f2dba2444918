//! What a stored value becomes in another place: encrypted for its new key, and in the new route's form.

use bytes::Bytes;

use super::codec_of;
use crate::backend::Entry;
use crate::codec::{Codec, Content, Decoded, Undecodable};
use crate::object::{Reason, ResourceVersion, Status};
use crate::routing::Route;

pub struct Transfer {
    from: End,
    to: End,
}

struct End {
    directory: String,
    codec: Codec,
}

pub struct Carried {
    pub value: Bytes,
    /// It cannot be read or converted, and keeps the form that it had.
    pub is_outdated: bool,
}

impl Transfer {
    pub fn new(from: &Route, to: &Route) -> Result<Self, Status> {
        let end = |route: &Route| codec_of(route).map(|codec| End { directory: route.directory(), codec });
        Ok(Self { from: end(from)?, to: end(to)? })
    }

    pub fn target_key(&self, source_key: &[u8]) -> Bytes {
        rebase(source_key, &self.from, &self.to)
    }

    pub fn source_key(&self, target_key: &[u8]) -> Bytes {
        rebase(target_key, &self.to, &self.from)
    }

    /// Fails only if the value would be lost.
    pub async fn carry(&self, source: &Entry) -> Result<Carried, Status> {
        let (key, codec) = (self.target_key(&source.key), &self.to.codec);
        let opened = match self.from.codec.cipher().open(&source.key, &source.value) {
            Ok(opened) => opened,
            Err(_) if key == source.key => return Ok(Carried { value: source.value.clone(), is_outdated: true }),
            Err(Undecodable { why, .. }) => {
                let key = String::from_utf8_lossy(&source.key);
                let message = format!("the value of {key} cannot be encrypted for another key, since {why}");
                return Err(Status::new(Reason::StorageReadError, message));
            }
        };
        let value = Bytes::from(codec.cipher().seal(&key, opened.plain.into_owned()));
        let converted = match codec.decode(&key, &value, ResourceVersion(0)) {
            Ok(decoded) if !decoded.staleness().version && !decoded.staleness().media_type => Some(value.clone()),
            Ok(decoded) => self.convert(&key, &decoded).await,
            Err(_) => None,
        };
        Ok(Carried { is_outdated: converted.is_none(), value: converted.unwrap_or(value) })
    }

    async fn convert(&self, key: &[u8], decoded: &Decoded) -> Option<Bytes> {
        let (codec, object) = (&self.to.codec, &decoded.object);
        let content = match codec.is_verbatim() {
            _ if codec.loss_in_guessing(object).is_some() => return None,
            true => Content::Verbatim(object.content()),
            false => Content::Tree(object.tree().ok()?),
        };
        Some(codec.encode(key, &codec.draft(content, Some(decoded)).await.ok()?))
    }

    /// Whether the target holds what `carry` gave. Two encryptions of one value differ.
    pub fn holds(&self, target: &Entry, carried: &Bytes) -> bool {
        let open = |value| self.to.codec.cipher().open(&target.key, value).ok().filter(|it| it.is_current);
        target.value == *carried || open(&target.value).zip(open(carried)).is_some_and(|(a, b)| a.plain == b.plain)
    }

    /// Whether both decrypt to the same bytes, which is quicker to tell than `holds`.
    pub fn is_plain_copy(&self, source: &Entry, target: &Entry) -> bool {
        let from = self.from.codec.cipher().open(&source.key, &source.value);
        let to = self.to.codec.cipher().open(&target.key, &target.value);
        from.is_ok_and(|from| to.is_ok_and(|to| from.plain == to.plain))
    }
}

fn rebase(key: &[u8], from: &End, to: &End) -> Bytes {
    [to.directory.as_bytes(), key.get(from.directory.len()..).unwrap_or_default()].concat().into()
}
