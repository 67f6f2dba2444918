//! Documents on the wire to inputs, and objects to documents in the encoding that the caller wants.

use std::sync::Arc;

use prost_types::value::Kind;

use super::proto::{Document, Format, Text};
use super::wire::Body;
use crate::catalog::Resource;
use crate::codec::protobuf;
use crate::object::json::{self, Value};
use crate::object::{Object, Status, cbor, yaml};
use crate::registry::Input;

/// A double has every integer below this, and no way to tell this one from the next.
const FIRST_INEXACT_INTEGER: u64 = 1 << 53;
/// Each level is three protobuf messages, and the usual parsers stop at a hundred.
const MAX_INLINE_DEPTH: usize = 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    Json,
    Value,
    Yaml,
    Protobuf,
    Cbor,
}

impl Encoding {
    /// `sent` is the request's own document, if it has one.
    pub fn of(format: i32, sent: Option<&Document>, resource: &Resource) -> Result<Self, Status> {
        match Self::asked(format, sent)? {
            Self::Protobuf if !resource.has_protobuf() => Err(Status::bad_request(format_args!(
                "{} has no protobuf schema; use json, value, yaml or cbor",
                resource.name
            ))),
            encoding => Ok(encoding),
        }
    }

    /// What the request wants, whether or not the answer can be given so.
    pub fn asked(format: i32, sent: Option<&Document>) -> Result<Self, Status> {
        Ok(match (super::options::known(format, "format")?, sent.and_then(|sent| sent.body.as_ref())) {
            (Format::Value, _) | (Format::Unspecified, Some(Body::Value(_))) => Self::Value,
            (Format::Yaml, _) | (Format::Unspecified, Some(Body::Yaml(_))) => Self::Yaml,
            (Format::Cbor, _) | (Format::Unspecified, Some(Body::Cbor(_))) => Self::Cbor,
            (Format::Protobuf, _) | (Format::Unspecified, Some(Body::Protobuf(_))) => Self::Protobuf,
            (Format::Json | Format::Unspecified, _) => Self::Json,
        })
    }

    pub fn render(self, text: &Arc<str>) -> Result<Document, Status> {
        let tree = || json::parse(text.as_bytes()).map_err(Status::internal);
        let members = || match tree()? {
            Value::Object(members) => Ok(members),
            _ => Err(Status::internal("the answer is no object")),
        };
        Ok(Document::from(match self {
            Self::Json => Body::Json(Text(text.clone())),
            Self::Value => Body::Value(to_inline(tree()?, 0)?),
            Self::Yaml => Body::Yaml(yaml::to_string(&tree()?)),
            Self::Cbor => Body::Cbor(cbor::write_map(&members()?).into()),
            Self::Protobuf => Body::Protobuf(
                protobuf::encode(&members()?)
                    .map_err(|why| Status::bad_request(format_args!("the answer cannot be given as protobuf: {why}")))?
                    .into(),
            ),
        }))
    }

    /// What is stored in this encoding is not encoded again.
    pub fn render_object(self, object: &Object) -> Result<Document, Status> {
        let spliced = || {
            let version = || object.version().map(|version| version.to_string());
            Some(match self {
                Self::Json | Self::Value | Self::Yaml => return None,
                Self::Cbor => Body::Cbor(cbor::with_version(object.original(cbor::MAGIC)?, &version()?)?.into()),
                Self::Protobuf => {
                    Body::Protobuf(protobuf::with_version(object.original(protobuf::MAGIC)?, &version()?).ok()?.into())
                }
            })
        };
        spliced().map_or_else(|| self.render(object.json()), |body| Ok(body.into()))
    }

    /// `text` is a view of `object`, which may be the whole of it.
    pub fn render_view(self, text: &Arc<str>, object: &Object) -> Result<Document, Status> {
        if Arc::ptr_eq(text, object.json()) { self.render_object(object) } else { self.render(text) }
    }

