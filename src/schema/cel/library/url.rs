//! The functions of URLs.

use std::collections::BTreeMap;

use super::definition::Library;
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::types::url::{Url, unescape_text};
use crate::schema::cel::value::{Table, Val};
use crate::schema::formats;

pub const LIBRARY: Library = Library {
    functions: &[(1, &["url", "isURL"])],
    methods: &[(1, &["getScheme", "getHost", "getHostname", "getPort", "getEscapedPath", "getQuery"])],
    run: Some(run),
};

fn run<'a>(name: &str, arguments: &[Val<'a>], budget: &Budget) -> Result<Val<'a>> {
    let is_url = |text: &str| formats::check("uri", text) == Some(true);
    Ok(match (name, arguments) {
        ("isURL", [Val::Str(text)]) => Val::Bool(is_url(text)),
        ("url", [Val::Str(text)]) if is_url(text) => Val::Url(Url::split(text).into()),
        ("url", [Val::Str(text)]) => return Err(Error::about("invalid URL", text)),
        ("getScheme", [Val::Url(url)]) => Val::text(&url.scheme),
        ("getHost", [Val::Url(url)]) => Val::text(&url.host),
        ("getHostname", [Val::Url(url)]) => Val::text(url.name_and_port().0),
        ("getPort", [Val::Url(url)]) => Val::text(url.name_and_port().1),
        ("getEscapedPath", [Val::Url(url)]) => Val::text(&url.escaped_path()),
        ("getQuery", [Val::Url(url)]) => parameters(url, budget)?,
        _ => return Err(Error::NoOverload),
    })
}

fn parameters<'a>(url: &Url, budget: &Budget) -> Result<Val<'a>> {
    let mut grouped: BTreeMap<String, Vec<Val>> = BTreeMap::new();
    for pair in url.query.replace('+', " ").split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')) {
        budget.spend(2)?;
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        if let (Some(name), Some(value)) = (unescape_text(name), unescape_text(value)) {
            grouped.entry(name).or_default().push(Val::text(&value));
        }
    }
    let mut table = Table::default();
    for (name, values) in grouped {
        table.insert(Val::text(&name), Val::list(values), budget)?;
    }
    Ok(table.into_map())
}
