//! IP addresses and CIDR ranges.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Library;
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::value::Val;

pub const LIBRARY: Library = Library {
    functions: &[(1, &["ip", "isIP", "ip.isCanonical", "cidr", "isCIDR"])],
    methods: &[
        (
            1,
            &["family", "isUnspecified", "isLoopback", "isLinkLocalMulticast", "isLinkLocalUnicast", "isGlobalUnicast"],
        ),
        (1, &["ip", "masked", "prefixLength"]),
        (2, &["containsIP", "containsCIDR"]),
    ],
    run: Some(run),
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cidr {
    address: IpAddr,
    prefix: u8,
}

fn run<'a>(name: &str, arguments: &[Val<'a>], _: &Budget) -> Result<Val<'a>> {
    Ok(match (name, arguments) {
        ("ip", [Val::Str(text)]) => Val::Ip(address(text)?),
        ("isIP", [Val::Str(text)]) => Val::Bool(address(text).is_ok()),
        ("ip.isCanonical", [Val::Str(text)]) => Val::Bool(address(text)?.to_string() == **text),
        ("family", [Val::Ip(ip)]) => Val::Int(if ip.is_ipv4() { 4 } else { 6 }),
        ("isUnspecified", [Val::Ip(ip)]) => Val::Bool(ip.is_unspecified()),
        ("isLoopback", [Val::Ip(ip)]) => Val::Bool(ip.is_loopback()),
        ("isLinkLocalUnicast", [Val::Ip(ip)]) => Val::Bool(is_link_local(*ip)),
        ("isLinkLocalMulticast", [Val::Ip(IpAddr::V4(ip))]) => Val::Bool(matches!(ip.octets(), [224, 0, 0, _])),
        ("isLinkLocalMulticast", [Val::Ip(IpAddr::V6(ip))]) => Val::Bool(ip.segments()[0] & 0xff0f == 0xff02),
        ("isGlobalUnicast", [Val::Ip(ip)]) => {
            let is_special = ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || is_link_local(*ip);
            Val::Bool(!is_special && *ip != Ipv4Addr::BROADCAST)
        }
        ("cidr", [Val::Str(text)]) => Val::Cidr(Cidr::parse(text)?),
        ("isCIDR", [Val::Str(text)]) => Val::Bool(Cidr::parse(text).is_ok()),
        ("ip", [Val::Cidr(range)]) => Val::Ip(range.address),
        ("masked", [Val::Cidr(range)]) => Val::Cidr(Cidr { address: range.mask(range.address), ..*range }),
        ("prefixLength", [Val::Cidr(range)]) => Val::Int(range.prefix.into()),
        ("containsIP", [Val::Cidr(range), Val::Ip(ip)]) => Val::Bool(range.contains(*ip)),
        ("containsIP", [Val::Cidr(range), Val::Str(text)]) => Val::Bool(range.contains(address(text)?)),
        ("containsCIDR", [Val::Cidr(range), Val::Cidr(other)]) => Val::Bool(range.covers(*other)),
        ("containsCIDR", [Val::Cidr(range), Val::Str(text)]) => Val::Bool(range.covers(Cidr::parse(text)?)),
        _ => return Err(Error::NoOverload),
    })
}

/// Leading zeros, zones and IPv4 addresses mapped into IPv6 are refused.
fn address(text: &str) -> Result<IpAddr> {
    let address = text.parse().ok().filter(|address: &IpAddr| address.to_canonical() == *address);
    address.ok_or_else(|| Error::about("invalid IP address", text))
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

impl Cidr {
    fn parse(text: &str) -> Result<Self> {
        let parsed = text.split_once('/').and_then(|(start, digits)| {
            let (address, prefix) = (address(start).ok()?, digits.parse::<u8>().ok()?);
            let is_plain = digits == "0" || !digits.starts_with(['0', '+']);
            (is_plain && prefix <= if address.is_ipv4() { 32 } else { 128 }).then_some(Self { address, prefix })
        });
        parsed.ok_or_else(|| Error::about("invalid CIDR", text))
    }

    fn mask(self, address: IpAddr) -> IpAddr {
        let mask = !u128::MAX.checked_shr(self.prefix.into()).unwrap_or(0);
        match address {
            IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits() & (mask >> 96) as u32).into(),
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & mask).into(),
        }
    }

    fn contains(self, address: IpAddr) -> bool {
        self.mask(address) == self.mask(self.address)
    }

    fn covers(self, other: Self) -> bool {
        self.prefix <= other.prefix && self.contains(other.address)
    }
}

impl Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}
