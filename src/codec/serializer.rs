//! The four formats of a stored value. Each is recognised by its first bytes, whatever the route says.

use super::protobuf;
use crate::catalog::MediaType;
use crate::object::json::{self, Map, Value};
use crate::object::{cbor, yaml};

pub struct Parsed {
    pub tree: Map,
    pub media_type: MediaType,
    /// A field that the protobuf table lacks.
    pub unknown: Option<String>,
}

/// Whether it begins as Kubernetes' envelopes do, `k8s:<name>:`, or is protobuf in an encoding that we do not know.
pub fn is_newer_envelope(bytes: &[u8]) -> bool {
    let Some(rest) = bytes.strip_prefix(b"k8s:") else { return protobuf::has_unknown_encoding(bytes) };
    let name = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte)).count();
    name > 0 && rest.get(name) == Some(&b':')
}

/// The error never quotes the value.
pub fn parse(bytes: &[u8]) -> Result<Parsed, String> {
    let (media_type, value) = if bytes.starts_with(protobuf::MAGIC) {
        let unpacked = protobuf::decode(bytes).map_err(|why| format!("its protobuf is unreadable: {why}"))?;
        return Ok(Parsed { tree: unpacked.tree, media_type: MediaType::Protobuf, unknown: unpacked.unknown });
    } else if bytes.starts_with(cbor::MAGIC) {
        (MediaType::Cbor, cbor::parse(bytes).map_err(|why| format!("it is not CBOR: {why}"))?)
    } else if bytes.trim_ascii_start().starts_with(b"{") {
        (MediaType::Json, json::parse(bytes).map_err(|why| format!("it is not JSON: {why}"))?)
    } else {
        let parsed = str::from_utf8(bytes).ok().and_then(|text| yaml::parse(text).ok());
        (MediaType::Yaml, parsed.map_or(Value::Null, |(value, _)| value))
    };
    match value {
        Value::Object(tree) => Ok(Parsed { tree, media_type, unknown: None }),
        _ => Err("it is no object in JSON, YAML, CBOR or protobuf".into()),
    }
}

/// For a text that has been parsed once.
pub fn tree_of(text: &str) -> Map {
    match json::parse(text.as_bytes()) {
        Ok(Value::Object(tree)) => tree,
        _ => Map::new(),
    }
}
