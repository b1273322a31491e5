//! Replaces placeholders with secrets in allowed requests.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use alibi_schemas::manifest::{CredentialSource, Manifest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};

use super::login_check::LoginCheck;
use super::resolve::ResolvedCredential;
use crate::control::FromGateway;
use crate::error::{BoxError, Denial, ForwardError};
use crate::event_queue::EventQueue;
use crate::limits::{MAX_MASKED_TOKEN_COUNT, is_valid_secret};
use crate::mutex::lock_mutex;
use crate::policy_handle::RequestPermit;
use crate::provider::has_path_suffix;
use crate::redact::{Redactor, encode_query_value};

/// Endpoints that exchange a login's token for another secret, which could not be masked, or that
/// end the login.
const TOKEN_ENDPOINT_SUFFIXES: [&str; 8] = [
    "/token",
    "/revoke",
    "/create_api_key",
    "/api_keys",
    "/auth/session",
    "/client_secrets",
    ":generateaccesstoken",
    ":generateidtoken",
];

/// Returns whether `path` is one at which servers issue or revoke tokens.
pub fn is_token_endpoint(path: &str) -> bool {
    has_path_suffix(path, &TOKEN_ENDPOINT_SUFFIXES)
}

/// Owns the run's secrets. They leave it only through [`Self::inject_credentials`].
pub struct CredentialInjector {
    credentials: Vec<ActiveCredential>,
    redactor: Redactor,
    event_queue: Arc<EventQueue>,
}

/// A credential whose lifetime has started.
pub struct ActiveCredential {
    name: String,
    placeholder: String,
    /// The current value, followed by a login's previous ones. It is never empty.
    values: Mutex<VecDeque<String>>,
    /// `Some` for a login.
    login_check: Option<LoginCheck>,
    /// A wall-clock time, because the monotonic clock stops while the host is suspended.
    expiry_time: Option<SystemTime>,
}

impl CredentialInjector {
    pub fn new(
        resolved_credentials: Vec<ResolvedCredential>,
        manifest: &Manifest,
        event_queue: Arc<EventQueue>,
    ) -> Result<Self, BoxError> {
        let secrets: Vec<_> =
            resolved_credentials.iter().map(|credential| credential.value.clone()).collect();
        let credentials = resolved_credentials
            .into_iter()
            .map(|credential| ActiveCredential::new(credential, manifest))
            .collect::<Result<_, _>>()?;
        let redactor = Redactor::from_secrets(&Vec::from_iter(secrets.iter().map(String::as_str)))?;
        Ok(Self { credentials, redactor, event_queue })
    }

    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    /// Waits until each login that `permit` lists has a current access token.
    pub async fn update_login_tokens(
        &self,
        permit: &RequestPermit<'_>,
    ) -> Result<(), ForwardError> {
        for ActiveCredential { name, login_check, .. } in &self.credentials {
            let Some(check) =
                login_check.as_ref().filter(|_| permit.credential_names().contains(&&**name))
            else {
                continue;
            };
            let send_request = |is_rejected| {
                let request =
                    FromGateway::TokenRequest { credential_name: name.clone(), is_rejected };
                self.event_queue.push_message(&request);
            };
            check.wait_until_current(send_request).await.map_err(|reason| {
                ForwardError::Failed(format!("cannot renew the login `{name}`: {reason}"))
            })?;
        }
        Ok(())
    }

    /// Applies the run process's response to a `TokenRequest`.
    pub fn set_login_token(&self, credential_name: &str, token: Result<String, String>) {
        let credential =
            self.credentials.iter().find(|credential| credential.name == credential_name);
        if let Some(credential @ ActiveCredential { login_check: Some(check), .. }) = credential {
            check.complete(token.and_then(|token| self.replace_value(credential, token)).err());
        }
    }

    /// The new value is masked before it can be sent.
    fn replace_value(&self, credential: &ActiveCredential, value: String) -> Result<(), String> {
        if value == credential.get_value() {
            return Ok(());
        }
        if !is_valid_secret(value.as_bytes()) {
            return Err("the access token is invalid".into());
        }
        alibi_logging::register_secret(&value);
        lock_mutex(&credential.values).truncate(MAX_MASKED_TOKEN_COUNT - 1);
        let previous_values: Vec<_> = self
            .credentials
            .iter()
            .flat_map(|credential| lock_mutex(&credential.values).clone())
            .collect();
        let secrets: Vec<_> = previous_values.iter().chain([&value]).map(String::as_str).collect();
        self.redactor.replace_secrets(&secrets).map_err(|error| error.to_string())?;
        lock_mutex(&credential.values).push_front(value);
        Ok(())
    }

