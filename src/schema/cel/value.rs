//! CEL's values. They borrow from the object, and its members are converted only when a rule reads them.

use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use jiff::{SignedDuration, Timestamp};

use super::budget::{Budget, Error, Result};
use super::collections::{List, Mapping};
use super::lexer::Literal;
use super::library::{Cidr, NamedFormat, Semver, Url};
use super::shape;
use crate::object::json::Value;
use crate::object::quantity::Quantity;
use crate::schema::{Schema, Type, formats};

#[derive(Clone)]
pub enum Val<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Str(Text<'a>),
    Bytes(Rc<[u8]>),
    List(List<'a>),
    Map(Mapping<'a>),
    Time(Timestamp),
    Duration(SignedDuration),
    Optional(Option<Rc<Val<'a>>>),
    Type(&'static str),
    Quantity(Rc<Quantity>),
    Ip(IpAddr),
    Cidr(Cidr),
    Url(Rc<Url>),
    Semver(Rc<Semver>),
    Format(&'static NamedFormat),
}

#[derive(Clone)]
pub enum Text<'a> {
    Borrowed(&'a str),
    Built(Rc<str>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Built(text) => text,
        }
    }
}

impl<'a> From<&'a Literal> for Val<'a> {
    fn from(literal: &'a Literal) -> Self {
        match literal {
            Literal::Null => Self::Null,
            Literal::Bool(value) => Self::Bool(*value),
            Literal::Int(value) => Self::Int(*value),
            Literal::Uint(value) => Self::Uint(*value),
            Literal::Double(value) => Self::Double(*value),
            Literal::Str(text) => Self::Str(Text::Borrowed(text)),
            Literal::Bytes(bytes) => Self::Bytes(bytes[..].into()),
            Literal::Type(name) => Self::Type(name),
        }
    }
}

impl<'a> Val<'a> {
    pub fn text(text: &str) -> Self {
        Self::Str(Text::Built(text.into()))
    }

    pub fn list(items: Vec<Self>) -> Self {
        Self::List(List::Built(items.into(), None))
    }

    pub fn optional(content: Option<Self>) -> Self {
        Self::Optional(content.map(Rc::new))
    }

    pub fn count(count: usize) -> Self {
        Self::Int(count as i64)
    }

    pub fn from_json(value: &'a Value, schema: &'a Schema, budget: &Budget) -> Result<Self> {
        Ok(match (value, schema.kind) {
            (Value::Null, kind) if schema.nullable || kind.is_none() => Self::Null,
            (Value::Bool(value), None | Some(Type::Boolean)) => Self::Bool(*value),
            (Value::Number(number), None | Some(Type::Integer | Type::Number)) => match number.as_i64() {
                Some(integer) if schema.kind != Some(Type::Number) => Self::Int(integer),
                None if schema.kind == Some(Type::Integer) => return Err("invalid data, expected an integer".into()),
                _ => Self::Double(number.as_f64().unwrap_or(f64::NAN)),
            },
            (Value::String(text), Some(Type::String)) => Self::formatted(text, schema.format.as_deref(), budget)?,
            (Value::String(text), None) => Self::Str(Text::Borrowed(text)),
            (Value::Array(items), None | Some(Type::Array)) => Self::List(List::Json(items, schema)),
            (Value::Object(members), None | Some(Type::Object)) => Self::Map(Mapping::Json(members, schema)),
            (_, kind) => return Err(Error::about("invalid data, expected the type", shape::type_name(kind))),
        })
    }

    fn formatted(text: &'a str, format: Option<&str>, budget: &Budget) -> Result<Self> {
        let parse: fn(&str) -> Option<Self> = match format {
            Some("date-time") => |text| formats::parse_date_time(text).map(Self::Time),
            Some("date") => |text| formats::parse_date(text).map(Self::Time),
            Some("duration") => |text| formats::parse_duration(text).map(Self::Duration),
            Some("byte") => |text| {
                let bytes = BASE64_URL_SAFE.decode(text).or_else(|_| BASE64_STANDARD.decode(text));
                bytes.ok().map(|bytes| Self::Bytes(bytes.into()))
            },
            _ => return Ok(Self::Str(Text::Borrowed(text))),
        };
        budget.spend_on_bytes(text.len())?;
        parse(text).ok_or_else(|| Error::about("the string does not have its format", text))
    }

    pub fn as_bool(&self) -> Result<bool> {
        if let Self::Bool(value) = self { Ok(*value) } else { Err(Error::NoOverload) }
    }

    pub fn into_optional(self) -> Result<Option<Self>> {
        if let Self::Optional(content) = self { Ok(content.map(Rc::unwrap_or_clone)) } else { Err(Error::NoOverload) }
    }

    /// The bytes that reading the whole value touches. Lists and maps charge for their own entries.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Str(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Url(url) => url.bytes(),
            Self::Semver(version) => version.bytes(),
            _ => 0,
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Str(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Time(_) => "google.protobuf.Timestamp",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Ip(_) => "net.IP",
            Self::Cidr(_) => "net.CIDR",
            Self::Url(_) => "kubernetes.URL",
            Self::Semver(_) => "kubernetes.Semver",
            Self::Format(_) => "kubernetes.NamedFormat",
        }
    }
}
