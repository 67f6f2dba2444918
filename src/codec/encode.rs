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
            Content::Tree(tree) => self.convert(tree, &self.storage).await?,
            Content::Verbatim(content) => {
                return Ok(Draft { content, serialized: None, defaulted: None, is_terminating: false });
            }
        };
        // What is written must be readable again.
        if tree.values().any(|member| json::depth(member) >= json::MAX_DEPTH) {
            let limit = json::MAX_DEPTH;
            return Err(Status::bad_request(format_args!(
                "the object is nested more than {limit} levels deep (limits.nestingDepth): flatten it"
            )));
        }
        if let Some(why) = replaced.and_then(|replaced| self.loss_in_writing(replaced)) {
            return Err(Status::bad_request(format_args!(
                "the stored object has a field that this release of stowage does not know, and an update would lose \
                 it; upgrade stowage, or update the object through kube-apiserver: {why}"
            )));
        }
        if replaced.is_some_and(Decoded::is_defaulted) {
            protobuf::undo_default_on_read(&mut tree);
        }
        self.serialize(tree, replaced.map(|replaced| &**replaced.object.json()))
    }

    fn loss_in_writing(&self, stored: &Decoded) -> Option<String> {
        let is_checked = !self.storage.resource().has_protobuf() || stored.object.original(protobuf::MAGIC).is_some();
        match stored.unknown_field() {
            Some(field) => Some(field.into()),
            None if is_checked => None,
            None => protobuf::encode(&tree_of(stored.object.json())).err(),
        }
    }

    pub fn without_managers(&self, draft: &Draft) -> Result<Draft, Status> {
        let mut tree = tree_of(&draft.content);
        meta::of_mut(&mut tree).remove("managedFields");
        self.serialize(tree, Some(&draft.content))
    }

    /// A built-in kind's JSON keeps the order of `model`, which is that of Go's structs if kube-apiserver wrote it.
    fn serialize(&self, mut tree: Map, model: Option<&str>) -> Result<Draft, Status> {
        let resource = self.storage.resource();
        meta::of_mut(&mut tree).remove("resourceVersion");
        let mut packed = None;
        if resource.has_protobuf() {
            let (bytes, normal) = round_trip(&tree)?;
            (packed, tree) = (Some(bytes), normal);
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
            true => protobuf::default_on_read(&mut tree),
            false => self
                .storage
                .schema()
                .map_or(Ok(false), |schema| schema.apply_defaults(&mut tree))
                .map_err(Status::too_large)?,
        };
        let defaulted = has_more.then(|| content_of(&mut tree));
        Ok(Draft { content, serialized, defaulted, is_terminating: meta::is_terminating(&tree) })
    }

    pub fn encode(&self, key: &[u8], draft: &Draft) -> Bytes {
        let plain = draft.serialized.clone().unwrap_or_else(|| [draft.content.as_bytes(), b"\n"].concat());
        self.cipher.seal(key, plain).into()
    }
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