    /// Replaces the placeholders of the credentials that `permit` lists, in `headers` and in the
    /// query of `path_and_query`. Returns the credentials that were injected.
    pub fn inject_credentials(
        &self,
        permit: &RequestPermit,
        headers: &mut HeaderMap,
        path_and_query: &mut Cow<str>,
    ) -> Result<Vec<&ActiveCredential>, BoxError> {
        let mut injected_names = Vec::new();
        for credential in &self.credentials {
            if !permit.credential_names().contains(&credential.name()) {
                continue;
            }
            let is_in_headers = credential.inject_into_headers(headers)?;
            let is_in_query = credential.inject_into_query(path_and_query);
            if is_in_headers || is_in_query {
                injected_names.push(credential);
            }
        }
        Ok(injected_names)
    }
}

impl ActiveCredential {
    fn new(resolved_credential: ResolvedCredential, manifest: &Manifest) -> Result<Self, BoxError> {
        let ResolvedCredential { name, placeholder, value, .. } = resolved_credential;
        if !is_valid_secret(value.as_bytes()) || placeholder.is_empty() {
            return Err(format!("credential `{name}` has an invalid value or placeholder").into());
        }
        let Some(config) = manifest.credentials.get(&name) else {
            return Err(format!("credential `{name}` is not in the manifest").into());
        };
        Ok(Self {
            name,
            placeholder,
            values: Mutex::new([value].into()),
            login_check: matches!(config.source, CredentialSource::Login { .. })
                .then(LoginCheck::default),
            expiry_time: config.expires.map(|lifetime| SystemTime::now() + lifetime.0),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn get_value(&self) -> String {
        lock_mutex(&self.values)[0].clone()
    }

    /// Denies sending a login's token to a token endpoint, even if a rule allows `path`.
    pub fn check_path(&self, path: &str) -> Result<(), Denial> {
        if self.login_check.is_some() && is_token_endpoint(path) {
            let reason = "a login is renewed on the host, and is never sent to a token endpoint";
            return Err(Denial::new(&format!("credentials.{}.login", self.name), reason, None));
        }
        Ok(())
    }

    /// Makes a login be renewed before its next use.
    pub fn mark_rejected(&self) {
        self.login_check.iter().for_each(LoginCheck::mark_rejected);
    }

    pub fn check_expiry(&self) -> Result<(), Denial> {
        if self.expiry_time.is_some_and(|expiry_time| SystemTime::now() >= expiry_time) {
            let rule = format!("credentials.{}.expires", self.name());
            return Err(Denial::new(&rule, "the credential has expired", None));
        }
        Ok(())
    }

    fn inject_into_headers(&self, headers: &mut HeaderMap) -> Result<bool, BoxError> {
        let mut is_injected = false;
        for (name, value) in headers.iter_mut() {
            let Ok(text) = value.to_str() else { continue };
            let mut replaced_text = self.replace_placeholder(text);
            if replaced_text.is_none() && name == AUTHORIZATION {
                replaced_text = self.replace_in_basic_auth(text);
            }
            if let Some(replaced_text) = replaced_text {
                *value = HeaderValue::try_from(replaced_text)?;
                // Otherwise HPACK would compress the secret together with sandbox-controlled text.
                value.set_sensitive(true);
                is_injected = true;
            }
        }
        Ok(is_injected)
    }

    fn replace_placeholder(&self, text: &str) -> Option<String> {
        text.contains(&self.placeholder).then(|| text.replace(&self.placeholder, &self.get_value()))
    }

    fn replace_in_basic_auth(&self, header_value: &str) -> Option<String> {
        let (scheme, encoded_credentials) = header_value.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("basic") {
            return None;
        }
        let user_and_password =
            String::from_utf8(STANDARD.decode(encoded_credentials.trim()).ok()?).ok()?;
        Some(format!("Basic {}", STANDARD.encode(self.replace_placeholder(&user_and_password)?)))
    }

    fn inject_into_query(&self, path_and_query: &mut Cow<str>) -> bool {
        let placeholder = &self.placeholder;
        match path_and_query.split_once('?') {
            Some((path, query)) if query.contains(placeholder) => {
                let query = query.replace(placeholder, &encode_query_value(&self.get_value()));
                *path_and_query = format!("{path}?{query}").into();
                true
            }
            _ => false,
        }
    }
}
