//! Conversions between types.

use super::definition::Library;
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::value::{Text, Val, as_double};

pub const LIBRARY: Library = Library {
    functions: &[(1, &["bool", "bytes", "double", "dyn", "int", "string", "type", "uint"])],
    methods: &[],
    run: Some(run),
};

const TWO_TO_THE_63: f64 = (1_u64 << 63) as f64;

fn run<'a>(name: &str, arguments: &[Val<'a>], _: &Budget) -> Result<Val<'a>> {
    let [value] = arguments else { return Err(Error::NoOverload) };
    let converted = match (name, value) {
        ("type", _) => Some(Val::Type(value.type_name())),
        _ if name == "dyn" || name == value.type_name() => Some(value.clone()),
        ("string", _) => Some(Val::Str(to_text(value)?)),
        ("bytes", Val::Str(text)) => Some(Val::Bytes(text.as_bytes().into())),
        ("bool", Val::Str(text)) => match &**text {
            "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(Val::Bool(true)),
            "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(Val::Bool(false)),
            _ => None,
        },
        ("double", Val::Str(text)) => {
            text.parse().ok().filter(|number: &f64| number.is_finite() || text.contains(['n', 'N'])).map(Val::Double)
        }
        ("double", _) => as_double(value).map(Val::Double),
        ("int", Val::Str(text)) => text.parse().ok().map(Val::Int),
        ("int", &Val::Uint(number)) => number.try_into().ok().map(Val::Int),
        ("int", &Val::Double(number)) => (number.abs() < TWO_TO_THE_63).then_some(Val::Int(number as i64)),
        ("int", Val::Time(at)) => Some(Val::Int(at.as_second() - i64::from(at.subsec_nanosecond() < 0))),
        ("int", Val::Duration(span)) => span.as_nanos().try_into().ok().map(Val::Int),
        ("uint", Val::Str(text)) => text.parse().ok().filter(|_| !text.starts_with('+')).map(Val::Uint),
        ("uint", &Val::Int(number)) => number.try_into().ok().map(Val::Uint),
        ("uint", &Val::Double(number)) => {
            (0.0..2.0 * TWO_TO_THE_63).contains(&number).then_some(Val::Uint(number as u64))
        }
        _ => return Err(Error::NoOverload),
    };
    converted.ok_or_else(|| Error::Other(format!("type conversion error from '{}' to '{name}'", value.type_name())))
}

pub fn to_text<'a>(value: &Val<'a>) -> Result<Text<'a>> {
    let text = match value {
        Val::Str(text) => return Ok(text.clone()),
        Val::Bool(value) => value.to_string(),
        Val::Int(number) => number.to_string(),
        Val::Uint(number) => number.to_string(),
        Val::Double(number) => shortest(*number),
        Val::Bytes(bytes) => str::from_utf8(bytes).map_err(|_| "invalid UTF-8 in bytes")?.to_owned(),
        Val::Time(at) => at.to_string(),
        Val::Duration(span) => format!("{}s", span.as_secs_f64()),
        Val::Ip(address) => address.to_string(),
        Val::Cidr(range) => range.to_string(),
        _ => return Err(Error::NoOverload),
    };
    Ok(Text::Built(text.into()))
}

/// Go's `%g`.
fn shortest(number: f64) -> String {
    match number.abs() {
        f64::INFINITY => if number < 0.0 { "-Inf" } else { "+Inf" }.to_owned(),
        size if size == 0.0 || size.is_nan() || (1e-4..1e6).contains(&size) => number.to_string(),
        _ => with_go_exponent(&format!("{number:e}")),
    }
}

/// Go gives an exponent a sign and two digits.
pub fn with_go_exponent(scientific: &str) -> String {
    match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => scientific.to_owned(),
    }
}
