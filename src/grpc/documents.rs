//! Documents on the wire to inputs, and objects to documents in the encoding that the caller wants.

use std::sync::Arc;

use prost_types::value::Kind;

use super::api::{Document, Format, Text};
use super::wire::Body;
use crate::object::json::{self, Value};
use crate::object::{Object, Status, yaml};
use crate::registry::Input;

/// A double has every integer below this, and no way to tell this one from the next.
const FIRST_INEXACT_INTEGER: u64 = 1 << 53;
/// Each level is three protobuf messages, and the usual parsers stop at a hundred.
const MAX_INLINE_DEPTH: usize = 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Value,
    Yaml,
}

impl Encoding {
    /// `sent` is the request's own document, if it has one.
    pub fn of(format: i32, sent: Option<&Document>) -> Result<Self, Status> {
        match (super::options::known(format, "format")?, sent.and_then(|sent| sent.body.as_ref())) {
            (Format::Value, _) | (Format::Unspecified, Some(Body::Value(_))) => Ok(Self::Value),
            (Format::Yaml, _) | (Format::Unspecified, Some(Body::Yaml(_))) => Ok(Self::Yaml),
            (Format::Json | Format::Unspecified, _) => Ok(Self::Json),
            (Format::Protobuf | Format::Cbor, _) => Err(unsupported()),
        }
    }

    pub fn render(self, text: &Arc<str>) -> Result<Document, Status> {
        let tree = || json::parse(text.as_bytes()).map_err(Status::internal);
        Ok(Document::from(match self {
            Self::Json => Body::Json(Text(text.clone())),
            Self::Value => Body::Value(to_inline(tree()?, 0)?),
            Self::Yaml => Body::Yaml(yaml::to_string(&tree()?)),
        }))
    }

    /// A write that was applied is never reported as failed: what this encoding cannot hold comes as JSON text.
    pub fn render_written(self, object: &Object) -> Document {
        self.render(object.json()).unwrap_or_else(|_| Body::Json(Text(object.json().clone())).into())
    }
}

fn unsupported() -> Status {
    Status::bad_request("protobuf and CBOR documents are not supported; use json, value or yaml")
}

/// `field` is the document's place in the request, for errors.
pub fn read(document: Option<Document>, field: &str) -> Result<Input, Status> {
    let malformed =
        |what, why: &dyn std::fmt::Display| Status::bad_request(format_args!("`{field}` is not valid {what}: {why}"));
    match document.and_then(|document| document.body) {
        None => Err(Status::bad_request(format_args!("`{field}` is missing: give its json, value or yaml"))),
        Some(Body::Json(text)) => {
            let (value, duplicates) =
                json::parse_noting_duplicates(text.as_bytes()).map_err(|why| malformed("JSON", &why))?;
            Ok(Input { value, duplicates, text: Some(text.0) })
        }
        Some(Body::Yaml(text)) => {
            let (value, duplicates) = yaml::parse(&text).map_err(|why| malformed("YAML", &why))?;
            Ok(Input { value, duplicates, text: None })
        }
        Some(Body::Value(value)) => from_inline(value).map(Input::from),
        Some(Body::Protobuf(_) | Body::Cbor(_)) => Err(unsupported()),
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
