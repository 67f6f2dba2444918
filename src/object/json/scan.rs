//! Finds members in JSON text without building a tree.
//!
//! The text must have been parsed once. On other text the answers mean nothing, but nothing panics.

use std::borrow::Cow;
use std::ops::Range;

pub struct Member<'a> {
    pub name: Cow<'a, str>,
    /// Where the quoted name starts.
    pub start: usize,
    pub value: Range<usize>,
}

/// The members of the object that starts at `at`. None if it is something else.
pub fn members(text: &str, at: usize) -> impl Iterator<Item = Member<'_>> {
    let bytes = text.as_bytes();
    let at = skip_space(bytes, at);
    let mut next = if bytes.get(at) == Some(&b'{') { at + 1 } else { bytes.len() };
    std::iter::from_fn(move || {
        let start = skip_separator(bytes, next, b',');
        if bytes.get(start) != Some(&b'"') {
            return None;
        }
        let name_end = string_end(bytes, start);
        let value_start = skip_separator(bytes, name_end, b':');
        next = value_end(bytes, value_start);
        text.get(value_start..next)?;
        Some(Member { name: string(text.get(start..name_end)?)?, start, value: value_start..next })
    })
}

/// The items of the array that starts at `at`.
pub fn items(text: &str, at: usize) -> impl Iterator<Item = Range<usize>> {
    let bytes = text.as_bytes();
    let mut next = if bytes.get(at) == Some(&b'[') { at + 1 } else { bytes.len() };
    std::iter::from_fn(move || {
        let start = skip_separator(bytes, next, b',');
        next = value_end(bytes, start);
        text.get(start..next).filter(|item| !item.is_empty()).map(|_| start..next)
    })
}

pub fn member<'a>(text: &'a str, at: usize, name: &str) -> Option<Member<'a>> {
    members(text, at).find(|member| member.name == name)
}

/// The text of the value that a path of member names leads to.
pub fn at<'a>(text: &'a str, path: &[impl AsRef<str>]) -> Option<&'a str> {
    path.iter().try_fold(text, |text, name| text.get(member(text, 0, name.as_ref())?.value))
}

/// What a JSON string says. `None` for any other value.
pub fn string(quoted: &str) -> Option<Cow<'_, str>> {
    let inner = quoted.strip_prefix('"')?.strip_suffix('"')?;
    if !inner.contains('\\') {
        return Some(inner.into());
    }
    Some(super::parse(quoted.as_bytes()).ok()?.as_str()?.to_owned().into())
}

fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at).is_some_and(u8::is_ascii_whitespace) {
        at += 1;
    }
    at
}

fn skip_separator(bytes: &[u8], at: usize, separator: u8) -> usize {
    let at = skip_space(bytes, at);
    if bytes.get(at) == Some(&separator) { skip_space(bytes, at + 1) } else { at }
}

fn string_end(bytes: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    bytes.len()
}

fn value_end(bytes: &[u8], start: usize) -> usize {
    let (mut at, mut depth) = (start, 0_usize);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => at = string_end(bytes, at) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' | b',' | b' ' | b'\n' | b'\r' | b'\t' if depth == 0 => return at,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    bytes.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_members_of_the_object_itself_are_found() {
        let text = r#" { "a" : {"metadata":"}\"{"}, "b":[1, {"c":2}] ,"m\u0065tadata": {"n": -1.5e3 } }"#;
        assert_eq!(members(text, 0).map(|member| member.name).collect::<Vec<_>>(), ["a", "b", "metadata"]);
        assert_eq!(at(text, &["metadata", "n"]), Some("-1.5e3"));
        assert_eq!(at(text, &["b", "c"]), None);
        let list = at(text, &["b"]).unwrap();
        assert_eq!(items(list, 0).map(|item| &list[item]).collect::<Vec<_>>(), ["1", r#"{"c":2}"#]);
    }
}
