//! What a scalar means, by the YAML 1.1 rules that kubectl has.

use std::borrow::Cow;

use base64::Engine;

use crate::object::json::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    /// Within `i64` or `u64`.
    Integer(i128),
    Real(f64),
    Text(Cow<'a, str>),
}

impl<'a> Scalar<'a> {
    /// A scalar without quotes or a tag.
    pub fn plain(text: Cow<'a, str>) -> Self {
        match text.as_ref() {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Self::Bool(true),
            "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Self::Bool(false),
            ".nan" | ".NaN" | ".NAN" => Self::Real(f64::NAN),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Real(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Real(f64::NEG_INFINITY),
            other => number(other).unwrap_or(Self::Text(text)),
        }
    }

    /// A scalar with the tag `!!<tag>`.
    pub fn tagged(tag: &str, text: Cow<'a, str>) -> Result<Self, String> {
        match (tag, Self::plain(text.clone())) {
            ("null", scalar @ Self::Null)
            | ("bool", scalar @ Self::Bool(_))
            | ("int", scalar @ Self::Integer(_))
            | ("float", scalar @ Self::Real(_)) => Ok(scalar),
            ("float", Self::Integer(integer)) => Ok(Self::Real(integer as f64)),
            ("null" | "bool" | "int" | "float", _) => Err(format!("the value is not a !!{tag}")),
            ("binary", _) => base64::engine::general_purpose::STANDARD
                .decode(text.replace(['\r', '\n'], ""))
                .map(|bytes| Self::Text(String::from_utf8_lossy(&bytes).into_owned().into()))
                .map_err(|_| "the !!binary value is not base64".to_owned()),
            _ => Ok(Self::Text(text)),
        }
    }

    pub fn to_value(&self) -> Result<Value, &'static str> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Integer(integer) => i64::try_from(*integer).map_or_else(|_| (*integer as f64).into(), Value::from),
            Self::Real(real) if !real.is_finite() => {
                return Err("JSON has no infinite number and no NaN; quote the value if it is text");
            }
            // kubectl goes through JSON text, where a whole number has no fraction and reads back as an integer.
            Self::Real(real) => real.to_string().parse::<i64>().map_or_else(|_| (*real).into(), Value::from),
            Self::Text(text) => text.as_ref().into(),
        })
    }

    /// JSON's keys are text, so `on` becomes `true` and `0x10` becomes `16`.
    pub fn into_key(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Null => None,
            Self::Bool(value) => Some(value.to_string().into()),
            Self::Integer(integer) => Some(integer.to_string().into()),
            Self::Real(real) => Some(real_key(real as f32).into()),
            Self::Text(text) => Some(text),
        }
    }
}

fn number(text: &str) -> Option<Scalar<'static>> {
    match text.as_bytes().first()? {
        b'.' => real(text),
        b'0'..=b'9' | b'+' | b'-' => {
            let text = text.replace('_', "");
            integer(&text).or_else(|| real(&text))
        }
        _ => None,
    }
}

fn integer(text: &str) -> Option<Scalar<'static>> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    let value = if text.starts_with('-') { -size } else { size };
    (text == unsigned || i64::try_from(value).is_ok()).then_some(Scalar::Integer(value))
}

/// Finite only: Rust also reads `-inf`, `+nan` and `1e999`, which are text here.
fn real(text: &str) -> Option<Scalar<'static>> {
    text.parse::<f64>().ok().filter(|real| real.is_finite()).map(Scalar::Real)
}

/// Go's shortest `%g` of a 32-bit number.
fn real_key(real: f32) -> String {
    let scientific = format!("{real:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((_, -4..=5)) => real.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None if real.is_nan() => ".nan".to_owned(),
        None => if real < 0.0 { "-.inf" } else { ".inf" }.to_owned(),
    }
}
