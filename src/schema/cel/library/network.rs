//! IP addresses and CIDR ranges.

use std::net::{IpAddr, Ipv4Addr};

use super::definition::Library;
use crate::schema::cel::budget::{Budget, Error, Result};
use crate::schema::cel::types::cidr::{Cidr, address};
use crate::schema::cel::value::Val;

pub const LIBRARY: Library = Library {
    functions: &[(1, &["ip", "isIP", "ip.isCanonical", "cidr", "isCIDR"])],
    methods: &[
        (
            1,
            &["family", "isUnspecified", "isLoopback", "isLinkLocalMulticast", "isLinkLocalUnicast", "isGlobalUnicast"],
        ),
        (1, &["ip", "isMask", "masked", "prefixLength"]),
        (2, &["containsIP", "containsCIDR"]),
    ],
    run: Some(run),
};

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
        ("isMask", [Val::Cidr(range)]) => Val::Bool(range.mask(range.address) == range.address),
        ("masked", [Val::Cidr(range)]) => Val::Cidr(Cidr { address: range.mask(range.address), ..*range }),
        ("prefixLength", [Val::Cidr(range)]) => Val::Int(range.prefix.into()),
        ("containsIP", [Val::Cidr(range), Val::Ip(ip)]) => Val::Bool(range.contains(*ip)),
        ("containsIP", [Val::Cidr(range), Val::Str(text)]) => Val::Bool(range.contains(address(text)?)),
        ("containsCIDR", [Val::Cidr(range), Val::Cidr(other)]) => Val::Bool(range.covers(*other)),
        ("containsCIDR", [Val::Cidr(range), Val::Str(text)]) => Val::Bool(range.covers(Cidr::parse(text)?)),
        _ => return Err(Error::NoOverload),
    })
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
