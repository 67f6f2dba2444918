//! A list in a media type. Its items stay in the call's answer until their turn, so a large one is not held twice.

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use prost::Message;
use prost::encoding::{self, DecodeContext};
use serde_json::json;

use super::media::Media;
use super::messages::{ListMeta, envelope_head, field_head, without_envelope};
use crate::api::ListResponse;
use crate::object::{Status, json, yaml};

/// A smaller list leaves in one piece, and so whole or not at all.
const CHUNK_BYTES: usize = 512 << 10;
const JSON_TAIL: &[u8] = b"]}\n";

/// Takes the documents in field `number` out of an answer, undecoded, and decodes the rest.
pub fn split<M: Message + Default>(mut answer: Bytes, number: u32) -> Result<(Vec<Bytes>, M), Status> {
    let (mut items, mut rest) = (Vec::new(), M::default());
    while !answer.is_empty() {
        let ((field, wire), context) =
            (encoding::decode_key(&mut answer).map_err(Status::internal)?, DecodeContext::default());
        match field == number {
            true => encoding::bytes::merge_repeated(wire, &mut items, &mut answer, context),
            false => rest.merge_field(field, wire, &mut answer, context),
        }
        .map_err(Status::internal)?;
    }
    Ok((items, rest))
}

/// A `Document` whose text stays where it is.
#[derive(Message)]
struct Item {
    #[prost(bytes = "bytes", optional, tag = "1")]
    json: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "3")]
    yaml: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    protobuf: Option<Bytes>,
}

pub fn item(document: Bytes) -> Result<(Media, Bytes), Status> {
    match Item::decode(document).map_err(Status::internal)? {
        Item { json: Some(text), .. } => Ok((Media::Json, text)),
        Item { yaml: Some(text), .. } => Ok((Media::Yaml, text)),
        Item { protobuf: Some(bytes), .. } => Ok((Media::Protobuf, bytes)),
        _ => Err(Status::internal("the answer has no object")),
    }
}

fn head((api_version, kind): (&str, &str), metadata: &ListMeta) -> json::Value {
    let members = [
        ("resourceVersion", json!(metadata.resource_version)),
        ("continue", json!(metadata.r#continue)),
        ("remainingItemCount", json!(metadata.remaining_item_count)),
    ];
    let metadata: json::Value = members.into_iter().filter(|(_, value)| *value != "" && !value.is_null()).collect();
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

fn json_head(of_type: (&str, &str), metadata: &ListMeta) -> Vec<u8> {
    let text = json::to_string(&head(of_type, metadata));
    format!(r#"{},"items":["#, &text[..text.len() - 1]).into()
}

/// One list in JSON from the messages of a StreamList. It has its end only if they all come.
#[derive(Default)]
pub struct Streamed {
    has_head: bool,
    has_items: bool,
}

impl Streamed {
    /// With the message's warnings.
    pub fn write(&mut self, message: Bytes) -> Result<(Bytes, Vec<String>), Status> {
        let mut out = Vec::with_capacity(message.len());
        let (items, page) = split::<ListResponse>(split::<()>(message, 1)?.0.pop().unwrap_or_default(), 1)?;
        if !std::mem::replace(&mut self.has_head, true) {
            let metadata = ListMeta { resource_version: page.resource_version, ..ListMeta::default() };
            out.extend(json_head((&page.api_version, &page.kind), &metadata));
        }
        for document in items {
            write_item(&mut out, Media::Json, !std::mem::replace(&mut self.has_items, true), document)?;
        }
        if page.continue_token.is_empty() {
            out.extend_from_slice(JSON_TAIL);
        }
        Ok((out.into(), page.warnings))
    }
}

pub fn write(
    media: Media,
    (api_version, kind): (&str, &str),
    metadata: &ListMeta,
    items: Vec<Bytes>,
) -> Result<BoxStream<'static, Result<Bytes, Status>>, Status> {
    let (head, tail): (Vec<u8>, &[u8]) = match media {
        Media::Json => (json_head((api_version, kind), metadata), JSON_TAIL),
        Media::Yaml => {
            let head = yaml::to_string(&head((api_version, kind), metadata));
            (format!("{head}items:{}\n", if items.is_empty() { " []" } else { "" }).into(), b"")
        }
        Media::Protobuf => {
            let metadata = [field_head(1, metadata.encoded_len()), metadata.encode_to_vec()].concat();
            let size = |document: &Bytes| {
                let length = without_envelope(item(document.clone())?.1)?.len();
                Ok::<_, Status>(1 + prost::length_delimiter_len(length) + length)
            };
            let length = items.iter().map(size).sum::<Result<usize, _>>()? + metadata.len();
            ([envelope_head(api_version, kind, length), metadata].concat(), b"")
        }
    };
    let mut unwritten: usize = items.iter().map(Bytes::len).sum();
    let (mut items, mut chunk) = (items.into_iter().enumerate(), Some(head));
    let chunks = std::iter::from_fn(move || {
        let mut out = chunk.take()?;
        out.reserve(unwritten.min(CHUNK_BYTES) + tail.len());
        for (index, document) in items.by_ref() {
            unwritten -= document.len();
            if let Err(error) = write_item(&mut out, media, index == 0, document) {
                return Some(Err(error));
            }
            if out.len() + unwritten.min(8 << 10) > CHUNK_BYTES {
                chunk = Some(Vec::new());
                return Some(Ok(out.into()));
            }
        }
        out.extend_from_slice(tail);
        Some(Ok(out.into()))
    });
    Ok(stream::iter(chunks).boxed())
}

fn write_item(out: &mut Vec<u8>, media: Media, is_first: bool, document: Bytes) -> Result<(), Status> {
    let (_, object) = item(document)?;
    match media {
        Media::Json => {
            out.extend((!is_first).then_some(b','));
            out.extend_from_slice(&object);
        }
        Media::Yaml => {
            for (index, line) in object.split_inclusive(|byte| *byte == b'\n').enumerate() {
                out.extend_from_slice(if index == 0 { b"- " } else { b"  " });
                out.extend_from_slice(line);
            }
        }
        Media::Protobuf => {
            let raw = without_envelope(object)?;
            out.extend(field_head(2, raw.len()));
            out.extend_from_slice(&raw);
        }
    }
    Ok(())
}
