//! Published ports: TCP ports on the host's loopback that are forwarded into a sandbox.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named_enum;

/// The prefixes that other tools need in order to publish on loopback only.
const LOOPBACK_PREFIXES: [&str; 3] = ["127.0.0.1:", "localhost:", "[::1]:"];

/// Forwards `host_port` on the host's loopback to `port` on the sandbox's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortMapping {
    /// In a request, 0 selects a free port.
    pub host_port: u16,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PortMappingError {
    #[error("expected HOST_PORT:PORT or PORT, as in 8080:3000")]
    Syntax,
    #[error("a port is a number from 1 to 65535, and a HOST_PORT of 0 selects a free one")]
    OutOfRange,
    #[error("a port is published only on the host's loopback; omit the address, as in 8080:3000")]
    NotLoopback,
    #[error("only TCP ports can be published")]
    NotTcp,
}

impl FromStr for PortMapping {
    type Err = PortMappingError;

    /// Parses `[[LOOPBACK_ADDRESS:]HOST_PORT:]PORT[/tcp]`.
    fn from_str(text: &str) -> Result<Self, PortMappingError> {
        let text = match text.split_once('/') {
            Some((ports, "tcp")) => ports,
            Some((_, "udp" | "sctp")) => return Err(PortMappingError::NotTcp),
            _ => text,
        };
        let text =
            LOOPBACK_PREFIXES.iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
        let (host_text, port_text) = text.rsplit_once(':').unwrap_or((text, text));
        let port = parse_port_number(port_text)?;
        if host_text.contains(['.', '[']) {
            return Err(PortMappingError::NotLoopback);
        }
        if port == 0 {
            return Err(PortMappingError::OutOfRange);
        }
        Ok(Self { host_port: parse_port_number(host_text)?, port })
    }
}

fn parse_port_number(text: &str) -> Result<u16, PortMappingError> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(PortMappingError::Syntax);
    }
    text.parse().or(Err(PortMappingError::OutOfRange))
}

impl fmt::Display for PortMapping {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "localhost:{} → {}", self.host_port, self.port)
    }
}

/// The user published or unpublished a port, or a connection from the host opened or closed.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Port")]
pub struct PortEvent {
    #[n(0)]
    pub step: PortStep,
    /// The port in the sandbox.
    #[n(1)]
    pub port: u16,
    /// The port on the host's loopback. Absent for a connection that SSH forwards.
    #[n(2)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_port: Option<u16>,
    /// The id that pairs an `open` with its `close`.
    #[n(3)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<u64>,
    /// The client's address and port on the host, or `ssh`.
    #[n(4)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    /// For `close`: the number of bytes that the sandbox sent.
    #[n(5)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<u64>,
    /// For `close`: the number of bytes that the sandbox received.
    #[n(6)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received: Option<u64>,
    /// For `close`: the error, if the connection did not close cleanly.
    #[n(7)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl PortEvent {
    pub fn new(step: PortStep, host_port: Option<u16>, port: u16) -> Self {
        Self {
            step,
            port,
            host_port,
            connection: None,
            client: None,
            sent: None,
            received: None,
            error: None,
        }
    }
}

named_enum! {
    PortStep {
        0 Publish = "publish",
        1 Unpublish = "unpublish",
        /// A client connected. No byte has been forwarded yet.
        2 Open = "open",
        3 Close = "close",
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::PortMappingError::*;
    use super::*;

    #[test]
    fn mappings_parse_or_name_their_error() {
        for (text, expected) in [
            ("8080:3000", Ok((8080, 3000))),
            ("3000", Ok((3000, 3000))),
            ("0:80", Ok((0, 80))),
            ("127.0.0.1:1:65535/tcp", Ok((1, 65535))),
            ("[::1]:8080:80", Ok((8080, 80))),
            ("0.0.0.0:8080:80", Err(NotLoopback)),
            ("[::]:8080:80", Err(NotLoopback)),
            ("53:53/udp", Err(NotTcp)),
            ("65536:80", Err(OutOfRange)),
            ("80:0", Err(OutOfRange)),
            ("0", Err(OutOfRange)),
            ("", Err(Syntax)),
            (":80", Err(Syntax)),
            ("+80", Err(Syntax)),
            ("1:2:3", Err(Syntax)),
            ("8000-8010", Err(Syntax)),
        ] {
            let result = text.parse().map(|PortMapping { host_port, port }| (host_port, port));
            assert_eq!(result, expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn parsed_mapping_round_trips(text in "[0-9:]{0,12}|[0-9:./\\[\\]tcpé]{0,12}") {
            if let Ok(mapping @ PortMapping { host_port, port }) = text.parse() {
                prop_assert_ne!(port, 0);
                prop_assert_eq!(format!("{host_port}:{port}").parse(), Ok(mapping));
            }
        }
    }
}
