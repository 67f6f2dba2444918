//! What a stored value becomes in another place: encrypted for its new key, and in the new route's form.

use async_trait::async_trait;
use bytes::Bytes;

use super::codec_of;
use super::place::before_decoding;
use crate::backend::Entry;
use crate::codec::{Codec, Content, Decoded, Undecodable};
use crate::keyspace::{self, Carried, Transcoder};
use crate::object::{ResourceVersion, Status};
use crate::routing::Route;

pub struct ObjectTranscoder {
    from: Codec,
    to: Codec,
}

impl ObjectTranscoder {
    pub fn new(from: &Route, to: &Route) -> Result<Self, Status> {
        Ok(Self { from: codec_of(from)?, to: codec_of(to)? })
    }

    async fn convert(&self, key: &[u8], decoded: &Decoded) -> Option<Bytes> {
        let (codec, object) = (&self.to, &decoded.object);
        if codec.loss_in_rewriting(decoded).await.ok()?.is_some() {
            return None;
        }
        let content = match codec.is_verbatim() {
            true => Content::Verbatim(object.content()),
            false => Content::Tree(object.tree().ok()?),
        };
        codec.encode(key, &codec.draft(content, Some(decoded)).await.ok()?).ok()
    }
}

#[async_trait]
impl Transcoder for ObjectTranscoder {
    async fn carry(&self, source: &Entry, key: &[u8]) -> Result<Carried, keyspace::Error> {
        let unavailable = |status: Status| keyspace::Error::Unavailable(status.to_string());
        before_decoding(&self.from, std::slice::from_ref(source)).await.map_err(unavailable)?;
        self.to.cipher().before_write().await;
        let unreadable =
            |why| keyspace::Error::Unreadable(format!("the value of {} {why}", String::from_utf8_lossy(&source.key)));
        let opened = match self.from.cipher().open(&source.key, &source.value) {
            Ok(opened) => opened,
            Err(_) if key == source.key => return Ok(Carried { value: source.value.clone(), is_outdated: true }),
            Err(Undecodable { why, .. }) => {
                return Err(unreadable(format!("cannot be encrypted for another key, since {why}")));
            }
        };
        let value = Bytes::from(self.to.cipher().seal(key, opened.plain.into_owned()).map_err(unavailable)?);
        let converted = match self.to.decode(key, &value, ResourceVersion(0)) {
            Ok(decoded) if !decoded.staleness().version && !decoded.staleness().media_type => Some(value.clone()),
            Ok(decoded) => self.convert(key, &decoded).await,
            Err(_) => None,
        };
        Ok(Carried { is_outdated: converted.is_none(), value: converted.unwrap_or(value) })
    }

    fn holds(&self, target: &Entry, carried: &Bytes) -> bool {
        let open = |value| self.to.cipher().open(&target.key, value).ok().filter(|it| it.is_current);
        target.value == *carried || open(&target.value).zip(open(carried)).is_some_and(|(a, b)| a.plain == b.plain)
    }

    fn is_plain_copy(&self, source: &Entry, target: &Entry) -> bool {
        let from = self.from.cipher().open(&source.key, &source.value);
        let to = self.to.cipher().open(&target.key, &target.value);
        from.is_ok_and(|from| to.is_ok_and(|to| from.plain == to.plain))
    }
}
