//! The identity headers of service meshes and of front proxies.

use http::HeaderMap;

use crate::config::server::{Identity, ProxyKind};

/// `None` if the header is missing or malformed.
pub fn identity(kind: ProxyKind, headers: &HeaderMap) -> Option<Identity> {
    match kind {
        ProxyKind::Front => {
            let lines = |name| headers.get_all(name).iter().map(|line| str::from_utf8(line.as_bytes()).ok());
            // A second one would be the caller's own, which the proxy has failed to drop.
            let [Some(user)] = Vec::from_iter(lines("x-remote-user"))[..] else { return None };
            (!user.is_empty()).then(|| Identity::of_user(user, lines("x-remote-group").flatten()))
        }
        ProxyKind::Istio => {
            let line = headers.get_all("x-forwarded-client-cert").iter().next_back()?;
            Identity::of_uris(uris_of_last_hop(str::from_utf8(line.as_bytes()).ok()?)?.into_iter())
        }
        ProxyKind::Linkerd => {
            let mut lines = headers.get_all("l5d-client-id").iter();
            let name = lines.next().filter(|_| lines.next().is_none())?.to_str().ok()?;
            let is_name = !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it));
            Identity::of_uris([name].into_iter()).or_else(|| is_name.then(|| Identity::of_linkerd(name)))
        }
    }
}

/// Hops are separated by commas, and their pairs by semicolons. Only the last hop is the proxy's own word: the caller
/// can have written the others. So the syntax is strict, or an open quote of the caller's could swallow the last.
fn uris_of_last_hop(mut rest: &str) -> Option<Vec<&str>> {
    let mut uris = Vec::new();
    loop {
        let (key, after_key) = rest.trim_start().split_once('=')?;
        if key.is_empty() || !key.bytes().all(|it| it.is_ascii_alphanumeric()) {
            return None;
        }
        let (value, after_value) = split_value(after_key)?;
        if key.eq_ignore_ascii_case("URI") {
            uris.push(value);
        }
        match after_value.as_bytes().first() {
            None => return Some(uris),
            Some(b',') => uris.clear(),
            Some(b';') => {}
            Some(_) => return None,
        }
        rest = &after_value[1..];
    }
}

/// Escapes stay in the value, since no SPIFFE ID has any.
fn split_value(text: &str) -> Option<(&str, &str)> {
    let Some(quoted) = text.strip_prefix('"') else {
        return Some(text.split_at(text.find([',', ';', '"']).unwrap_or(text.len())));
    };
    let mut is_escaped = false;
    let end = quoted.bytes().position(|byte| {
        let closes = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        closes
    })?;
    Some((&quoted[..end], &quoted[end + 1..]))
}
