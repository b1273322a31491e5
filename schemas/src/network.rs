//! Payloads of network events. No field contains a real credential.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Not;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::Serialize;

use crate::manifest::ApplicationProtocol;
use crate::provider_tool::ProviderToolUse;
use crate::{ProcessKey, named_enum};

/// The address of the DNS resolver inside a sandbox.
pub const RESOLVER_ADDRESS: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1)), 53);

/// The `error` of a request or statement whose run ended before its response was stored.
pub const NO_RESPONSE: &str = "no response was recorded";

/// The ranges from which the gateway assigns addresses to host names: 28.18.0.0/15 and
/// 3a1b:1b1::/64. Fetch tools reject every special-purpose range, so these are ordinary unicast
/// addresses, which no public service uses and which the gateway never dials.
pub const SYNTHETIC_NETWORKS: (Ipv4Addr, Ipv6Addr) =
    (Ipv4Addr::new(28, 18, 0, 0), Ipv6Addr::new(0x3a1b, 0x1b1, 0, 0, 0, 0, 0, 0));
/// The ranges of the sandbox's own addresses. Earlier releases also assigned them to host names, and
/// the processes in their checkpoints may have cached those.
pub const SANDBOX_NETWORKS: (Ipv4Addr, Ipv6Addr) =
    (Ipv4Addr::new(198, 18, 0, 0), Ipv6Addr::new(0xfda1, 0x1b1, 0, 0, 0, 0, 0, 0));

/// Returns whether `address` is in [`SYNTHETIC_NETWORKS`] or [`SANDBOX_NETWORKS`].
pub fn is_synthetic_address(address: IpAddr) -> bool {
    [SYNTHETIC_NETWORKS, SANDBOX_NETWORKS].into_iter().any(|(ipv4, ipv6)| match address {
        IpAddr::V4(address) => address.to_bits() >> (32 - 15) == ipv4.to_bits() >> (32 - 15),
        IpAddr::V6(address) => address.to_bits() >> 64 == ipv6.to_bits() >> 64,
    })
}

/// The process that owns a socket, as the guest kernel reports it.
#[derive(Clone, Debug, PartialEq)]
pub struct SocketOwner {
    pub process: ProcessKey,
    /// The absolute path of its executable.
    pub program: Option<String>,
}

/// A process tried to connect a socket, or sent to an address without connecting.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Connect")]
pub struct ConnectEvent {
    #[n(0)]
    pub host: String,
    #[n(1)]
    pub port: u16,
    #[n(2)]
    pub protocol: TransportProtocol,
    /// Whether the policy allows this address. The sandbox's loopback is always allowed.
    #[n(3)]
    pub allowed: bool,
    /// The errno's name, if the operation failed.
    #[n(4)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The connection's id, shared by all its events. Only the gateway sets this field, `rule`,
    /// `speaks` and `program`.
    #[n(5)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flow: Option<u64>,
    #[n(6)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[n(7)]
    #[serde(rename = "speaks", skip_serializing_if = "Option::is_none")]
    pub application_protocol: Option<ApplicationProtocol>,
    #[n(8)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
}

impl ConnectEvent {
    pub fn new(host: String, port: u16, protocol: TransportProtocol, is_allowed: bool) -> Self {
        Self {
            host,
            port,
            protocol,
            allowed: is_allowed,
            error: None,
            flow: None,
            rule: None,
            application_protocol: None,
            program: None,
        }
    }

