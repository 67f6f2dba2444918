//! A range of IP addresses.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::schema::cel::budget::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cidr {
    pub address: IpAddr,
    pub prefix: u8,
}

/// Leading zeros, zones and IPv4 addresses mapped into IPv6 are refused.
pub fn address(text: &str) -> Result<IpAddr> {
    let address = text.parse().ok().filter(|address: &IpAddr| address.to_canonical() == *address);
    address.ok_or_else(|| Error::about("invalid IP address", text))
}

impl Cidr {
    pub fn parse(text: &str) -> Result<Self> {
        let parsed = text.split_once('/').and_then(|(start, digits)| {
            let (address, prefix) = (address(start).ok()?, digits.parse::<u8>().ok()?);
            let is_plain = digits == "0" || !digits.starts_with(['0', '+']);
            (is_plain && prefix <= if address.is_ipv4() { 32 } else { 128 }).then_some(Self { address, prefix })
        });
        parsed.ok_or_else(|| Error::about("invalid CIDR", text))
    }

    pub fn mask(self, address: IpAddr) -> IpAddr {
        let mask = !u128::MAX.checked_shr(self.prefix.into()).unwrap_or(0);
        match address {
            IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits() & (mask >> 96) as u32).into(),
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & mask).into(),
        }
    }

    pub fn contains(self, address: IpAddr) -> bool {
        self.mask(address) == self.mask(self.address)
    }

    pub fn covers(self, other: Self) -> bool {
        self.prefix <= other.prefix && self.contains(other.address)
    }
}

impl Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}
