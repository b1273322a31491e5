//! Hosts and host patterns. Matching ignores case and a trailing dot.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use alibi_schemas::manifest::InvalidValue;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Host<'a> {
    Name(&'a str),
    Address(IpAddr),
}

impl<'a> Host<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let unbracketed_text = text.strip_circumfix('[', ']').unwrap_or(text);
        if let Ok(address) = unbracketed_text.parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = text.trim_suffix('.');
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // Resolvers parse `127.1`, `2130706433` and `0x7f000001` as IP addresses.
        let is_number = match name.rsplit('.').next()?.as_bytes() {
            [b'0', b'x' | b'X', digits @ ..] => digits.iter().all(u8::is_ascii_hexdigit),
            digits => digits.iter().all(u8::is_ascii_digit),
        };
        (name.len() <= 253 && name.split('.').all(is_label) && !is_number)
            .then_some(Self::Name(name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum HostPattern {
    Name(String),
    Address(IpAddr),
    /// Matches every name with this suffix, which is empty or starts with a dot. Never matches an
    /// address.
    Wildcard(String),
}

impl HostPattern {
    pub fn matches(&self, host: Host) -> bool {
        match (self, host) {
            (Self::Name(expected), Host::Name(name)) => expected.eq_ignore_ascii_case(name),
            (Self::Address(expected), Host::Address(address)) => *expected == address,
            (Self::Wildcard(suffix), Host::Name(name)) => {
                let start = name.len().checked_sub(suffix.len());
                start.is_some_and(|start| name[start..].eq_ignore_ascii_case(suffix))
            }
            _ => false,
        }
    }

    /// Returns whether some host matches both `self` and `other`.
    pub fn overlaps(&self, other: &Self) -> bool {
        let is_superset = |outer_pattern: &Self, inner: &Self| match inner {
            Self::Name(name) | Self::Wildcard(name) => outer_pattern.matches(Host::Name(name)),
            Self::Address(address) => outer_pattern.matches(Host::Address(*address)),
        };
        is_superset(self, other) || is_superset(other, self)
    }

    /// Ranks the patterns that match a host. A more specific pattern has a higher value.
    pub fn specificity(&self) -> usize {
        match self {
            Self::Wildcard(suffix) => suffix.len(),
            Self::Name(_) | Self::Address(_) => usize::MAX,
        }
    }
}

impl From<Host<'_>> for HostPattern {
    fn from(host: Host) -> Self {
        match host {
            Host::Name(name) => Self::Name(name.to_ascii_lowercase()),
            Host::Address(address) => Self::Address(address),
        }
    }
}

impl FromStr for HostPattern {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let wildcard_domain = text.strip_prefix("*.");
        let fix =
            match (Host::parse(wildcard_domain.unwrap_or(text)).map(Self::from), wildcard_domain) {
                (Some(pattern), None) => return Ok(pattern),
                (Some(Self::Name(name)), Some(_)) => return Ok(Self::Wildcard(format!(".{name}"))),
                _ if text == "*" => return Ok(Self::Wildcard(String::new())),
                _ if text.contains('/') => "write only the name; paths go in `allow`",
                _ if text.contains(':') => "write only the name; the port goes in `port`",
                _ if !text.is_ascii() => "write an international name in its `xn--` form",
                _ => "write a name such as \"api.example.com\", or \"*.example.com\"",
            };
        Err(InvalidValue::new(format!("{text:?} is not a valid host"), fix))
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Self::Address(address) => address.fmt(f),
            Self::Wildcard(suffix) => write!(f, "*{suffix}"),
        }
    }
}
