//! JSON to the message that Go makes of it. Null is the zero of every type, and no fault quotes a value.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};

use super::fault::Fault;
use super::time::{Moment, Precision};
use super::wire::{put_bytes, put_integer, put_nested};
use super::{fields_v1, quantity};
use crate::catalog::builtin::messages::{Element, Field, Message, Shape, TYPE_MEMBERS};
use crate::object::json::{self, Map, Value};

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
const MAX_EXACT_FLOAT: f64 = (1_u64 << 53) as f64;

pub fn object(out: &mut Vec<u8>, message: &Message, members: &Map) -> Result<(), Fault> {
    let mut taken = fields(out, message, members)?;
    let unwritten: &[&str] = if message.is_typed { &TYPE_MEMBERS } else { &[] };
    for (name, value) in unwritten.iter().filter_map(|name| members.get_key_value(*name)) {
        or_zero(value, value.as_str(), "a string").map_err(|fault| fault.in_member(name))?;
        taken += 1;
    }
    if taken == members.len() {
        return Ok(());
    }
    let unknown = members.keys().find(|name| message.member(name).is_none() && !unwritten.contains(&name.as_str()));
    unknown.map_or(Ok(()), |name| Err(Fault::new("unknown field").in_member(name)))
}

/// Returns how many of the members it took.
fn fields(out: &mut Vec<u8>, message: &Message, members: &Map) -> Result<usize, Fault> {
    let mut taken = 0;
    for field in &message.fields {
        if let Some(inlined) = field.inlined() {
            taken += put_nested(out, field.number, |out| fields(out, inlined, members))?;
        } else {
            let value = members.get(field.name);
            taken += usize::from(value.is_some());
            member(out, field, value.unwrap_or(&Value::Null)).map_err(|fault| fault.in_field(field))?;
        }
    }
    Ok(taken)
}

fn member(out: &mut Vec<u8>, field: &Field, value: &Value) -> Result<(), Fault> {
    match (field.shape, value) {
        (Shape::Optional | Shape::List | Shape::Map, Value::Null) => Ok(()),
        (_, Value::Null) if field.is_added => Ok(()),
        (Shape::List, _) => list(out, field.number, field.element, value),
        (Shape::Map, Value::Object(entries)) => entries.iter().try_for_each(|(key, value)| {
            put_nested(out, field.number, |out| {
                put_bytes(out, 1, key.as_bytes());
                single(out, 2, field.element, value).map_err(|fault| fault.in_entry(key))
            })
        }),
        (Shape::Map, _) => Err(mismatch("an object", value)),
        _ => single(out, field.number, field.element, value),
    }
}

fn list(out: &mut Vec<u8>, number: u32, kind: Element, value: &Value) -> Result<(), Fault> {
    let items = or_zero(value, value.as_array().map(Vec::as_slice), "an array")?;
    (0..)
        .zip(items)
        .try_for_each(|(index, item)| element(out, number, kind, item).map_err(|fault| fault.in_item(index)))
}

/// Outside a list, bytes are the one thing that Go leaves out when it has none.
fn single(out: &mut Vec<u8>, number: u32, kind: Element, value: &Value) -> Result<(), Fault> {
    if matches!((kind, value), (Element::Bytes, Value::Null)) { Ok(()) } else { element(out, number, kind, value) }
}

