//! A minimal PostgreSQL client. The proxy needs the raw stream after authentication, which no client
//! library exposes, so alibi's own queries use this client too.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::{sleep, timeout};

use crate::connection_config::{BoxStream, ConnectionConfig, TlsMode};
use crate::error::{Error, Result};
use crate::wire::{
    CancelKey, MessageReader, TextRow, WireMessage, backend_tag, create_protocol_error,
    encode_message,
};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// The settings of alibi's own sessions. They override any default that a task sets for its database
/// or role.
const INTERNAL_SESSION_SETTINGS: [(&str, &str); 13] = [
    ("application_name", "alibi"),
    ("bytea_output", "hex"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, YMD"),
    ("default_transaction_read_only", "off"),
    ("extra_float_digits", "3"),
    ("IntervalStyle", "postgres"),
    ("lock_timeout", "30s"),
    ("quote_all_identifiers", "off"),
    ("row_security", "off"),
    ("standard_conforming_strings", "on"),
    ("statement_timeout", "10min"),
    ("TimeZone", "UTC"),
];

const AUTHENTICATION_OK: i32 = 0;
const AUTHENTICATION_CLEARTEXT: i32 = 3;
const AUTHENTICATION_MD5: i32 = 5;
const AUTHENTICATION_SASL: i32 = 10;
const AUTHENTICATION_SASL_CONTINUE: i32 = 11;
const AUTHENTICATION_SASL_FINAL: i32 = 12;

/// The state of the server after a response.
#[derive(PartialEq)]
pub enum ResponseEnd {
    ReadyForQuery,
    AwaitingCopyData,
}

pub struct PostgresClient {
    pub reader: MessageReader<ReadHalf<BoxStream>>,
    pub writer: WriteHalf<BoxStream>,
    /// The server's messages after `AuthenticationOk`, up to and including `ReadyForQuery`.
    pub startup_messages: BytesMut,
    pub cancel_key: CancelKey,
    pub server_version: String,
    pub peer_address: Option<SocketAddr>,
}

impl PostgresClient {
    /// Opens an internal session. Its `search_path` is only `pg_catalog`, so an object that a task
    /// has defined cannot shadow a built-in one.
    pub async fn connect(config: &ConnectionConfig) -> Result<Self> {
        Self::connect_with_search_path(config, "pg_catalog").await
    }

    pub async fn connect_with_search_path(
        config: &ConnectionConfig,
        search_path: &str,
    ) -> Result<Self> {
        let settings = [&INTERNAL_SESSION_SETTINGS[..], &[("search_path", search_path)]].concat();
        Self::connect_with_settings(config, &settings).await.map_err(|source| Error::Unreachable {
            server: config.format_host_port(),
            source: source.into(),
        })
    }

    pub async fn connect_with_settings(
        config: &ConnectionConfig,
        settings: &[(&str, &str)],
    ) -> Result<Self> {
        let login = async {
            let (stream, peer_address) = config.open_stream().await?;
            Self::start_session(stream, peer_address, config, settings).await
        };
        timeout(LOGIN_TIMEOUT, login).await.map_err(io::Error::from)?
    }

    /// Sends the startup message on `stream`, authenticates, and waits for `ReadyForQuery`.
    pub async fn start_session(
        stream: BoxStream,
        peer_address: Option<SocketAddr>,
        config: &ConnectionConfig,
        settings: &[(&str, &str)],
    ) -> Result<Self> {
        let (reader, writer) = tokio::io::split(stream);
        let mut client = Self {
            reader: MessageReader::new(reader),
            writer,
            startup_messages: BytesMut::new(),
            cancel_key: CancelKey::default(),
            server_version: String::new(),
            peer_address,
        };
        let identity = [("user", &*config.user), ("database", &config.database)];
        let parameters = settings.iter().copied().chain(identity);
        client.send_encoded_message(|buffer| frontend::startup_message(parameters, buffer)).await?;
        client.authenticate(config).await?;
        loop {
            let message = client.receive_message().await?;
            client.startup_messages.extend_from_slice(message.as_bytes());
            let mut fields = message.fields();
            match message.tag() {
                backend_tag::BACKEND_KEY_DATA => client.cancel_key = fields.read_array()?,
                backend_tag::PARAMETER_STATUS if fields.read_c_string()? == b"server_version" => {
                    client.server_version = fields.read_string_lossy()?;
                }
                backend_tag::READY_FOR_QUERY => return Ok(client),
                _ => {}
            }
        }
    }

    async fn authenticate(&mut self, config: &ConnectionConfig) -> Result<()> {
        let password = config.password.as_bytes();
        let is_confidential = !matches!(config.tls, TlsMode::Off)
            || self.peer_address.is_none_or(|address| address.ip().is_loopback());
        let create_method_error =
            || create_protocol_error("the server requested an unsupported authentication method");
        let mut scram = None::<ScramSha256>;
        loop {
            let message = self.receive_message().await?;
            let mut fields = message.fields();
            let request_code = fields.read_i32()?;
            if message.tag() != backend_tag::AUTHENTICATION {
                return Err(create_method_error().into());
            }
            match (request_code, &mut scram) {
                // During SCRAM, `AUTHENTICATION_OK` is an error, because the server has not
                // authenticated itself.
                (AUTHENTICATION_OK, None) => return Ok(()),
                (AUTHENTICATION_CLEARTEXT, None) if is_confidential => {
                    self.send_encoded_message(|buffer| {
                        frontend::password_message(password, buffer)
                    })
                    .await?;
                }
                (AUTHENTICATION_MD5, None) => {
                    let hash = md5_hash(config.user.as_bytes(), password, fields.read_array()?);
                    self.send_encoded_message(|buffer| {
                        frontend::password_message(hash.as_bytes(), buffer)
                    })
                    .await?;
                }
                (AUTHENTICATION_SASL, None) => {
                    let exchange =
                        scram.insert(ScramSha256::new(password, ChannelBinding::unsupported()));
                    self.send_encoded_message(|buffer| {
                        frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), buffer)
                    })
                    .await?;
                }
                (AUTHENTICATION_SASL_CONTINUE, Some(exchange)) => {
                    exchange.update(fields.remaining_bytes())?;
                    self.send_encoded_message(|buffer| {
                        frontend::sasl_response(exchange.message(), buffer)
                    })
                    .await?;
                }
                (AUTHENTICATION_SASL_FINAL, Some(exchange)) => {
                    exchange.finish(fields.remaining_bytes())?;
                    scram = None;
                }
                _ => return Err(create_method_error().into()),
            }
        }
    }

    async fn send_encoded_message(
        &mut self,
        encode: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<()> {
        let mut buffer = BytesMut::new();
        encode(&mut buffer)?;
        self.writer.write_all(&buffer).await?;
        Ok(self.writer.flush().await?)
    }

    pub async fn send_message(&mut self, tag: u8, body: &[u8]) -> Result<()> {
        self.send_encoded_message(|buffer| {
            encode_message(buffer, tag, &[body]);
            Ok(())
        })
        .await
    }

    /// Returns an `ErrorResponse` as [`Error::Server`].
    async fn receive_message(&mut self) -> Result<WireMessage> {
        let message = self.reader.read_message().await?;
        if message.tag() == backend_tag::ERROR_RESPONSE {
            return Err(message.parse_error().into());
        }
        Ok(message)
    }

    /// Calls `visit_message` with each message of one response. After a server error it reads on to
    /// `ReadyForQuery`, so that the session stays usable.
    pub async fn read_response(
        &mut self,
        mut visit_message: impl FnMut(&WireMessage) -> io::Result<()>,
    ) -> Result<ResponseEnd> {
        let mut server_error = None;
        loop {
            match self.receive_message().await {
                Ok(message) if message.tag() == backend_tag::READY_FOR_QUERY => {
                    visit_message(&message)?;
                    return server_error.map_or(Ok(ResponseEnd::ReadyForQuery), Err);
                }
                Ok(message) if message.tag() == backend_tag::COPY_IN_RESPONSE => {
                    return Ok(ResponseEnd::AwaitingCopyData);
                }
                Ok(message) => visit_message(&message)?,
                Err(error @ Error::Server(_)) => server_error = Some(error),
                Err(error) => return Err(server_error.unwrap_or(error)),
            }
        }
    }

    /// Sends `sql` as a simple query, and passes its response to [`Self::read_response`].
    pub async fn stream_query(
        &mut self,
        sql: &str,
        visit_message: impl FnMut(&WireMessage) -> io::Result<()>,
    ) -> Result<ResponseEnd> {
        self.send_encoded_message(|buffer| frontend::query(sql, buffer)).await?;
        self.read_response(visit_message).await
    }

    pub async fn query_rows(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        let mut rows = Vec::new();
        self.stream_query(sql, |message| {
            if message.tag() == backend_tag::DATA_ROW {
                rows.push(message.parse_row()?);
            }
            Ok(())
        })
        .await?;
        Ok(rows)
    }

    /// Returns the first column of the first row.
    pub async fn query_value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.query_rows(sql).await?.into_iter().flatten().next().flatten())
    }

    /// Executes `sql`, and discards its rows.
    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.query_rows(sql).await.map(drop)
    }

    /// Terminates every other session of the current role, and waits until they have exited.
    pub async fn terminate_other_sessions(&mut self) -> Result<()> {
        const TERMINATE_QUERY: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid()";
        const MAX_ATTEMPT_COUNT: usize = 500;
        for _ in 0..MAX_ATTEMPT_COUNT {
            if self.query_rows(TERMINATE_QUERY).await?.is_empty() {
                return Ok(());
            }
            sleep(Duration::from_millis(10)).await;
        }
        Err(create_protocol_error("timed out while terminating the task's sessions").into())
    }
}
