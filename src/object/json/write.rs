//! A tree to the very bytes that Go's `encoding/json` writes.

use std::fmt::Write;

use super::{Map, Value};

pub fn to_string(value: &Value) -> String {
    let mut out = String::new();
    write_value(&mut out, value);
    out
}

pub fn write_value(out: &mut String, value: &Value) {
    match value {
        Value::Null => out.push_str("null"),
        Value::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
        Value::Number(number) => match number.as_f64() {
            Some(real) if number.is_f64() => write_real(out, real),
            _ => _ = write!(out, "{number}"),
        },
        Value::String(text) => write_string(out, text),
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push(',');
                }
                write_value(out, item);
            }
            out.push(']');
        }
        Value::Object(members) => write_map(out, members),
    }
}

pub fn write_map(out: &mut String, members: &Map) {
    out.push('{');
    for (index, (name, member)) in members.iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write_string(out, name);
        out.push(':');
        write_value(out, member);
    }
    out.push('}');
}

fn write_real(out: &mut String, real: f64) {
    let size = real.abs();
    let _ = if size >= 1e21 {
        out.write_str(&format!("{real:e}").replace('e', "e+"))
    } else if size != 0.0 && size < 1e-6 {
        write!(out, "{real:e}")
    } else {
        write!(out, "{real}")
    };
}

/// The bytes that may need an escape. 0xe2 starts U+2028 and U+2029.
const SUSPECT: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < 256 {
        table[byte] = byte < 0x20 || matches!(byte as u8, b'"' | b'\\' | b'<' | b'>' | b'&' | 0xe2);
        byte += 1;
    }
    table
};

pub fn write_string(out: &mut String, text: &str) {
    out.push('"');
    let mut rest = text;
    while let Some(at) = rest.bytes().position(|byte| SUSPECT[usize::from(byte)]) {
        out.push_str(&rest[..at]);
        let mut tail = rest[at..].chars();
        match tail.next() {
            Some('"') => out.push_str("\\\""),
            Some('\\') => out.push_str("\\\\"),
            Some('\n') => out.push_str("\\n"),
            Some('\r') => out.push_str("\\r"),
            Some('\t') => out.push_str("\\t"),
            Some('\u{8}') => out.push_str("\\b"),
            Some('\u{c}') => out.push_str("\\f"),
            Some(c @ (..'\u{80}' | '\u{2028}' | '\u{2029}')) => _ = write!(out, "\\u{:04x}", u32::from(c)),
            other => out.extend(other),
        }
        rest = tail.as_str();
    }
    out.push_str(rest);
    out.push('"');
}
