//! Classifies IP addresses according to IANA's special-purpose registries.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use alibi_schemas::network::is_synthetic_address;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressKind {
    Public,
    Loopback,
    Private,
    LinkLocal,
    /// A cloud metadata service, which returns instance credentials without authentication.
    Metadata,
    /// Carrier-grade NAT, which overlay networks also use.
    Shared,
    Multicast,
    /// Unspecified, for documentation or benchmarks, not assigned, or in a range of synthetic
    /// addresses.
    Reserved,
}

impl AddressKind {
    /// Classifies `address`. An IPv6 address that embeds an IPv4 address has that address's kind.
    pub fn from_address(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::from_ipv4(address),
            IpAddr::V6(address) => Self::from_ipv6(address),
        }
    }

    fn from_ipv4(address: Ipv4Addr) -> Self {
        match address.octets() {
            [169, 254, 169, 254] | [169, 254, 170, 2 | 23] => Self::Metadata,
            // The Alibaba, Azure and Oracle endpoints are outside the link-local range.
            [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, 192] => Self::Metadata,
            [127, ..] => Self::Loopback,
            [10, ..] | [172, 16..=31, ..] | [192, 168, ..] => Self::Private,
            [169, 254, ..] => Self::LinkLocal,
            [100, 64..=127, ..] => Self::Shared,
            [224..=239, ..] => Self::Multicast,
            [0 | 240..=255, ..] | [192, 0, 0 | 2, _] | [192, 88, 99, _] => Self::Reserved,
            [198, 18 | 19, ..] | [198, 51, 100, _] | [203, 0, 113, _] => Self::Reserved,
            _ if is_synthetic_address(address.into()) => Self::Reserved,
            _ => Self::Public,
        }
    }

    fn from_ipv6(address: Ipv6Addr) -> Self {
        match address.segments() {
            // IPv4-mapped, NAT64 and 6to4.
            [0, 0, 0, 0, 0, 0xffff, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => {
                Self::from_ipv4((u32::from(high) << 16 | u32::from(low)).into())
            }
            [0, 0, 0, 0, 0, 0, 0, 1] => Self::Loopback,
            [0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23 | 0x254] => Self::Metadata,
            [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] | [0x64, 0xff9b, 1, ..] => Self::Private,
            [0xfe80..=0xfebf, ..] => Self::LinkLocal,
            [0xff00..=0xffff, ..] => Self::Multicast,
            // The ranges for IETF protocol assignments, including Teredo, and for documentation.
            [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => Self::Reserved,
            _ if is_synthetic_address(address.into()) => Self::Reserved,
            [0x2000..=0x3fff, ..] => Self::Public,
            _ => Self::Reserved,
        }
    }
}

impl fmt::Display for AddressKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Public => "a public address",
            Self::Loopback => "loopback",
            Self::Private => "a private network",
            Self::LinkLocal => "a link-local address",
            Self::Metadata => "a cloud metadata service, which exposes credentials",
            Self::Shared => "a carrier-grade NAT or overlay network",
            Self::Multicast => "a multicast group",
            Self::Reserved => "a reserved address",
        })
    }
}
