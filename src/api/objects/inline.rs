//! Inline values, which are `google.protobuf.Value`s, to trees and back.

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use prost_types::value::Kind;

use crate::object::Status;
use crate::object::json::{Scale, Value, Weight};
use crate::server::errors;

/// A double has every integer below this, and no way to tell this one from the next.
const FIRST_INEXACT_INTEGER: u64 = 1 << 53;
/// Each level is three protobuf messages, and the usual parsers stop at a hundred.
const MAX_INLINE_DEPTH: usize = 31;
/// The numbers of a `Value`'s fields.
const STRING: u32 = 3;
const STRUCT: u32 = 5;
const LIST: u32 = 6;

/// Of a value that is still encoded.
pub fn weigh(encoded: &[u8]) -> Weight {
    let mut scale = Scale::default();
    weigh_value(&mut scale, encoded);
    scale.total()
}

fn weigh_value(scale: &mut Scale, value: &[u8]) -> Option<()> {
    if value.is_empty() {
        scale.scalar(1);
    }
    for (number, bytes) in fields(value) {
        match number {
            STRING => scale.string(bytes.len()),
            STRUCT | LIST => {
                scale.open(number == STRUCT)?;
                for (_, item) in fields(bytes) {
                    if number == STRUCT { weigh_member(scale, item) } else { weigh_value(scale, item) }?;
                }
                scale.close();
            }
            _ => scale.scalar(1),
        }
    }
    Some(())
}

fn weigh_member(scale: &mut Scale, member: &[u8]) -> Option<()> {
    scale.string(fields(member).filter(|(number, _)| *number == 1).map(|(_, name)| name.len()).sum());
    fields(member).filter(|(number, _)| *number == 2).try_for_each(|(_, value)| weigh_value(scale, value))
}

/// Each field's number, with its bytes if it has a length. Ends where the message cannot be read.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let (number, wire) = decode_key(&mut rest).ok()?;
        if wire != WireType::LengthDelimited {
            prost::encoding::skip_field(wire, number, &mut rest, Default::default()).ok()?;
            return Some((number, &[][..]));
        }
        let length = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
        Some((number, rest.split_off(..length)?))
    })
}

pub fn decode(encoded: &[u8]) -> Result<Value, Status> {
    let unreadable = |error: prost::DecodeError| errors::of_unread_message(&tonic::Status::internal(error.to_string()));
    from_inline(prost_types::Value::decode(encoded).map_err(unreadable)?)
}

fn inexact(number: impl std::fmt::Display) -> Status {
    Status::bad_request(format_args!("an inline value cannot hold the number {number} exactly; use JSON text or YAML"))
}

pub fn from_inline(value: prost_types::Value) -> Result<Value, Status> {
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

pub fn to_inline(value: Value, depth: usize) -> Result<prost_types::Value, Status> {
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
