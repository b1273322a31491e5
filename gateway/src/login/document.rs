//! The content of each agent's login file. Members that alibi does not know are preserved.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use alibi_input::{decode_text, open_file, read_stream};
use alibi_schemas::manifest::LoginAgent;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::Value;

use super::error::LoginError;
use crate::limits::{MAX_LOGIN_BYTES, is_valid_secret};

/// Codex renews a token whose expiry it cannot read at this age.
const CODEX_TOKEN_LIFETIME: Duration = Duration::from_hours(8 * 24);
const DEFAULT_TOKEN_LIFETIME_SECONDS: u64 = 3600;

/// A token endpoint's response. It does not implement `Debug`, so it cannot be logged.
#[derive(Deserialize)]
pub struct TokenResponse {
    pub access_token: String,
    /// Present if the provider rotates refresh tokens, in which case the previous one is invalid.
    pub refresh_token: Option<String>,
    pub id_token: Option<String>,
    expires_in: Option<Value>,
    refresh_token_expires_in: Option<Value>,
}

pub struct LoginDocument {
    pub agent: LoginAgent,
    json: Value,
}

impl LoginDocument {
    pub fn read_from(agent: LoginAgent, path: &Path) -> Result<Self, LoginError> {
        let result = open_file(path)
            .and_then(|file| decode_text(&read_stream(file, MAX_LOGIN_BYTES as u64)?));
        let text = result.map_err(|error| match error.kind() {
            ErrorKind::FileTooLarge | ErrorKind::InvalidData => LoginError::Malformed,
            _ => LoginError::wrap_io("read", path)(error),
        })?;
        let json = serde_json::from_str(&text);
        Ok(Self { agent, json: json.ok().filter(Value::is_object).ok_or(LoginError::Malformed)? })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        format!("{:#}", self.json).into()
    }

    /// The object that has the tokens, or `null`.
    pub fn tokens(&self) -> &Value {
        match self.agent {
            LoginAgent::Claude => &self.json["claudeAiOauth"],
            LoginAgent::Codex => &self.json["tokens"],
            LoginAgent::Gemini => &self.json,
        }
    }

    fn token_keys(&self) -> [&'static str; 2] {
        match self.agent {
            LoginAgent::Claude => ["accessToken", "refreshToken"],
            LoginAgent::Codex | LoginAgent::Gemini => ["access_token", "refresh_token"],
        }
    }

    fn get_token(&self, key: &'static str) -> Result<&str, LoginError> {
        let token = self.tokens()[key].as_str().filter(|token| is_valid_secret(token.as_bytes()));
        let token = token.ok_or(LoginError::MissingField(key))?;
        alibi_logging::register_secret(token);
        Ok(token)
    }

    pub fn get_access_token(&self) -> Result<&str, LoginError> {
        self.get_token(self.token_keys()[0])
    }

    pub fn get_refresh_token(&self) -> Result<&str, LoginError> {
        self.get_token(self.token_keys()[1])
    }

    /// Returns whether the access token is absent, or is known to expire within `margin`.
    pub fn expires_within(&self, margin: Duration) -> bool {
        self.get_access_token().is_err()
            || self.find_expiry_time().is_some_and(|time| time <= SystemTime::now() + margin)
    }

    fn find_expiry_time(&self) -> Option<SystemTime> {
        let parse_time = |value: &Value, units_per_second: f64| {
            UNIX_EPOCH
                .checked_add(Duration::try_from_secs_f64(value.as_f64()? / units_per_second).ok()?)
        };
        match self.agent {
            LoginAgent::Claude => parse_time(&self.tokens()["expiresAt"], 1e3),
            LoginAgent::Gemini => parse_time(&self.tokens()["expiry_date"], 1e3),
            LoginAgent::Codex => parse_time(
                &decode_jwt_claims(&self.tokens()["access_token"])["exp"],
                1.0,
            )
            .or_else(|| {
                let refresh_time = humantime::parse_rfc3339(self.json["last_refresh"].as_str()?);
                refresh_time.ok()?.checked_add(CODEX_TOKEN_LIFETIME)
            }),
        }
    }

    /// Stores `response` as the agent would. The document must have a refresh token, which proves
    /// that [`Self::tokens`] is an object.
    pub fn apply_response(&mut self, response: &TokenResponse) {
        let now = SystemTime::now();
        let to_unix_millis = |lifetime_seconds: u64| {
            let now_millis = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
            Value::from(now_millis.saturating_add(lifetime_seconds.saturating_mul(1000)))
        };
        let parse_seconds = |value: &Option<Value>| Some(value.as_ref()?.as_f64()? as u64);
        let expiry = to_unix_millis(
            parse_seconds(&response.expires_in).unwrap_or(DEFAULT_TOKEN_LIFETIME_SECONDS),
        );
        let [access_key, refresh_key] = self.token_keys();
        let mut members = vec![
            (access_key, Some(response.access_token.as_str().into())),
            (
                refresh_key,
                response.refresh_token.as_deref().filter(|token| !token.is_empty()).map(Into::into),
            ),
        ];
        let id_token = ("id_token", response.id_token.as_deref().map(Into::into));
        let tokens = match self.agent {
            LoginAgent::Claude => {
                let refresh_expiry =
                    parse_seconds(&response.refresh_token_expires_in).map(to_unix_millis);
                members.extend([
                    ("expiresAt", Some(expiry)),
                    ("refreshTokenExpiresAt", refresh_expiry),
                ]);
                &mut self.json["claudeAiOauth"]
            }
            LoginAgent::Codex => {
                members.push(id_token);
                self.json["last_refresh"] =
                    humantime::format_rfc3339_micros(now).to_string().into();
                &mut self.json["tokens"]
            }
            LoginAgent::Gemini => {
                members.extend([id_token, ("expiry_date", Some(expiry))]);
                &mut self.json
            }
        };
        for (key, value) in members {
            if let Some(value) = value {
                tokens[key] = value;
            }
        }
    }
}

/// Returns the unverified claims of the JWT `token`, or `null`.
pub fn decode_jwt_claims(token: &Value) -> Value {
    let payload = token.as_str().and_then(|token| token.split('.').nth(1));
    let claims = payload.and_then(|payload| URL_SAFE_NO_PAD.decode(payload).ok());
    claims.and_then(|claims| serde_json::from_slice(&claims).ok()).unwrap_or_default()
}
