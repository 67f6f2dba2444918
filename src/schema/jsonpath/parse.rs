//! An expression to its steps. It takes what Kubernetes takes, oddities included.

use super::segment::JsonPathSegment;
use crate::object::json;

const MAX_NESTING: usize = 8;
const OPERATOR_SIGNS: [char; 4] = ['!', '<', '>', '='];

pub fn steps(mut rest: &str, nesting: usize) -> Result<Vec<JsonPathSegment>, String> {
    if nesting > MAX_NESTING {
        return Err(format!("brackets are nested more than {MAX_NESTING} deep"));
    }
    let mut steps = Vec::new();
    // A brace ends the template's first action, and a column shows only that one.
    while let Some(first) = rest.chars().next().filter(|&c| c != '}') {
        let tail = &rest[first.len_utf8()..];
        rest = match first {
            ' ' | '@' | '$' => tail,
            '.' if tail.starts_with('.') => {
                if steps.last() == Some(&JsonPathSegment::Descendants) {
                    return Err("`..` cannot follow `..`".into());
                }
                steps.push(JsonPathSegment::Descendants);
                if tail[1..].starts_with(starts_word) { member(&tail[1..], &mut steps)? } else { &tail[1..] }
            }
            '.' => member(tail, &mut steps)?,
            '[' if tail.starts_with("?(") => filter(&tail[2..], &mut steps, nesting)?,
            '[' => {
                let (inside, after) = tail.split_once(']').ok_or("a `[` is not closed")?;
                subscript(inside, &mut steps, nesting)?;
                after
            }
            '"' | '\'' => quoted(tail, first, &mut steps)?,
            '+' | '-' | '0'..='9' => {
                let length = 1 + tail.find(|c: char| c != '.' && !c.is_ascii_digit()).unwrap_or(tail.len());
                steps.push(number(&rest[..length])?);
                &rest[length..]
            }
            _ if starts_word(first) => {
                let (word, after) = rest.split_at(rest.find(ends_word).unwrap_or(rest.len()));
                steps.push(if matches!(word, "true" | "false") {
                    JsonPathSegment::Literal(word.into())
                } else {
                    JsonPathSegment::Word
                });
                after
            }
            _ => return Err(format!("{first:?} is out of place")),
        };
    }
    Ok(steps)
}

fn starts_word(c: char) -> bool {
    c == '_' || c.is_alphanumeric()
}

fn ends_word(c: char) -> bool {
    " \t\r\n.,[]$@{}".contains(c)
}

fn member<'a>(text: &'a str, steps: &mut Vec<JsonPathSegment>) -> Result<&'a str, String> {
    let mut escaped = false;
    let end = text.find(|c| {
        let ends = !escaped && ends_word(c);
        escaped = !escaped && c == '\\';
        ends
    });
    if escaped {
        return Err("nothing follows a backslash".into());
    }
    let (name, after) = text.split_at(end.unwrap_or(text.len()));
    steps.push(if name == "*" { JsonPathSegment::Children } else { JsonPathSegment::Member(name.replace('\\', "")) });
    Ok(after)
}

fn number(text: &str) -> Result<JsonPathSegment, String> {
    let integer = text.parse::<i64>().map(|integer| integer.to_string());
    let written = integer.or_else(|_| text.parse::<f64>().map(|real| format!("{real:?}")));
    written.map(JsonPathSegment::Literal).map_err(|_| format!("{text:?} is not a number"))
}

