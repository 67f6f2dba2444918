//! Functions that search with a regular expression.

use regex::Regex;

use super::definition::Library;
use super::strings::limit;
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::value::Val;
use crate::schema::pattern;

pub const LIBRARY: Library = Library {
    functions: &[(2, &["matches"])],
    methods: &[(2, &["matches", "find", "findAll"]), (3, &["findAll"])],
    run: None,
};

pub fn run<'a>(name: &str, arguments: &[Val<'a>], regex: Option<&Regex>, budget: &Budget) -> Result<Val<'a>> {
    let ([Val::Str(text), Val::Str(source), rest @ ..], Some(regex)) = (arguments, regex) else {
        return Err(Error::NoOverload);
    };
    budget.spend_on_bytes(text.len().saturating_mul(source.len() / 4).max(pattern::worst_steps(source, text) / 2))?;
    Ok(match name {
        "matches" => Val::Bool(regex.is_match(text)),
        "find" => Val::text(regex.find(text).map_or("", |found| found.as_str())),
        _ => {
            let matches = regex.find_iter(text).take(limit(rest)?).map(|found| {
                // Each search may have read on to the end of the text.
                budget.spend(1 + (text.len() - found.end()) / 256).map(|()| Val::text(found.as_str()))
            });
            Val::list(matches.collect::<Result<_>>()?)
        }
    })
}
