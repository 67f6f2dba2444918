//! A string's `format` method.

use super::conversions::{to_text, with_go_exponent};
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::value::{List, Val};

pub fn format(mut template: &str, values: &List, budget: &Budget) -> Result<String> {
    let (mut output, mut next) = (String::new(), 0);
    while let Some((plain, clause)) = template.split_once('%') {
        output.push_str(plain);
        let (precision, clause) = match clause.strip_prefix('.') {
            Some(digits) => {
                let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
                (digits[..digits.len() - rest.len()].parse::<u8>().map_err(|_| "invalid precision")?, rest)
            }
            None => (6, clause),
        };
        let (verb, rest) = clause.split_at_checked(1).ok_or("invalid formatting clause")?;
        template = rest;
        if verb == "%" {
            output.push('%');
            continue;
        }
        let text = substitute(verb, precision.into(), &values.get(next, budget)?, budget)?;
        budget.spend_on_bytes(text.len())?;
        output.push_str(&text);
        next += 1;
    }
    Ok(output + template)
}

fn substitute(verb: &str, precision: usize, value: &Val, budget: &Budget) -> Result<String> {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let (sign, magnitude) = match *value {
        Val::Int(number) => (if number < 0 { "-" } else { "" }, Some(number.unsigned_abs())),
        Val::Uint(number) => ("", Some(number)),
        _ => ("", None),
    };
    Ok(match (verb, value, magnitude) {
        ("s", Val::List(_) | Val::Map(_) | Val::Null | Val::Type(_), _) => literal(value, budget)?,
        ("s", ..) | ("d", _, Some(_)) => to_text(value)?.to_string(),
        ("f", Val::Double(number), _) => with_thousands(&format!("{number:.precision$}")),
        ("e", Val::Double(number), _) => with_go_exponent(&format!("{number:.precision$e}")),
        ("b", Val::Bool(value), _) => u8::from(*value).to_string(),
        ("b", _, Some(magnitude)) => format!("{sign}{magnitude:b}"),
        ("o", _, Some(magnitude)) => format!("{sign}{magnitude:o}"),
        ("x", _, Some(magnitude)) => format!("{sign}{magnitude:x}"),
        ("x", Val::Str(text), _) => hex(text.as_bytes()),
        ("x", Val::Bytes(bytes), _) => hex(bytes),
        ("X", ..) => substitute("x", precision, value, budget)?.to_ascii_uppercase(),
        _ => return Err(Error::Other(format!("%{verb} cannot format a value of type {}", value.type_name()))),
    })
}

fn with_thousands(number: &str) -> String {
    let mut grouped = number.to_owned();
    let first_digit = usize::from(number.starts_with('-'));
    let mut at = number.find('.').unwrap_or(number.len());
    while at > first_digit + 3 {
        at -= 3;
        grouped.insert(at, ',');
    }
    grouped
}

/// A value as it is shown inside a list or a map.
fn literal(value: &Val, budget: &Budget) -> Result<String> {
    let text = match value {
        Val::Null => "null".to_owned(),
        Val::Type(name) => (*name).to_owned(),
        Val::Str(text) => quote(text),
        Val::Bytes(_) => format!("b{}", quote(&to_text(value)?)),
        Val::Double(number) => format!("{number:.6}"),
        Val::Time(_) => format!("timestamp({})", quote(&to_text(value)?)),
        Val::Duration(_) => format!("duration({})", quote(&to_text(value)?)),
        Val::List(list) => {
            let items: Vec<_> = list.items(budget).map(|item| literal(&item?, budget)).collect::<Result<_>>()?;
            format!("[{}]", items.join(", "))
        }
        Val::Map(map) => {
            let show = |(key, value)| Ok(format!("{}:{}", literal(&key, budget)?, literal(&value, budget)?));
            let mut entries: Vec<_> = map.entries(budget).map(|entry| entry.and_then(show)).collect::<Result<_>>()?;
            entries.sort();
            format!("{{{}}}", entries.join(", "))
        }
        _ => to_text(value)?.to_string(),
    };
    budget.spend_on_bytes(text.len())?;
    Ok(text)
}

pub fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match "\x07\x08\x0c\n\r\t\x0b\\\"".find(character) {
            Some(at) => quoted.extend(['\\', char::from(b"abfnrtv\\\""[at])]),
            None => quoted.push(character),
        }
    }
    quoted + "\""
}
