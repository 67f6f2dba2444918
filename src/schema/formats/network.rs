//! Addresses, host names and URIs, as Go's `net` and `net/url` read them.

use std::net::Ipv6Addr;
use std::sync::LazyLock;

use regex::Regex;

use super::digits::{is_decimal, is_hex};

fn is_padded_ipv4(text: &str) -> bool {
    text.split('.').map(|part| is_decimal(part) && part.parse::<u8>().is_ok()).eq([true; 4])
}

/// The width of an IP address whose numbers may have leading zeros.
pub fn padded_address_bits(text: &str) -> Option<u8> {
    let Some((head, last)) = text.rsplit_once(':') else { return is_padded_ipv4(text).then_some(32) };
    let groups = head.split(':').chain([if is_padded_ipv4(last) { "0.0.0.0" } else { last }]);
    let unpadded = groups.map(|group| match group.trim_start_matches('0') {
        _ if group.is_empty() || group.contains('.') => group,
        "" => "0",
        digits => digits,
    });
    unpadded.collect::<Vec<_>>().join(":").parse::<Ipv6Addr>().ok().map(|_| 128)
}

pub fn is_cidr(text: &str) -> bool {
    let Some((address, prefix)) = text.split_once('/') else { return false };
    is_decimal(prefix) && padded_address_bits(address).is_some_and(|bits| prefix.parse().is_ok_and(|n: u8| n <= bits))
}

pub fn is_mac(text: &str) -> bool {
    [(':', 2), ('-', 2), ('.', 4)].into_iter().any(|(separator, width)| {
        text.split(separator).all(|group| group.len() == width && is_hex(group))
            && matches!(text.split(separator).count() * width / 2, 6 | 8 | 20)
    })
}

/// A name without dots may have a hyphen only as its second character.
pub fn is_hostname(text: &str) -> bool {
    static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
        let letter = r"[0-9\pS\pL]";
        Regex::new(&format!(r"^(?:{letter}-?{letter}*|(?:{letter}(?:-*{letter})*\.)+\pL\pL+)$")).expect("it is valid")
    });
    text.len() <= 255 && text.split('.').all(|label| label.len() <= 63) && SHAPE.is_match(text)
}

/// An absolute URI or an absolute path.
pub fn is_request_uri(text: &str) -> bool {
    if text.bytes().any(|byte| byte.is_ascii_control()) {
        return false;
    }
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    };
    let before_query = text.split('?').next().unwrap_or_default();
    let Some((_, rest)) = before_query.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) else {
        return text == "*" || text.starts_with('/') && has_escapes(before_query, |_| true);
    };
    match rest.strip_prefix("//") {
        Some(rest) => {
            let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
            is_authority(authority) && has_escapes(path, |_| true)
        }
        None => !rest.starts_with('/') || has_escapes(rest, |_| true),
    }
}

fn is_authority(text: &str) -> bool {
    let (user, host) = text.rsplit_once('@').unwrap_or(("", text));
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:%".contains(&byte);
    let is_port = |port: &str| port.is_empty() || port == ":" || port.strip_prefix(':').is_some_and(is_decimal);
    let is_host = match host.strip_prefix('[') {
        Some(rest) => rest.rsplit_once(']').is_some_and(|(address, port)| {
            is_port(port) && address.split("%25").next().is_some_and(|address| address.parse::<Ipv6Addr>().is_ok())
        }),
        None => host.rfind(':').is_none_or(|at| is_port(&host[at..])),
    };
    is_host
        && host.bytes().all(|byte| is_plain(byte) || !byte.is_ascii() || b"[]<>\"".contains(&byte))
        && has_escapes(host, |byte| byte == b'%' || !byte.is_ascii())
        && user.bytes().all(|byte| is_plain(byte) || byte == b'@')
        && has_escapes(user, |_| true)
}

/// Whether each `%` starts the escape of a byte that is `allowed`.
fn has_escapes(text: &str, allowed: fn(u8) -> bool) -> bool {
    let mut escapes = text.split('%').skip(1).map(|after| after.get(..2).filter(|digits| is_hex(digits)));
    escapes.all(|digits| digits.is_some_and(|digits| u8::from_str_radix(digits, 16).is_ok_and(allowed)))
}