    /// `host:port`, with brackets around an IPv6 address.
    pub fn endpoint(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

named_enum! {
    /// A socket's transport protocol.
    #[schemars(rename = "Protocol")]
    TransportProtocol {
        0 Tcp = "tcp",
        1 Udp = "udp",
        2 Other = "other",
    }
}

/// A DNS query. The gateway responds without contacting an upstream resolver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Dns")]
pub struct DnsEvent {
    #[n(0)]
    pub name: String,
    /// The requested record type, such as `A`.
    #[n(1)]
    #[serde(rename = "record")]
    pub record_type: String,
    /// Whether any rule matches this host.
    #[n(2)]
    pub allowed: bool,
    #[n(3)]
    pub rule: String,
    /// The synthetic address assigned to `name` in this run.
    #[n(4)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[n(5)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
}

/// One step in the life cycle of a connection from the sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Connection")]
pub struct FlowEvent {
    /// The connection's id, shared by all its steps and requests.
    #[n(0)]
    pub flow: u64,
    #[n(1)]
    pub step: FlowStep,
    /// The host name that the program resolved, or the IP address if it resolved none.
    #[n(2)]
    pub host: String,
    #[n(3)]
    pub port: u16,
    /// Absent if the connection was denied before its protocol was detected.
    #[n(4)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<ApplicationProtocol>,
    #[n(5)]
    pub allowed: bool,
    #[n(6)]
    pub rule: String,
    /// For `dial`: the address and port of the host's own `connect` call.
    #[n(7)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Whether `address` is the address of the host's proxy.
    #[n(8)]
    #[serde(skip_serializing_if = "Not::not")]
    pub proxied: bool,
    /// For `close`: the number of bytes that the sandbox sent.
    #[n(9)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<u64>,
    /// For `close`: the number of bytes that the sandbox received.
    #[n(10)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received: Option<u64>,
    /// For `close`: the error, if the connection did not close cleanly.
    #[n(11)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[n(12)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
}

named_enum! {
    #[schemars(rename = "Step")]
FlowStep {
        /// The gateway received the connection and evaluated the policy.
        0 Open = "open",
        /// The gateway is about to connect to the upstream address, or denies that address.
        1 Dial = "dial",
        2 Close = "close",
    }
}

/// An HTTP request and its response, recorded when both are complete. A `request` event has only
/// the fields that are known from the request's head, and its `request.size` is the declared
/// length.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Http")]
pub struct HttpEvent {
    /// The id of the request's connection.
    #[n(0)]
    pub flow: u64,
    #[n(1)]
    pub method: String,
    #[n(2)]
    pub host: String,
    #[n(3)]
    pub port: u16,
    #[n(4)]
    pub tls: bool,
    /// The normalized path that was checked and forwarded, or the raw path of a denied request.
    #[n(5)]
    pub path: String,
    /// The raw query string, before placeholders are replaced.
    #[n(6)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The status code that the sandbox received. Absent if the request ended before a response.
    #[n(7)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[n(8)]
    pub allowed: bool,
    #[n(9)]
    pub rule: String,
    /// The names of the credentials whose placeholders were replaced.
    #[n(10)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<String>,
    /// Whether the response contained a credential, which the gateway masked.
    #[n(11)]
    #[serde(skip_serializing_if = "Not::not")]
    #[serde(rename = "scrubbed")]
    pub is_redacted: bool,
    #[n(12)]
    pub request: HttpPayload,
    #[n(13)]
    #[serde(rename = "reply")]
    pub response: HttpPayload,
    /// The response headers that a rerun needs, by lower-case name.
    #[n(30)]
    #[serde(skip)]
    pub response_headers: Option<Vec<(String, String)>>,
    /// The request's `Range` header.
    #[n(31)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<String>,
    /// Present for an allowed request of a rerun, which is never sent to a server.
    #[n(32)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<Box<crate::ReplayInfo>>,
    /// Microseconds from the request's head to the response's head.
    #[n(14)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_micros: Option<u64>,
    /// Microseconds from the request's head to this event.
    #[n(15)]
    #[serde(rename = "micros")]
    pub duration_micros: u64,
    /// The model API that the path belongs to.
    #[n(16)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api: Option<ModelApi>,
    /// Why the request failed or was aborted.
    #[n(17)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[n(18)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// Pairs a `request` event with its `http` event. Absent if the request was denied first.
    #[n(19)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    /// The provider's own tools that the request offered, and that the response reports as called.
    #[n(20)]
    #[cbor(default)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub provider_tools: Vec<ProviderToolUse>,
    /// For one message of a WebSocket to a model API, its number on that connection, from 1.
    /// `request` is the client's message, and `reply` has the server's as server-sent events.
    #[n(21)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub websocket_message: Option<u64>,
}

/// A body that the sandbox sent or received. For a WebSocket, all the frames in one direction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Payload")]
pub struct HttpPayload {
    #[n(0)]
    pub size: u64,
    /// The body's BLAKE3 hash, in hex. Absent for an empty body.
    #[n(1)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
    /// The BLAKE3 hash of the stored copy, in which each supported `Content-Encoding` is decoded
    /// and credentials are masked.
    #[n(2)]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "kept")]
    pub stored_hash: Option<String>,
    /// Whether the body exceeded the storage limits. `kept` then refers to a prefix, or is absent.
    #[n(3)]
    #[serde(skip_serializing_if = "Not::not")]
    pub truncated: bool,
}

named_enum! {
    ModelApi {
        0 AnthropicMessages = "anthropic_messages",
        1 OpenAiChat = "openai_chat",
        2 OpenAiResponses = "openai_responses",
        3 Gemini = "gemini",
        4 BedrockInvoke = "bedrock_invoke",
        5 BedrockConverse = "bedrock_converse",
        6 GeminiInteractions = "gemini_interactions",
        7 OpenAiRealtime = "openai_realtime",
        8 GeminiLive = "gemini_live",
    }
}