fn subscript(inside: &str, into: &mut Vec<JsonPathSegment>, nesting: usize) -> Result<(), String> {
    if inside.contains(',') {
        let branches = inside.split(',').map(|branch| steps(&format!("[{}]", branch.trim_matches(' ')), nesting + 1));
        into.push(JsonPathSegment::Union(branches.collect::<Result<_, _>>()?));
        return Ok(());
    }
    let key = inside.strip_prefix('\'').and_then(|key| key.strip_suffix('\''));
    if let Some(key) = key.filter(|key| !key.contains('\'')) {
        // Quotes protect nothing here: a dot in the key still needs its backslash.
        into.extend(steps(&format!(".{key}"), nesting + 1)?);
        return Ok(());
    }
    let malformed = || format!("[{inside}] is no index, slice or quoted name");
    let bound = |text: &str| match text.parse::<i64>() {
        _ if text.is_empty() => Ok(None),
        Ok(bound) if !text.starts_with('+') => Ok(Some(bound)),
        _ => Err(malformed()),
    };
    let bounds: Vec<_> = (if inside == "*" { ":" } else { inside }).split(':').map(bound).collect::<Result<_, _>>()?;
    into.push(match bounds[..] {
        [index] => JsonPathSegment::Index(index.unwrap_or(0)),
        [start, end] => JsonPathSegment::Slice { start: start.unwrap_or(0), end, stride: 1 },
        [start, end, stride] => JsonPathSegment::Slice { start: start.unwrap_or(0), end, stride: stride.unwrap_or(1) },
        _ => return Err(malformed()),
    });
    Ok(())
}

fn filter<'a>(text: &'a str, into: &mut Vec<JsonPathSegment>, nesting: usize) -> Result<&'a str, String> {
    let (inside, after) = text.split_at(filter_end(text).ok_or("a filter is not closed")?);
    let after = after.strip_prefix(")]").ok_or("a filter must end in `)]`")?;
    let (left, comparison) = inside.split_at(inside.find(OPERATOR_SIGNS).unwrap_or(inside.len()));
    let right = comparison.trim_start_matches(OPERATOR_SIGNS);
    into.push(if left.is_empty() || right.is_empty() {
        JsonPathSegment::Exists(steps(inside, nesting + 1)?)
    } else {
        let operator = comparison[..comparison.len() - right.len()].to_owned();
        JsonPathSegment::Compare { left: steps(left, nesting + 1)?, operator, right: steps(right, nesting + 1)? }
    });
    Ok(after)
}

/// The first `)` outside the first pair of quotes.
fn filter_end(text: &str) -> Option<usize> {
    let first = text.find([')', '"', '\''])?;
    let after_quotes = match text[first..].chars().next()? {
        ')' => first,
        quote => first + 1 + closing_quote(&text[first + 1..], quote)?,
    };
    Some(after_quotes + text[after_quotes..].find(')')?)
}

fn closing_quote(text: &str, quote: char) -> Option<usize> {
    text.match_indices(quote).map(|(at, _)| at).find(|&at| !text[..at].ends_with('\\'))
}

fn quoted<'a>(text: &'a str, quote: char, steps: &mut Vec<JsonPathSegment>) -> Result<&'a str, String> {
    let end = closing_quote(text, quote).ok_or("a quote is not closed")?;
    let plain = unescape(&text[..end], quote).ok_or_else(|| format!("{:?} has a malformed escape", &text[..end]))?;
    steps.push(JsonPathSegment::Literal(json::to_string(&plain.into())));
    Ok(&text[end + 1..])
}

/// Go's escapes.
fn unescape(mut rest: &str, quote: char) -> Option<String> {
    let mut plain = Vec::new();
    while let Some((before, escape)) = rest.split_once('\\') {
        plain.extend(before.bytes());
        let code = |digits, radix| u32::from_str_radix(escape.get(digits)?, radix).ok();
        let (code, length) = match escape.chars().next()? {
            '0'..='7' => (code(0..3, 8)?, 3),
            'x' => (code(1..3, 16)?, 3),
            'u' => (code(1..5, 16)?, 5),
            'U' => (code(1..9, 16)?, 9),
            c if c == quote || c == '\\' => (c.into(), 1),
            c => (7 + u32::try_from("abtnvfr".find(c)?).ok()?, 1),
        };
        if escape.starts_with(['u', 'U']) {
            plain.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes());
        } else {
            plain.push(u8::try_from(code).ok()?);
        }
        rest = &escape[length..];
    }
    plain.extend(rest.bytes());
    Some(String::from_utf8_lossy(&plain).into_owned())
}
