//! The control messages between the run process and the gateway, framed by [`alibi_schemas::wire`].

use std::path::PathBuf;
use std::time::Duration;

use alibi_schemas::approval::{ApprovalEvent, ApprovalStep};
use alibi_schemas::database::SqlEvent;
use alibi_schemas::network::{DnsEvent, FlowEvent, HttpEvent};
use alibi_schemas::{DeniedEvent, ProcessKey, Timestamp};
use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::credentials::ResolvedCredential;
use crate::limits::{DEFAULT_IDLE_TIMEOUT, MAX_TOTAL_UPLOAD_BYTES};

/// A message from the run process to the gateway.
#[derive(Serialize, Deserialize)]
pub enum ToGateway {
    /// The first message. The response is `Ready` or `Failed`.
    Start(Box<GatewayConfig>),
    /// A complete manifest. The response is `PolicySet` or `PolicyRejected`.
    SetPolicy(Vec<u8>),
    /// Sent with the file descriptor of a new relay stream, because a snapshot resets a vsock.
    ReplaceRelayStream,
    /// Acknowledges the `Commit` with this sequence number, and all earlier ones.
    Committed(u64),
    /// Gives the held request `id` its final step. The response is `RequestResolved`.
    ResolveRequest { id: String, outcome: ApprovalStep },
    /// A user is attached, and can be asked about requests that no rule covers.
    RenewAttachment,
    /// Closes and records all open flows. The response is `Finished`.
    Finish,
    /// The response to `TokenRequest`: a login's current access token, or why it has none.
    Token { credential_name: String, token: Result<String, String> },
}

/// The gateway's settings for one run.
#[derive(Serialize, Deserialize)]
pub struct GatewayConfig {
    /// The result of `Policy::bytes`, which is empty for a run without a manifest.
    pub manifest: Vec<u8>,
    /// The stage whose rules apply instead of the manifest's main rules.
    pub setup_stage: Option<alibi_schemas::manifest::SetupStage>,
    /// The lifetime of each credential starts when the gateway receives this configuration.
    pub secrets: Vec<ResolvedCredential>,
    pub host_settings: HostSettings,
    /// The gateway closes a connection that has had no traffic for this duration.
    pub idle_timeout: Duration,
    /// The names that a clone's checkpoint had resolved, in order, which keep their addresses.
    pub resolved_names: Vec<String>,
    /// Lowers the limit on the total size of the stored bodies of allowed requests, other than model
    /// traffic. With 0, those of denied requests are not stored either.
    pub max_upload_bytes: u64,
    pub database: Option<alibi_database::DatabaseAccess>,
    /// The limit on the total size of the stored responses of servers other than model APIs.
    pub max_stored_response_bytes: u64,
    /// The archive of a rerun's responses. With it, the gateway has no dialer and no credentials.
    pub replay_archive: Option<std::ffi::OsString>,
}

impl GatewayConfig {
    pub fn new(
        manifest: &[u8],
        secrets: Vec<ResolvedCredential>,
        host_settings: HostSettings,
    ) -> Self {
        Self {
            manifest: manifest.into(),
            setup_stage: None,
            secrets,
            host_settings,
            idle_timeout: DEFAULT_IDLE_TIMEOUT,
            resolved_names: Vec::new(),
            max_upload_bytes: MAX_TOTAL_UPLOAD_BYTES as u64,
            database: None,
            max_stored_response_bytes: 0,
            replay_archive: None,
        }
    }
}

/// The host's proxy and trust store settings, since the gateway's environment is empty. It does not
/// implement `Debug`, because a proxy URL can contain a password.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HostSettings {
    pub http_proxy: String,
    pub https_proxy: String,
    pub no_proxy: String,
    /// If this and `certificate_directories` are empty, the system's trust store is used.
    pub certificate_file: Option<PathBuf>,
    pub certificate_directories: Vec<PathBuf>,
    pub server_trust: Vec<ServerTrust>,
}

/// How the certificate of one registry or mirror is verified.
#[derive(Clone, Serialize, Deserialize)]
pub struct ServerTrust {
    /// The host in the sandbox.
    pub host: String,
    /// The name that the certificate must have.
    pub server_name: String,
    /// PEM files that are trusted for this host only, in addition to the trust store.
    pub certificate_files: Vec<PathBuf>,
}