    /// A write that was applied is never reported as failed: what this encoding cannot hold comes as JSON text.
    pub fn render_written(self, object: &Object) -> Document {
        self.render_object(object).unwrap_or_else(|_| Body::Json(Text(object.json().clone())).into())
    }
}

/// `field` is the document's place in the request, for errors.
pub fn read(document: Option<Document>, field: &str) -> Result<Input, Status> {
    let malformed = |what, why: &dyn std::fmt::Display| {
        let why = why.to_string();
        let is_too_deep = why.contains("nested more than") || why.contains("nested too deeply");
        let advice = if is_too_deep { " (limits.nestingDepth): flatten it" } else { "" };
        Status::bad_request(format_args!("`{field}` is not valid {what}: {why}{advice}"))
    };
    match document.and_then(|document| document.body) {
        None | Some(Body::Encoded(_)) => {
            Err(Status::bad_request(format_args!("`{field}` is missing: give its json, value, yaml, protobuf or cbor")))
        }
        Some(Body::Json(text)) => {
            let (value, duplicates) =
                json::parse_noting_duplicates(text.as_bytes()).map_err(|why| malformed("JSON", &why))?;
            Ok(Input { duplicates, text: Some(text.0), ..value.into() })
        }
        Some(Body::Yaml(text)) => {
            let (value, duplicates) = yaml::parse(&text).map_err(|why| malformed("YAML", &why))?;
            Ok(Input { duplicates, ..value.into() })
        }
        Some(Body::Value(value)) => from_inline(value).map(Input::from),
        Some(Body::Cbor(bytes)) => cbor::parse(&bytes).map(Input::from).map_err(|why| malformed("CBOR", &why)),
        Some(Body::Protobuf(_)) if field.ends_with("patch") => Err(Status::bad_request(format_args!(
            "`{field}` cannot be protobuf, which does not tell an empty field from an absent one"
        ))),
        Some(Body::Protobuf(bytes)) => {
            let unpacked = protobuf::decode(&bytes).map_err(|why| malformed("Kubernetes protobuf", &why))?;
            Ok(Input { unknown: unpacked.unknown, ..Value::from(unpacked.tree).into() })
        }
    }
}

fn inexact(number: impl std::fmt::Display) -> Status {
    Status::bad_request(format_args!("an inline value cannot hold the number {number} exactly; use JSON text or YAML"))
}

fn from_inline(value: prost_types::Value) -> Result<Value, Status> {
    Ok(match value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::NumberValue(number)) if number.is_nan() || number.abs() >= FIRST_INEXACT_INTEGER as f64 => {
            return Err(inexact(number));
        }
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 => (number as i64).into(),
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(from_inline).collect::<Result<_, _>>()?,
        Some(Kind::StructValue(object)) => {
            let members = object.fields.into_iter().map(|(name, member)| Ok((name, from_inline(member)?)));
            Value::Object(members.collect::<Result<_, Status>>()?)
        }
    })
}

fn to_inline(value: Value, depth: usize) -> Result<prost_types::Value, Status> {
    if depth > MAX_INLINE_DEPTH {
        let message =
            format!("an inline value cannot be more than {MAX_INLINE_DEPTH} levels deep; use JSON text or YAML");
        return Err(Status::bad_request(message));
    }
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::String(text) => Kind::StringValue(text),
        Value::Number(number) if number.as_i64().is_some_and(|n| n.unsigned_abs() >= FIRST_INEXACT_INTEGER) => {
            return Err(inexact(number));
        }
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::Array(items) => {
            let values = items.into_iter().map(|item| to_inline(item, depth + 1)).collect::<Result<_, _>>()?;
            Kind::ListValue(prost_types::ListValue { values })
        }
        Value::Object(members) => {
            let fields = members.into_iter().map(|(name, member)| Ok((name, to_inline(member, depth + 1)?)));
            Kind::StructValue(prost_types::Struct { fields: fields.collect::<Result<_, Status>>()? })
        }
    };
    Ok(prost_types::Value { kind: Some(kind) })
}
