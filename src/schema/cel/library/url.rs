//! URLs, cut up as Go does: nothing is normalised but the scheme's case.

use std::collections::BTreeMap;

use super::Library;
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::collections::Table;
use crate::schema::cel::value::Val;
use crate::schema::formats;

pub const LIBRARY: Library = Library {
    functions: &[(1, &["url", "isURL"])],
    methods: &[(1, &["getScheme", "getHost", "getHostname", "getPort", "getEscapedPath", "getQuery"])],
    run: Some(run),
};

#[derive(PartialEq)]
pub struct Url {
    scheme: String,
    user: String,
    host: String,
    path: String,
    query: String,
    fragment: String,
}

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
        ("getQuery", [Val::Url(url)]) => url.parameters(budget)?,
        _ => return Err(Error::NoOverload),
    })
}

impl Url {
    fn split(text: &str) -> Self {
        let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let (scheme, rest) = text.split_once(':').filter(|_| !text.starts_with('/')).unwrap_or(("", text));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) if !scheme.is_empty() || !rest.starts_with('/') => {
                rest.split_at(rest.find('/').unwrap_or(rest.len()))
            }
            _ => ("", rest),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        Self {
            scheme: scheme.to_ascii_lowercase(),
            user: user.into(),
            host: unescape_text(host).unwrap_or_default(),
            path: path.into(),
            query: query.into(),
            fragment: fragment.into(),
        }
    }

    pub fn bytes(&self) -> usize {
        [&self.scheme, &self.user, &self.host, &self.path, &self.query, &self.fragment].map(String::len).iter().sum()
    }

    fn name_and_port(&self) -> (&str, &str) {
        let split = self.host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
        let (name, port) = split.unwrap_or((&self.host, ""));
        (name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name), port)
    }

    /// A path that is well escaped already is kept as it is.
    fn escaped_path(&self) -> String {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.~$&+,/:;=@".contains(&byte);
        if !self.scheme.is_empty() && !self.path.starts_with('/') {
            return String::new();
        }
        if self.path.bytes().all(|byte| is_plain(byte) || b"!'()*[]%".contains(&byte)) {
            return self.path.clone();
        }
        let escape = |byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") };
        unescape(&self.path).unwrap_or_default().into_iter().map(escape).collect()
    }

    fn parameters<'a>(&self, budget: &Budget) -> Result<Val<'a>> {
        let mut grouped: BTreeMap<String, Vec<Val>> = BTreeMap::new();
        for pair in self.query.replace('+', " ").split('&').filter(|pair| !pair.is_empty() && !pair.contains(';')) {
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
}

fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut parts = text.split('%');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2).filter(|_| !part.starts_with('+'))?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(bytes)
}

fn unescape_text(text: &str) -> Option<String> {
    unescape(text).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}
