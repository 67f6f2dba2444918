//! Changes to JSON text that keep its order and the digits of its numbers.

use crate::object::json::{scan, splice};

const INDENT: &str = "    ";

pub fn compact(text: &str) -> String {
    tokens(text).collect()
}

/// As kubectl indents, for a value that is `depth` levels in.
pub fn indented(text: &str, mut depth: usize) -> String {
    let (mut out, mut last) = (String::with_capacity(2 * text.len()), "");
    for token in tokens(text) {
        let (opened, closes) = (matches!(last, "{" | "["), matches!(token, "}" | "]"));
        depth = (depth + usize::from(opened)).saturating_sub(usize::from(closes));
        if opened != closes || last == "," {
            out.push('\n');
            out.extend(std::iter::repeat_n(INDENT, depth));
        }
        out.extend([token, if token == ":" { " " } else { "" }]);
        last = token;
    }
    out
}

/// Each whole string, and each other character that is not white space.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let mut length = rest.chars().next()?.len_utf8();
        if rest.starts_with('"') {
            let mut is_escaped = false;
            let end = rest.bytes().skip(1).position(|byte| {
                let ends = byte == b'"' && !is_escaped;
                is_escaped = byte == b'\\' && !is_escaped;
                ends
            });
            length = end.map_or(rest.len(), |end| end + 2);
        }
        let token;
        (token, rest) = rest.split_at(length);
        Some(token)
    })
}

pub fn without_metadata(text: &str, names: &[&str]) -> String {
    names.iter().fold(text.to_owned(), |text, name| splice::without(&text, &["metadata"], name).into_owned())
}

/// Gives `metadata`, which has a name already, a member that it lacks. `value` is JSON text.
pub fn default_metadata(text: &mut String, name: &str, value: &str) {
    if scan::at(text, &["metadata", name]).is_none()
        && let Some(end) = scan::member(text, 0, "metadata").map(|metadata| metadata.value.end - 1)
    {
        text.insert_str(end, &format!(",\"{name}\":{value}"));
    }
}
