//! A stored value to the object that is served: decrypted, parsed, pruned and defaulted.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use ring::digest::{SHA256, digest};

use super::serializer::{self, Parsed};
use super::{Codec, Draft, Form, Undecodable, compression, encryption, protobuf};
use crate::catalog::MediaType;
use crate::object::json::{self, Map, splice};
use crate::object::status::excerpt;
use crate::object::{Object, ResourceVersion, content_of, meta};

/// A stored value, in the version that it was stored in.
#[derive(Clone, Debug)]
pub struct Decoded {
    pub object: Object,
    staleness: Staleness,
    /// Of the KMS provider that writes, if that encrypted it. It may have gone on to another since.
    pub key_id: Option<Arc<String>>,
    /// `None` for nearly every object.
    difference: Option<Box<StoredDifference>>,
}

fn unknown_version(api_version: &str, kind: &str, lack: &str) -> Undecodable {
    let (api_version, kind) = (excerpt(api_version, 100), excerpt(kind, 100));
    Undecodable::intact(format!("it is an intact {kind:?} of {api_version:?}, {lack}"))
}

fn parse(plain: &[u8]) -> Result<Parsed, Undecodable> {
    if serializer::is_newer_envelope(plain) {
        return Err(Undecodable::intact("it is intact, in an envelope that stowage does not know"));
    }
    serializer::parse(plain).map_err(|why| match protobuf::unknown_type(plain) {
        Some((api_version, kind)) => unknown_version(&api_version, &kind, "whose protobuf schema stowage lacks"),
        None => Undecodable::damaged(why),
    })
}

/// A value that is refused for not being encrypted is damaged only if listing `identity` would not help.
fn unless_garbage(refusal: Undecodable, value: &[u8]) -> Undecodable {
    if encryption::is_encrypted(value) {
        return refusal;
    }
    let fault = compression::decompress(value.into()).and_then(|plain| parse(&plain)).err();
    fault.filter(|fault| !fault.is_intact).unwrap_or(refusal)
}

/// In what a stored value is not as its route would write it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Staleness {
    pub version: bool,
    pub media_type: bool,
    pub encryption: bool,
}

#[derive(Clone, Debug)]
enum StoredDifference {
    /// Pruning or defaults changed it. This is the digest of the stored content, and the fields that were pruned.
    Differs([u8; 32], Vec<String>),
    /// A built-in kind shows a default that is not stored.
    Defaulted,
    /// A built-in kind has this field, which its JSON leaves out.
    UnknownField(String),
}