fn element(out: &mut Vec<u8>, number: u32, kind: Element, value: &Value) -> Result<(), Fault> {
    match kind {
        Element::String => put_bytes(out, number, or_zero(value, value.as_str(), "a string")?.as_bytes()),
        Element::Bytes => put_bytes(out, number, &bytes(value)?),
        Element::Bool => put_integer(out, number, or_zero(value, value.as_bool(), "a boolean")?.into()),
        Element::Int32 => put_integer(out, number, integer::<i32>(value, "an integer of 32 bits")?.into()),
        Element::Int64 => put_integer(out, number, integer(value, "an integer of 64 bits")?),
        Element::Time => put_nested(out, number, |out| time(out, value, Precision::Seconds))?,
        Element::MicroTime => put_nested(out, number, |out| time(out, value, Precision::Microseconds))?,
        Element::Quantity => put_nested(out, number, |out| amount(out, value))?,
        Element::IntOrString => put_nested(out, number, |out| int_or_string(out, value))?,
        Element::Raw | Element::FieldsV1 if value.is_null() => put_bytes(out, number, &[]),
        Element::Raw => put_nested(out, number, |out| put_bytes(out, 1, json::to_string(value).as_bytes())),
        Element::FieldsV1 => put_nested(out, number, |out| put_bytes(out, 1, fields_v1::text(value).as_bytes())),
        Element::Strings => put_nested(out, number, |out| list(out, 1, Element::String, value))?,
        Element::Message(id) => put_nested(out, number, |out| match value {
            Value::Object(members) => object(out, id.message(), members),
            Value::Null => object(out, id.message(), &Map::new()),
            _ => Err(mismatch("an object", value)),
        })?,
    }
    Ok(())
}

fn mismatch(wanted: &str, value: &Value) -> Fault {
    Fault::new(format!("must be {wanted}, not this {}", json::type_name(value)))
}

fn or_zero<T: Default>(value: &Value, read: Option<T>, wanted: &str) -> Result<T, Fault> {
    read.or_else(|| value.is_null().then(T::default)).ok_or_else(|| mismatch(wanted, value))
}

/// A whole double counts, because its JSON is an integer's.
fn integer<T: Default + TryFrom<i64>>(value: &Value, wanted: &str) -> Result<T, Fault> {
    let whole = || value.as_f64().filter(|real| real.fract() == 0.0 && real.abs() <= MAX_EXACT_FLOAT);
    let read = value.as_i64().or_else(|| Some(whole()? as i64));
    or_zero(value, read.and_then(|read| read.try_into().ok()), wanted)
}

/// Go skips line breaks in base64, and also takes an array of bytes.
fn bytes(value: &Value) -> Result<Vec<u8>, Fault> {
    if let Value::Array(items) = value {
        return items.iter().map(|item| integer(item, "an array of bytes")).collect();
    }
    let text = or_zero(value, value.as_str(), "a string in base64")?;
    let decoded = BASE64.decode(text).or_else(|_| BASE64.decode(text.replace(['\r', '\n'], "")));
    decoded.map_err(|_| Fault::new("must be in base64"))
}

fn time(out: &mut Vec<u8>, value: &Value, precision: Precision) -> Result<(), Fault> {
    let moment = match value {
        Value::Null => return Ok(()),
        Value::String(text) => Moment::parse(text, precision)?,
        _ => return Err(mismatch("a time in a string", value)),
    };
    if !moment.is_zero() {
        let (seconds, nanos) = moment.since_epoch();
        put_integer(out, 1, seconds);
        put_integer(out, 2, nanos.into());
    }
    Ok(())
}

fn amount(out: &mut Vec<u8>, value: &Value) -> Result<(), Fault> {
    match value {
        Value::Null => put_bytes(out, 1, b"0"),
        Value::String(text) => put_bytes(out, 1, quantity::stored_form(text.trim())?.as_bytes()),
        Value::Number(_) => put_bytes(out, 1, quantity::stored_form(&json::to_string(value))?.as_bytes()),
        _ => return Err(mismatch("a quantity", value)),
    }
    Ok(())
}

fn int_or_string(out: &mut Vec<u8>, value: &Value) -> Result<(), Fault> {
    let whole: i32 = if value.is_string() { 0 } else { integer(value, "a string or an integer of 32 bits")? };
    put_integer(out, 1, value.is_string().into());
    put_integer(out, 2, whole.into());
    put_bytes(out, 3, value.as_str().unwrap_or_default().as_bytes());
    Ok(())
}
