//! The protobuf messages of Kubernetes that are around objects, and so are not in the table of built-in kinds.

use bytes::Bytes;
use prost::Message;
use serde::Deserialize;

use crate::codec::protobuf::MAGIC;
use crate::object::Status;

#[derive(Message)]
struct Envelope {
    #[prost(message, optional, tag = "1")]
    type_meta: Option<TypeMeta>,
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = "1")]
    api_version: String,
    #[prost(string, tag = "2")]
    kind: String,
}

/// All that comes before a message of this type and length.
pub fn envelope_head(api_version: &str, kind: &str, length: usize) -> Vec<u8> {
    let type_meta = Some(TypeMeta { api_version: api_version.to_owned(), kind: kind.to_owned() });
    [MAGIC, &Envelope { type_meta, raw: Bytes::new() }.encode_to_vec(), &field_head(2, length)].concat()
}

pub fn without_envelope(object: Bytes) -> Result<Bytes, Status> {
    Ok(Envelope::decode(object.slice(MAGIC.len().min(object.len())..)).map_err(Status::internal)?.raw)
}

/// All that comes before a field of this number and length.
pub fn field_head(number: u32, length: usize) -> Vec<u8> {
    let mut head = Vec::new();
    prost::encoding::encode_key(number, prost::encoding::WireType::LengthDelimited, &mut head);
    prost::encoding::encode_varint(length as u64, &mut head);
    head
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct ListMeta {
    #[prost(string, tag = "2")]
    pub resource_version: String,
    #[prost(string, tag = "3")]
    pub r#continue: String,
    #[prost(int64, optional, tag = "4")]
    pub remaining_item_count: Option<i64>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct StatusMessage {
    #[prost(message, optional, tag = "1")]
    metadata: Option<ListMeta>,
    #[prost(string, tag = "2")]
    status: String,
    #[prost(string, tag = "3")]
    message: String,
    #[prost(string, tag = "4")]
    reason: String,
    #[prost(message, optional, tag = "5")]
    details: Option<StatusDetails>,
    #[prost(int32, tag = "6")]
    code: i32,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatusDetails {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    group: String,
    #[prost(string, tag = "3")]
    kind: String,
    #[prost(message, repeated, tag = "4")]
    causes: Vec<StatusCause>,
    #[prost(int32, tag = "5")]
    retry_after_seconds: i32,
    #[prost(string, tag = "6")]
    uid: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct StatusCause {
    #[prost(string, tag = "1")]
    reason: String,
    #[prost(string, tag = "2")]
    message: String,
    #[prost(string, tag = "3")]
    field: String,
}

#[derive(Message)]
pub struct WatchEvent {
    #[prost(string, tag = "1")]
    pub r#type: String,
    #[prost(message, optional, tag = "2")]
    pub object: Option<RawExtension>,
}

#[derive(Message)]
pub struct RawExtension {
    #[prost(bytes = "bytes", tag = "1")]
    pub raw: Bytes,
}