impl HostSettings {
    /// Reads the proxy variables, `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    pub fn from_env() -> Self {
        let read_proxy_url = |name| {
            read_proxy_variable(name)
                .or_else(|| read_proxy_variable("all_proxy"))
                .unwrap_or_default()
        };
        let directories = read_variable("SSL_CERT_DIR");
        Self {
            http_proxy: read_proxy_url("http_proxy"),
            https_proxy: read_proxy_url("https_proxy"),
            no_proxy: read_proxy_variable("no_proxy").unwrap_or_default(),
            certificate_file: read_variable("SSL_CERT_FILE").map(PathBuf::from),
            certificate_directories: directories.iter().flat_map(std::env::split_paths).collect(),
            server_trust: Vec::new(),
        }
    }
}

fn read_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn read_proxy_variable(lowercase_name: &str) -> Option<String> {
    read_variable(lowercase_name).or_else(|| read_variable(&lowercase_name.to_uppercase()))
}

/// A message from the gateway to the run process.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromGateway {
    /// The gateway has started. `certificate` is that of the run's CA, in PEM.
    Ready { certificate: String },
    /// An event to record.
    Event(Box<GatewayEvent>),
    /// A leading part of a captured body that exceeds one frame. `Body` has the last part.
    BodyPart(ByteBuf),
    /// A captured body, sent before the `Http` event that has its BLAKE3 hash.
    Body(ByteBuf),
    /// Replaces `Body` for an unmasked prefix of the request body of the next `Http` event, which is
    /// searched for workspace files and must not be stored.
    Upload { last_part: ByteBuf, is_truncated: bool },
    /// Like `Body`, for a response that is stored as one file, because it repeats no earlier body.
    ResponseBody(ByteBuf),
    /// Traffic is blocked until each earlier `Request`, `Query` and opening `Connection` event has
    /// been written to the store's file. The response is `Committed`.
    Commit(u64),
    /// The new policy applies to all later events.
    PolicySet,
    /// The reason why the policy is unchanged. A `Denied` event precedes this message.
    PolicyRejected(String),
    /// Whether the request of `ResolveRequest` was held. Its `Approval` event precedes this message.
    RequestResolved(bool),
    /// The last message after a clean shutdown. All events have been sent.
    Finished,
    /// The last message after a fatal error, with its text. All events have been sent.
    Failed(String),
    /// Requests are blocked until the run process sends `Token` for this login. `is_rejected` is
    /// whether the API has responded to the previous token with a 401.
    TokenRequest { credential_name: String, is_rejected: bool },
}

/// One event that the gateway observed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatewayEvent {
    #[serde(with = "NumericTimestamp")]
    pub time: Timestamp,
    /// The process that opened the socket. The guest reports it; the gateway cannot verify it.
    #[serde(with = "as_cbor")]
    pub process: Option<ProcessKey>,
    #[serde(with = "as_cbor")]
    pub kind: GatewayEventKind,
}

/// The kind and fields of a [`GatewayEvent`].
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum GatewayEventKind {
    #[n(0)]
    Dns(#[n(0)] DnsEvent),
    #[n(1)]
    Connection(#[n(0)] FlowEvent),
    #[n(2)]
    Http(#[n(0)] Box<HttpEvent>),
    /// Follows the event that was denied. Its `op` is `dns`, `connect`, `http`, `sql` or `policy`.
    #[n(3)]
    Denied(#[n(0)] DeniedEvent),
    #[n(4)]
    Sql(#[n(0)] Box<SqlEvent>),
    /// A request that is about to be sent upstream.
    #[n(5)]
    Request(#[n(0)] Box<HttpEvent>),
    /// A statement that is about to be sent to the database server.
    #[n(6)]
    Query(#[n(0)] Box<SqlEvent>),
    #[n(17)]
    Approval(#[n(0)] Box<ApprovalEvent>),
}

impl GatewayEventKind {
    /// Returns whether traffic waits until this event is stored.
    pub(crate) fn is_write_ahead(&self) -> bool {
        matches!(self, Self::Request(_) | Self::Query(_))
    }
}

/// The serde form of a [`Timestamp`] is RFC 3339 text, which is slow to format and parse.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Timestamp")]
struct NumericTimestamp(i64);

/// Embeds a value as CBOR. The serde form of events skips empty fields, which postcard cannot decode.
mod as_cbor {
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<T: minicbor::Encode<()>, S: Serializer>(
        value: &T,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(256);
        minicbor::encode(value, &mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }

    pub fn deserialize<'de, T: for<'b> minicbor::Decode<'b, ()>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        minicbor::decode(<&[u8]>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
