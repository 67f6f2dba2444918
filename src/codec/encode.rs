//! An object to the bytes that are stored: converted, serialized and encrypted.

use bytes::Bytes;

use super::draft::Draft;
use super::serializer::tree_of;
use super::{Codec, Decoded, protobuf};
use crate::catalog::MediaType;
use crate::object::json::{self, Map, splice};
use crate::object::{Status, cbor, content_of, meta, yaml};

/// An object to be written.
pub enum Content {
    Tree(Map),
    /// JSON text without a resource version, to be stored as it is.
    Verbatim(String),
}

impl Codec {
    /// `replaced` is what the key holds now.
    pub async fn draft(&self, content: Content, replaced: Option<&Decoded>) -> Result<Draft, Status> {
        let mut tree = match content {
            Content::Tree(tree) => {
                let form = match replaced {
                    Some(replaced) => self.stays_in(replaced.object.api_version()),
                    None => self.stored_apart(json::text(&tree, "apiVersion")),
                };
                self.convert(tree, form.as_ref().unwrap_or(&self.storage)).await?
            }
            Content::Verbatim(content) => {
                return Ok(Draft {
                    content,
                    serialized: None,
                    defaulted: None,
                    is_terminating: false,
                    unknown_field: None,
                });
            }
        };
        // What is written must be readable again.
        if tree.values().any(|member| json::depth(member) >= json::MAX_DEPTH) {
            let limit = json::MAX_DEPTH;
            return Err(Status::bad_request(format_args!(
                "the object is nested more than {limit} levels deep (limits.nestingDepth): flatten it"
            )));
        }
        let with_unknown = replaced.map(|replaced| self.unknown_to_keep(replaced, &tree)).transpose()?.flatten();
        if replaced.is_some_and(Decoded::is_defaulted) {
            protobuf::undo_default_on_read(&mut tree);
        }
        self.serialize(tree, replaced.map(|replaced| &**replaced.object.json()), with_unknown)
    }

    /// The first unknown field of the stored protobuf, and those bytes. Fails if `new` could not keep such a field.
    fn unknown_to_keep<'d>(&self, stored: &'d Decoded, new: &Map) -> Result<Option<(&'d str, &'d [u8])>, Status> {
        let is_same_form =
            self.media_type == MediaType::Protobuf && stored.object.api_version() == json::text(new, "apiVersion");
        match (stored.unknown_field(), stored.object.original(protobuf::MAGIC)) {
            (Some(field), Some(bytes)) if is_same_form => Ok(Some((field, bytes))),
            (Some(field), _) => Err(would_lose(field)),
            (None, None) if self.storage.resource().has_protobuf() => {
                protobuf::encode(&tree_of(stored.object.json())).map(|_| None).map_err(would_lose)
            }
            (None, _) => Ok(None),
        }
    }

    pub fn without_managers(&self, draft: &Draft) -> Result<Draft, Status> {
        let mut tree = tree_of(&draft.content);
        meta::of_mut(&mut tree).remove("managedFields");
        self.serialize(tree, Some(&draft.content), draft.unknown_field.as_deref().zip(draft.serialized.as_deref()))
    }

    /// A built-in kind's JSON keeps the order of `model`, which is that of Go's structs if kube-apiserver wrote it.
    fn serialize(
        &self,
        mut tree: Map,
        model: Option<&str>,
        with_unknown: Option<(&str, &[u8])>,
    ) -> Result<Draft, Status> {
        let resource = self.storage.resource();
        meta::of_mut(&mut tree).remove("resourceVersion");
        let (mut packed, mut unknown_field) = (None, None);
        if resource.has_protobuf() {
            let (bytes, normal) = round_trip(&tree)?;
            (packed, tree) = (Some(bytes), normal);
        }
        if let Some((field, stored)) = with_unknown {
            let bytes =
                protobuf::keep_unknown(&tree, stored).map_err(|why| would_lose(format_args!("{field}; {why}")))?;
            let unpacked = protobuf::decode(&bytes).map_err(Status::internal)?;
            (packed, tree, unknown_field) = (Some(bytes), unpacked.tree, unpacked.unknown);
        }
        let content = match model.filter(|_| resource.is_built_in() && self.media_type == MediaType::Json) {
            Some(model) => splice::in_order_of(model, &tree),
            None => content_of(&mut tree),
        };
        let serialized = match self.media_type {
            MediaType::Json => None,
            MediaType::Yaml => Some(as_yaml(&content)?),
            MediaType::Cbor => Some(cbor::write_map(&tree)),
            MediaType::Protobuf => packed,
        };
        let has_more = match resource.is_built_in() {
            true => unknown_field.is_none() && protobuf::default_on_read(&mut tree),
            false => self
                .storage
                .schema()
                .map_or(Ok(false), |schema| schema.apply_defaults(&mut tree))
                .map_err(Status::too_large)?,
        };
        let defaulted = has_more.then(|| content_of(&mut tree));
        Ok(Draft { content, serialized, defaulted, is_terminating: meta::is_terminating(&tree), unknown_field })
    }

    /// Comes after [`Cipher::before_write`](super::encryption::Cipher::before_write).
    pub fn encode(&self, key: &[u8], draft: &Draft) -> Result<Bytes, Status> {
        let plain = draft.serialized.clone().unwrap_or_else(|| [draft.content.as_bytes(), b"\n"].concat());
        self.cipher.seal(key, plain).map(Bytes::from)
    }
}

fn would_lose(why: impl std::fmt::Display) -> Status {
    Status::bad_request(format_args!(
        "the stored object has a field that this release of stowage does not know, and this update would lose it; \
         upgrade stowage, or update the object through kube-apiserver: {why}"
    ))
}

pub(super) fn round_trip(tree: &Map) -> Result<(Vec<u8>, Map), Status> {
    let bytes = protobuf::encode(tree).map_err(Status::bad_request)?;
    let normal = protobuf::decode(&bytes).map_err(Status::bad_request)?.tree;
    Ok((bytes, normal))
}

/// The reader has limits that JSON's lacks, and what is written must be readable again.
fn as_yaml(content: &str) -> Result<Vec<u8>, Status> {
    let tree = tree_of(content).into();
    let text = yaml::to_string(&tree);
    match yaml::parse(&text) {
        Ok((same, _)) if json::to_string(&same) == json::to_string(&tree) => Ok(text.into_bytes()),
        _ => Err(Status::bad_request(
            "the object cannot be stored as YAML, as its route asks: it is too deep or too large",
        )),
    }
}
