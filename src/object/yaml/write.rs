//! A tree to block-style YAML. Text is quoted unless every YAML version reads it as that text.

use std::fmt::Write;

use super::scalar::Scalar;
use crate::object::json::{self, Value};

/// Parsers look only 1,024 characters ahead for a key's colon.
const LONGEST_SIMPLE_KEY: usize = 1000;

pub fn to_string(value: &Value) -> String {
    let mut out = String::new();
    write_node(&mut out, value, 0);
    out
}

/// Starts where `out` ends, indents further lines by `indent`, and ends the last line.
fn write_node(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                pad(out, indent);
                out.push_str("- ");
                write_node(out, item, indent + 2);
            }
        }
        Value::Object(members) if !members.is_empty() => {
            for (key, member) in members {
                pad(out, indent);
                write_key(out, key, indent);
                let (separator, indent) = match member {
                    Value::Array(items) if !items.is_empty() => ('\n', indent),
                    Value::Object(members) if !members.is_empty() => ('\n', indent + 2),
                    _ => (' ', indent + 2),
                };
                out.push(separator);
                write_node(out, member, indent);
            }
        }
        Value::String(text) if indent > 0 && fits_block(text) => write_block(out, text, indent),
        Value::String(text) => {
            write_text(out, text);
            out.push('\n');
        }
        _ => {
            json::write_value(out, value);
            out.push('\n');
        }
    }
}

/// Indents, unless the line has begun already.
fn pad(out: &mut String, indent: usize) {
    if out.ends_with('\n') {
        out.extend(std::iter::repeat_n(' ', indent));
    }
}

fn write_key(out: &mut String, key: &str, indent: usize) {
    let start = out.len();
    write_text(out, key);
    if out.len() - start > LONGEST_SIMPLE_KEY {
        out.insert_str(start, "? ");
        out.push('\n');
        pad(out, indent);
    }
    out.push(':');
}

/// Control characters, line separators, and those that change the direction of text.
pub fn steers_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// YAML 1.1 takes U+2028 and U+2029 for line breaks.
fn needs_escape(c: char) -> bool {
    steers_terminal(c) || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn fits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && text.split('\n').all(|line| !line.ends_with(' ') && !line.contains(needs_escape))
}

fn write_block(out: &mut String, text: &str, indent: usize) {
    out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
    for line in text.lines() {
        if !line.is_empty() {
            pad(out, indent);
        }
        out.push_str(line);
        out.push('\n');
    }
}

fn fits_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_alphanumeric() || " -_./:=@+,()".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        // Some readers ignore the case of `yes` and `null`.
        && matches!(Scalar::plain(text.to_ascii_lowercase().into()), Scalar::Text(_))
}

fn write_text(out: &mut String, text: &str) {
    if fits_plain(text) {
        return out.push_str(text);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            _ if needs_escape(c) => _ = write!(out, "\\u{:04x}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out.push('"');
}
