//! The manifest's `[[network]]` rules.

use std::net::SocketAddr;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::quantity::HumanDuration;
use super::{InvalidValue, impl_string_format};
use crate::named_enum;

/// An allowed host and port, with the requests that may be sent to it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct NetworkRule {
    /// A name, `*.example.com` for all its subdomains, `*` for any name, or an IP address.
    pub host: String,
    /// The default is 443, or 80 for `http`. `tcp` has no default.
    pub port: Option<u16>,
    /// The default is `https`, or `http` on port 80.
    pub protocol: Option<ApplicationProtocol>,
    /// The address and port to dial instead of resolving `host`. A local or private address is
    /// reachable only through this key.
    pub upstream: Option<UpstreamAddress>,
    /// Allowed requests, such as `GET /repos/**` or `GET /info/refs?service=git-upload-pack`.
    #[serde(default)]
    pub allow: Vec<String>,
    /// Requests that are held until the user approves them. These take precedence over every
    /// `allow`.
    #[serde(default)]
    pub ask: Vec<String>,
    /// A held request is denied after this time. The default is 2m, and the maximum 10m.
    pub ask_timeout: Option<HumanDuration>,
    /// Denied requests. These take precedence over every `allow` and `ask`.
    #[serde(default)]
    pub deny: Vec<String>,
    /// The rule applies only to these executables, by absolute path in the sandbox.
    pub programs: Option<Vec<String>>,
    /// The name of a credential that may be sent with the requests that this rule allows.
    pub credential: Option<String>,
    /// The tools with which this model provider may reach third parties for the sandbox: `fetch`,
    /// `mcp`, `url_input`, `unknown` or `uninspected`. `mcp:HOST` limits a kind to one destination.
    #[serde(default)]
    pub provider_tools: Vec<String>,
}

impl NetworkRule {
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(if self.protocol == Some(ApplicationProtocol::Http) { 80 } else { 443 })
    }

    pub fn protocol(&self) -> ApplicationProtocol {
        self.protocol.unwrap_or(ApplicationProtocol::default_for_port(self.port()))
    }
}

named_enum! {
    #[schemars(rename = "Protocol")]
ApplicationProtocol {
        /// HTTP inside TLS.
        0 Https = "https",
        /// HTTP in clear text.
        1 Http = "http",
        /// Raw TCP, which the gateway does not inspect.
        2 Tcp = "tcp",
    }
}

impl ApplicationProtocol {
    pub fn default_for_port(port: u16) -> Self {
        if port == 80 { Self::Http } else { Self::Https }
    }
}

/// An IP address and port. A host name could resolve to another address after it was approved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UpstreamAddress(pub SocketAddr);
impl_string_format!(UpstreamAddress, "Upstream", "127.0.0.1:8080");

impl FromStr for UpstreamAddress {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let hint = "write it as \"127.0.0.1:8080\" or \"[::1]:8080\"";
        let Ok(address) = text.replacen("localhost:", "127.0.0.1:", 1).parse::<SocketAddr>() else {
            return Err(InvalidValue::new(format!("{text:?} is not an IP address and port"), hint));
        };
        let ip = address.ip().to_canonical();
        if address.port() == 0 || ip.is_unspecified() || ip.is_multicast() {
            return Err(InvalidValue::new(
                format!("{text:?} is not the address of one server"),
                hint,
            ));
        }
        Ok(Self(address))
    }
}
