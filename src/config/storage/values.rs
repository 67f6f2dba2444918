//! The small languages of a StorageConfiguration. Each parser gives a normal form, or says what to write.

use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::time::Duration;

use crate::catalog::MediaType;
pub use crate::catalog::key_prefix::{prefix, resource_prefix};
use crate::object::{GroupResource, name};
use crate::routing::{DisabledStorage, Target};

const ETCD_PORT: u16 = 2379;
/// etcd grants no longer lease.
const LONGEST_DURATION: Duration = Duration::from_secs(9_000_000_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub scheme: Option<Scheme>,
    address: Address,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Address {
    Tcp(String),
    Unix(PathBuf),
}

impl Endpoint {
    pub fn parse(text: &str) -> Result<Self, String> {
        check_no_login(text)?;
        if let Some((scheme @ ("unix" | "unixs"), path)) = text.trim().split_once(':') {
            let path = std::path::absolute(path.strip_prefix("//").unwrap_or(path));
            let path = path.map_err(|_| format!("{text:?} names no socket; write unix:///run/etcd.sock"))?;
            // As for etcd's client, `unix` has TLS if there are files for it.
            return Ok(Self { scheme: (scheme == "unixs").then_some(Scheme::Https), address: Address::Unix(path) });
        }
        let lower = text.trim().to_ascii_lowercase();
        let (scheme, rest) = match lower.split_once("://") {
            None => (None, lower.as_str()),
            Some(("http", rest)) => (Some(Scheme::Http), rest),
            Some(("https", rest)) => (Some(Scheme::Https), rest),
            Some(_) => return Err(format!("{text:?} must start with http://, https://, unix:// or unixs://")),
        };
        let rest = rest.trim_end_matches('/');
        let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((host, port)) => (host, port.parse::<u16>().ok().filter(|port| *port != 0)),
            None => match scheme {
                None => (rest, Some(ETCD_PORT)),
                Some(Scheme::Http) => (rest, Some(80)),
                Some(Scheme::Https) => (rest, Some(443)),
            },
        };
        match port {
            Some(port) if is_host(host) => Ok(Self { scheme, address: Address::Tcp(format!("{host}:{port}")) }),
            _ => Err(format!("{text:?} is not one endpoint; write [http[s]://]host:port or unix://PATH")),
        }
    }

    pub fn is_socket(&self) -> bool {
        matches!(self.address, Address::Unix(_))
    }

    pub fn url(&self, scheme: Scheme) -> String {
        let s = if scheme == Scheme::Https { "s" } else { "" };
        match &self.address {
            Address::Tcp(authority) => format!("http{s}://{authority}"),
            Address::Unix(path) => format!("unix{s}://{}", path.display()),
        }
    }
}

/// Comes before endpoints are split or parsed, so that no message repeats a password.
pub fn check_no_login(text: &str) -> Result<(), String> {
    match text.contains('@') || text.to_ascii_lowercase().contains("password=") {
        true => Err("an endpoint cannot hold a user or a password".to_owned()),
        false => Ok(()),
    }
}

fn is_host(text: &str) -> bool {
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
    }
}

/// A duration as Go writes it. Zero is `None`.
pub fn duration(text: &str) -> Result<Option<Duration>, String> {
    match nanoseconds(text).map(|count| u64::try_from(count).map(Duration::from_nanos)) {
        Some(Ok(Duration::ZERO)) => Ok(None),
        Some(Ok(duration)) if duration <= LONGEST_DURATION => Ok(Some(duration)),
        Some(_) => Err(format!("{text:?} is too long; 0 means never")),
        None => Err(format!("{text:?} is not a duration; write it like 90s, 5m or 24h")),
    }
}

fn nanoseconds(text: &str) -> Option<u128> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total = 0u128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let unit: u128 = match unit {
            "ns" => 1,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        total = total.checked_add(digits.checked_mul(unit)? / 10u128.checked_pow(fraction.len().try_into().ok()?)?)?;
        if tail.is_empty() {
            return Some(total);
        }
        rest = tail;
    }
}

pub fn ttl(text: &str) -> Result<Option<Duration>, String> {
    match duration(text)? {
        Some(ttl) if ttl.subsec_nanos() != 0 => Err(format!("{text:?} must be a whole number of seconds")),
        ttl => Ok(ttl),
    }
}

pub fn media_type(text: &str) -> Result<MediaType, String> {
    text.parse().map_err(|error| format!("{error}; use one of {}", MediaType::ALL.map(MediaType::as_str).join(", ")))
}

fn is_group(text: &str) -> bool {
    text.is_empty() || name::check_dns_subdomain(text).is_ok()
}

fn is_label(text: &str) -> bool {
    name::check_dns_label(text).is_ok()
}

pub fn resource(text: &str) -> Result<GroupResource, String> {
    let name = GroupResource::parse(text);
    if is_label(&name.plural) && is_group(&name.group) {
        Ok(name)
    } else {
        Err(format!("{text:?} is not a resource; write <plural>.<group> in lower case"))
    }
}

pub fn target(text: &str) -> Result<Target, String> {
    match text.strip_prefix("*.") {
        Some(group) if is_group(group) => Ok(Target::Group(group.to_owned())),
        _ => resource(text).map(Target::Resource).map_err(|message| format!("{message}, or \"*.<group>\"")),
    }
}

pub fn disabled_storage(text: &str) -> Result<DisabledStorage, String> {
    let mut parts: Vec<&str> = text.split('/').collect();
    // The core group's version stands alone, as in an apiVersion.
    if parts.first() == Some(&"v1") {
        parts.insert(0, "");
    }
    let (target, version) = match parts[..] {
        [group, version] if is_group(group) && is_label(version) => (Target::Group(group.to_owned()), version),
        [group, version, plural] if is_group(group) && is_label(version) && is_label(plural) => {
            (Target::Resource(GroupResource::new(group, plural)), version)
        }
        _ => return Err(format!("{text:?} must be <group>/<version> or <group>/<version>/<plural>")),
    };
    Ok(DisabledStorage { target, version: version.to_owned() })
}