fn fingerprint(content: &[u8]) -> [u8; 32] {
    digest(&SHA256, content).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

impl Decoded {
    /// Whether writing `draft` would change nothing.
    pub fn holds(&self, draft: &Draft) -> bool {
        self.staleness() == Staleness::default()
            && match self.difference.as_deref() {
                Some(StoredDifference::Differs(stored, _)) => *stored == fingerprint(draft.content().as_bytes()),
                Some(StoredDifference::Defaulted) => {
                    json::parse(self.object.content().as_bytes()).ok()
                        == json::parse(draft.content_as_read().as_bytes()).ok()
                }
                None | Some(StoredDifference::UnknownField(_)) => self.object.has_content(draft.content()),
            }
    }

    pub fn staleness(&self) -> Staleness {
        self.staleness
    }

    pub(super) fn unknown_field(&self) -> Option<&str> {
        match self.difference.as_deref()? {
            StoredDifference::UnknownField(field) => Some(field),
            StoredDifference::Differs(..) | StoredDifference::Defaulted => None,
        }
    }

    /// The stored fields that the schema of the object's own version does not have.
    pub(super) fn pruned(&self) -> &[String] {
        if let Some(StoredDifference::Differs(_, pruned)) = self.difference.as_deref() { pruned } else { &[] }
    }

    pub(super) fn is_defaulted(&self) -> bool {
        matches!(self.difference.as_deref(), Some(StoredDifference::Defaulted))
    }
}

impl Codec {
    pub fn decode(&self, key: &[u8], value: &Bytes, version: ResourceVersion) -> Result<Decoded, Undecodable> {
        let opened = self.cipher.open(key, value).map_err(|refusal| unless_garbage(refusal, value))?;
        let plain = compression::decompress(opened.plain)?;
        let Parsed { mut tree, media_type, unknown } = parse(&plain)?;
        let api_version = json::text(&tree, "apiVersion");
        let staleness = Staleness {
            version: !self.is_verbatim()
                && api_version != self.storage.api_version()
                && self.stays_in(api_version).is_none(),
            media_type: media_type != self.media_type,
            encryption: !opened.is_current,
        };
        let stored: Cow<'_, str> = match media_type {
            MediaType::Json => String::from_utf8_lossy(plain.trim_ascii()),
            _ => content_of(&mut tree).into(),
        };
        let (changed, difference) = if self.is_verbatim() {
            if tree.get("metadata").is_some_and(|metadata| !metadata.is_object()) {
                return Err(Undecodable::damaged("its metadata is not an object"));
            }
            (None, None)
        } else if ["apiVersion", "kind"].iter().any(|name| json::text(&tree, name).is_empty()) {
            return Err(Undecodable::damaged("it has no apiVersion or no kind"));
        } else if staleness.version && !self.converts_from(json::text(&tree, "apiVersion")) {
            // Decided here, so that it fails by itself and not with the page that it would be converted in.
            return Err(self.unconvertible(json::text(&tree, "apiVersion"), json::text(&tree, "kind")));
        } else if self.storage.resource().is_built_in() {
            built_in(tree, &stored, media_type, unknown)
        } else {
            let (content, pruned) = self.custom(tree);
            let differs =
                (content != stored).then(|| StoredDifference::Differs(fingerprint(stored.as_bytes()), pruned));
            (Some(content), differs)
        };
        let content = changed.map_or_else(|| splice::without(&stored, &["metadata"], "resourceVersion"), Cow::Owned);
        let original = match &plain {
            _ if !matches!(media_type, MediaType::Cbor | MediaType::Protobuf) || content != stored => None,
            Cow::Borrowed(plain) => Some(value.slice_ref(plain)),
            Cow::Owned(plain) => Some(Bytes::copy_from_slice(plain)),
        };
        let left_out = match &difference {
            Some(StoredDifference::UnknownField(field)) => Some(field.as_str()),
            _ => None,
        };
        let object = Object::with_original(&content, Some(version), original).without(left_out);
        Ok(Decoded { object, staleness, key_id: opened.key_id, difference: difference.map(Box::new) })
    }

    fn unconvertible(&self, api_version: &str, kind: &str) -> Undecodable {
        if self.resources().any(|resource| resource.kind == kind) {
            let lack = format!("which cannot be converted to {}", self.storage.api_version());
            return unknown_version(api_version, kind, &lack);
        }
        let (api_version, kind, resource) =
            (excerpt(api_version, 100), excerpt(kind, 100), &self.storage.resource().name);
        Undecodable::damaged(format!("it is a {kind:?} of {api_version:?}, which does not belong among {resource}"))
    }

    /// Skips the parsing, for what was just encoded from a draft that reads as it is written.
    pub fn decode_own(&self, key: &[u8], value: &Bytes, version: ResourceVersion) -> Option<Decoded> {
        let opened = self.cipher.open(key, value).ok()?;
        let object = Object::new(str::from_utf8(opened.plain.trim_ascii()).ok()?, Some(version));
        Some(Decoded { object, staleness: Staleness::default(), key_id: opened.key_id, difference: None })
    }

    fn custom(&self, mut tree: Map) -> (String, Vec<String>) {
        let mut pruned = Vec::new();
        meta::coerce(&mut tree);
        // Objects from before generations existed have none, and kube-apiserver reads that as the first.
        meta::of_mut(&mut tree).entry("generation").or_insert(1.into());
        if let Some(schema) = self.form_of(json::text(&tree, "apiVersion")).as_ref().and_then(Form::schema) {
            pruned = schema.prune(&mut tree).unknown;
            // A default that came later must not make an object unreadable.
            let _ = schema.apply_defaults(&mut tree);
        }
        (content_of(&mut tree), pruned)
    }
}

/// A built-in kind is never pruned, and keeps the order of its text. Gives its content, if that is not the stored.
fn built_in(
    mut tree: Map,
    stored: &str,
    media_type: MediaType,
    unknown: Option<String>,
) -> (Option<String>, Option<StoredDifference>) {
    if unknown.is_none() && protobuf::default_on_read(&mut tree) {
        return (Some(content_of(&mut tree)), Some(StoredDifference::Defaulted));
    }
    if media_type == MediaType::Protobuf {
        return (None, unknown.map(StoredDifference::UnknownField));
    }
    let before = tree.get("metadata").cloned();
    let dropped = meta::coerce(&mut tree);
    let content = (before.as_ref() != tree.get("metadata")).then(|| {
        meta::of_mut(&mut tree).remove("resourceVersion");
        splice::in_order_of(stored, &tree)
    });
    (content, dropped.unknown.into_iter().next().map(StoredDifference::UnknownField))
}
