//! Functions of strings. Positions count characters, not bytes.

use super::definition::Library;
use super::lists;
use super::printf::{self, quote};
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::value::Val;

pub const LIBRARY: Library = Library {
    functions: &[(1, &["strings.quote"])],
    methods: &[
        (1, &["lowerAscii", "upperAscii", "trim", "join"]),
        (2, &["contains", "startsWith", "endsWith", "charAt", "indexOf", "lastIndexOf"]),
        (2, &["split", "substring", "join", "format"]),
        (3, &["indexOf", "lastIndexOf", "replace", "split", "substring"]),
        (4, &["replace"]),
    ],
    run: Some(run),
};

fn run<'a>(name: &str, arguments: &[Val<'a>], budget: &Budget) -> Result<Val<'a>> {
    match arguments {
        [Val::Str(text), rest @ ..] => on_text(name, text, rest, budget),
        _ => lists::run(name, arguments, budget),
    }
}

fn on_text<'a>(name: &str, text: &str, arguments: &[Val<'a>], budget: &Budget) -> Result<Val<'a>> {
    Ok(match (name, arguments) {
        ("contains", [Val::Str(part)]) => Val::Bool(text.contains(&**part)),
        ("startsWith" | "endsWith", [Val::Str(part)]) => {
            budget.spend_on_bytes(part.len())?;
            Val::Bool(if name == "startsWith" { text.starts_with(&**part) } else { text.ends_with(&**part) })
        }
        ("lowerAscii", []) => Val::text(&text.to_ascii_lowercase()),
        ("upperAscii", []) => Val::text(&text.to_ascii_uppercase()),
        ("trim", []) => Val::text(text.trim()),
        ("strings.quote", []) => Val::text(&quote(text)),
        ("charAt", [Val::Int(at)]) => {
            let rest = &text[offset(text, *at)?..];
            Val::text(&rest[..rest.chars().next().map_or(0, char::len_utf8)])
        }
        ("indexOf", [Val::Str(part)]) => position(text, text.find(&**part)),
        ("lastIndexOf", [Val::Str(part)]) => position(text, text.rfind(&**part)),
        ("indexOf" | "lastIndexOf", [Val::Str(part), Val::Int(from)]) if *from >= text.chars().count() as i64 => {
            position(text, part.is_empty().then_some(text.len()))
        }
        ("indexOf", [Val::Str(part), Val::Int(from)]) => {
            let from = offset(text, *from)?;
            position(text, text[from..].find(&**part).map(|at| from + at))
        }
        ("lastIndexOf", [Val::Str(part), Val::Int(from)]) => {
            let end = text.floor_char_boundary(offset(text, *from)? + part.len());
            position(text, text[..end].rfind(&**part))
        }
        ("substring", [Val::Int(start)]) => Val::text(&text[offset(text, *start)?..]),
        ("substring", [Val::Int(start), Val::Int(end)]) => {
            Val::text(text.get(offset(text, *start)?..offset(text, *end)?).ok_or("invalid substring range")?)
        }
        ("replace", [Val::Str(old), Val::Str(new), rest @ ..]) => {
            let count = text.matches(&**old).take(limit(rest)?).count();
            budget.spend_on_bytes(count.saturating_mul(new.len() + 1))?;
            Val::text(&text.replacen(&**old, new, count))
        }
        ("split", [Val::Str(separator), rest @ ..]) => split(text, separator, limit(rest)?, budget)?,
        ("format", [Val::List(values)]) => Val::text(&printf::format(text, values, budget)?),
        _ => return Err(Error::NoOverload),
    })
}

/// An optional last argument that limits a count. A negative one does not.
pub fn limit(rest: &[Val]) -> Result<usize> {
    match rest {
        [] => Ok(usize::MAX),
        [Val::Int(limit)] => Ok(usize::try_from(*limit).unwrap_or(usize::MAX)),
        _ => Err(Error::NoOverload),
    }
}

fn offset(text: &str, position: i64) -> Result<usize> {
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    let found = usize::try_from(position).ok().and_then(|position| offsets.nth(position));
    found.ok_or_else(|| Error::Other(format!("index out of range: {position}")))
}

fn position<'a>(text: &str, offset: Option<usize>) -> Val<'a> {
    offset.map_or(Val::Int(-1), |offset| Val::count(text[..offset].chars().count()))
}

fn split<'a>(text: &str, separator: &str, limit: usize, budget: &Budget) -> Result<Val<'a>> {
    let part = |part: &str| budget.spend(1).map(|()| Val::text(part));
    let parts: Result<_> = if separator.is_empty() {
        let characters = text.char_indices().take(limit).enumerate();
        let end = |index, at, c: char| if index + 1 == limit { text.len() } else { at + c.len_utf8() };
        characters.map(|(index, (at, c))| part(&text[at..end(index, at, c)])).collect()
    } else {
        text.splitn(limit, separator).map(part).collect()
    };
    parts.map(Val::list)
}
