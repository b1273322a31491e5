//! Parses a client's first message, and validates the role and settings that it requests.

use std::{fmt, io};

use alibi_schemas::database::DATABASE_ALIAS;
use alibi_schemas::manifest::StatementLimits;
use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::statement::{StatementDenial, check_setting, is_read_only};
use crate::wire::{CancelKey, FieldReader, backend_tag, create_protocol_error, encode_message};

const CANCEL_REQUEST_CODE: i32 = 80_877_102;
const SSL_REQUEST_CODE: i32 = 80_877_103;
const GSSENC_REQUEST_CODE: i32 = 80_877_104;
const PROTOCOL_VERSION_3_0: i32 = 3 << 16;
/// The same limit as the server's.
const MAX_STARTUP_MESSAGE_BYTES: u32 = 10_000;
/// A `GSSENCRequest` and an `SSLRequest` can precede the startup message.
const MAX_NEGOTIATION_MESSAGE_COUNT: usize = 3;
const PROTOCOL_EXTENSION_PREFIX: &str = "_pq_.";

/// Names and values of settings. A later entry overrides an earlier one with the same name.
pub type SessionSettings = Vec<(String, String)>;

pub enum FirstMessage {
    Startup(StartupMessage),
    CancelRequest(CancelKey),
}

pub struct StartupMessage {
    protocol_version: i32,
    parameters: Vec<(String, String)>,
}

/// Declines encryption, because the traffic between a sandbox and the proxy never leaves the host.
pub async fn read_first_message(
    client_stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<FirstMessage> {
    for _ in 0..MAX_NEGOTIATION_MESSAGE_COUNT {
        let length = client_stream.read_u32().await?;
        if !(8..=MAX_STARTUP_MESSAGE_BYTES).contains(&length) {
            return Err(create_protocol_error("invalid length of the PostgreSQL startup message"));
        }
        let mut body = vec![0; length as usize - 4];
        client_stream.read_exact(&mut body).await?;
        let mut fields = FieldReader::new(&body);
        match fields.read_i32()? {
            SSL_REQUEST_CODE | GSSENC_REQUEST_CODE => client_stream.write_all(b"N").await?,
            CANCEL_REQUEST_CODE => return Ok(FirstMessage::CancelRequest(fields.read_array()?)),
            protocol_version if protocol_version >> 16 == 3 => {
                let mut parameters = Vec::new();
                while let name = fields.read_string_lossy()?
                    && !name.is_empty()
                {
                    parameters.push((name, fields.read_string_lossy()?));
                }
                return Ok(FirstMessage::Startup(StartupMessage { protocol_version, parameters }));
            }
            _ => break,
        }
    }
    Err(create_protocol_error("only version 3 of the PostgreSQL protocol is supported"))
}

pub fn encode_cancel_request(cancel_key: CancelKey) -> Vec<u8> {
    const MESSAGE_BYTES: u32 = 16;
    [&MESSAGE_BYTES.to_be_bytes()[..], &CANCEL_REQUEST_CODE.to_be_bytes(), &cancel_key].concat()
}

impl StartupMessage {
    pub fn get_parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().rfind(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    /// Appends `NegotiateProtocolVersion` if the client needs it, and `AuthenticationOk`.
    pub fn encode_authentication_ok(&self, buffer: &mut BytesMut) {
        let extension_names: Vec<_> = self
            .parameters
            .iter()
            .filter(|(name, _)| name.starts_with(PROTOCOL_EXTENSION_PREFIX))
            .map(|(name, _)| format!("{name}\0"))
            .collect();
        if self.protocol_version != PROTOCOL_VERSION_3_0 || !extension_names.is_empty() {
            let version = PROTOCOL_VERSION_3_0.to_be_bytes();
            let extension_count = (extension_names.len() as u32).to_be_bytes();
            let names = extension_names.concat();
            let body_parts = [&version, &extension_count, names.as_bytes()];
            encode_message(buffer, backend_tag::NEGOTIATE_PROTOCOL_VERSION, &body_parts);
        }
        encode_message(buffer, backend_tag::AUTHENTICATION, &[&[0; 4]]);
    }

    /// Returns the settings for the server session. The mandatory ones are last, so they override the
    /// client's.
    pub fn build_settings(
        &self,
        role_name: &str,
        limits: &StatementLimits,
    ) -> Result<SessionSettings, StatementDenial> {
        let user = self.get_parameter("user").unwrap_or_default();
        if ![DATABASE_ALIAS, role_name, ""].contains(&user) {
            return Err(StatementDenial::from_forbidden_action(
                "database.role",
                "log in as another role",
            ));
        }
        let timeout_millis = limits.statement_time.as_millis().min(i32::MAX as u128);
        let mut settings = vec![("statement_timeout".to_owned(), timeout_millis.to_string())];
        for (name, value) in self.list_requested_settings() {
            if !["user", "database"].contains(&&*name)
                && !name.starts_with(PROTOCOL_EXTENSION_PREFIX)
            {
                check_setting(limits, &name, Some(&value))?;
                settings.push((name, value));
            }
        }
        settings.push(("client_encoding".into(), "UTF8".into()));
        settings.push(("standard_conforming_strings".into(), "on".into()));
        if is_read_only(limits) {
            settings.push(("default_transaction_read_only".into(), "on".into()));
        }
        Ok(settings)
    }

    /// Returns the settings inside `options`, then the other parameters, as the server applies them.
    fn list_requested_settings(&self) -> SessionSettings {
        let mut option_settings = Vec::new();
        let mut other_settings = Vec::new();
        for (name, value) in &self.parameters {
            if name != "options" {
                other_settings.push((name.clone(), value.clone()));
                continue;
            }
            for argument in split_arguments(value).into_iter().filter(|argument| argument != "-c") {
                option_settings.push(parse_option_argument(&argument));
            }
        }
        [option_settings, other_settings].concat()
    }
}

/// Parses `-cNAME=VALUE`, `--NAME=VALUE` or `NAME=VALUE`. Any other argument is returned under the name
/// `options`, which [`check_setting`] denies.
fn parse_option_argument(argument: &str) -> (String, String) {
    let assignment =
        argument.strip_prefix("-c").or(argument.strip_prefix("--")).unwrap_or(argument);
    let (name, value) = assignment.split_once('=').unwrap_or(("options", argument));
    (name.replace('-', "_"), value.to_owned())
}

/// Splits `options` at whitespace. A backslash escapes the next character.
fn split_arguments(options: &str) -> Vec<String> {
    let mut arguments = Vec::new();
    let mut argument = String::new();
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => argument.extend(characters.next()),
            _ if character.is_ascii_whitespace() => arguments.push(std::mem::take(&mut argument)),
            _ => argument.push(character),
        }
    }
    arguments.push(argument);
    arguments.retain(|argument| !argument.is_empty());
    arguments
}

/// Formats the message as the statement text of a denied connection's event.
impl fmt::Display for StartupMessage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("-- connect")?;
        for (name, value) in &self.parameters {
            write!(formatter, " {name}={value}")?;
        }
        Ok(())
    }
}
