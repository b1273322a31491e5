//! Sends single requests to one repository, and responds to its authentication challenges.

use std::net::Ipv4Addr;
use std::time::Duration;

use alibi_logging::register_secret;
use alibi_remote::{parse_retry_after, read_body_prefix};
use alibi_schemas::error::format_error_chain;
use base64::prelude::{BASE64_STANDARD, Engine};
use http_auth::ChallengeRef;
use oci_client::Reference;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, WWW_AUTHENTICATE};
use reqwest::{Client, Response, StatusCode, Url};
use serde_json::Value;
use tracing::warn;

use super::credentials::{RegistryCredentials, load_credentials};
use crate::error::ImageBuildError;

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TOKEN_RESPONSE_BYTES: usize = 1 << 20;
const MAX_ERROR_RESPONSE_BYTES: usize = 4096;

pub enum RequestError {
    /// Another attempt can succeed.
    Transient {
        reason: String,
        retry_after: Option<Duration>,
    },
    Permanent(ImageBuildError),
}

impl<E: Into<ImageBuildError>> From<E> for RequestError {
    fn from(error: E) -> Self {
        Self::Permanent(error.into())
    }
}

impl RequestError {
    /// The URL is omitted, because that of a redirect can contain a signature.
    pub fn from_transport(error: reqwest::Error) -> Self {
        let is_permanent = error.is_builder() || error.is_redirect();
        let reason = format_error_chain(&error.without_url());
        if is_permanent {
            return ImageBuildError::Registry(reason).into();
        }
        Self::Transient { reason, retry_after: None }
    }
}

pub struct RegistrySession {
    client: Client,
    /// The registry's host and optional port.
    address: String,
    repository: String,
    /// The value of the `Authorization` header.
    authorization: Option<String>,
    /// Loaded at the first challenge. The error says why the stored login is unavailable.
    credentials: Option<Result<Option<RegistryCredentials>, String>>,
    has_received_response: bool,
}

impl RegistrySession {
    pub fn new(reference: &Reference) -> Result<Self, ImageBuildError> {
        let address = reference.resolve_registry();
        let builder = Client::builder()
            .connect_timeout(IDLE_TIMEOUT)
            .read_timeout(IDLE_TIMEOUT)
            .user_agent(concat!("alibi/", env!("CARGO_PKG_VERSION")));
        // Plain HTTP must not go to the proxy in `http_proxy`.
        let builder = if is_loopback(address) { builder.no_proxy() } else { builder };
        let client = builder
            .build()
            .map_err(|error| ImageBuildError::Registry(format_error_chain(&error)))?;
        Ok(Self {
            client,
            address: address.into(),
            repository: reference.repository().into(),
            authorization: None,
            credentials: None,
            has_received_response: false,
        })
    }

    /// Requests `path`, which is relative to the repository, and returns a successful response.
    pub async fn get_resource(
        &mut self,
        path: &str,
        headers: &HeaderMap,
    ) -> Result<Response, RequestError> {
        let scheme = if is_loopback(&self.address) { "http" } else { "https" };
        let url = Url::parse(&format!("{scheme}://{}/v2/{}/{path}", self.address, self.repository))
            .map_err(|error| ImageBuildError::Registry(format!("invalid URL: {error}")))?;
        let mut response = self.send_request(&url, headers).await?;
        // A token can expire during a pull. The target of a redirect must not get the credentials.
        if response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == url.origin()
        {
            self.authorization = self.authenticate(response.headers()).await?;
            response = self.send_request(&url, headers).await?;
        }
        self.check_status(response).await
    }

    async fn send_request(
        &mut self,
        url: &Url,
        headers: &HeaderMap,
    ) -> Result<Response, RequestError> {
        let mut request = self.client.get(url.clone()).headers(headers.clone());
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        match request.send().await {
            Ok(response) => {
                self.has_received_response = true;
                Ok(response)
            }
            // The cause is most likely a wrong host name or certificate, or a host that is offline.
            Err(error) if error.is_connect() && !self.has_received_response => {
                Err(ImageBuildError::Registry(format_error_chain(&error)).into())
            }
            Err(error) => Err(RequestError::from_transport(error)),
        }
    }

    async fn check_status(&self, response: Response) -> Result<Response, RequestError> {
        let status = response.status();
        match (status.as_u16(), &self.credentials) {
            (200..300, _) => return Ok(response),
            (401 | 403, Some(Err(reason))) => {
                return Err(ImageBuildError::LoginUnavailable(reason.clone()).into());
            }
            (401 | 403, _) => return Err(ImageBuildError::Unauthorized.into()),
            (404, _) => return Err(ImageBuildError::NotFound.into()),
            _ => {}
        }
        let retry_after = parse_retry_after(response.headers());
        let body = read_body_prefix(response, MAX_ERROR_RESPONSE_BYTES).await.unwrap_or_default();
        let reason = format!("HTTP {status} {}", String::from_utf8_lossy(&body).trim());
        if matches!(status.as_u16(), 408 | 429 | 500..) {
            return Err(RequestError::Transient { reason, retry_after });
        }
        Err(ImageBuildError::Registry(reason).into())
    }

    /// Returns the `Authorization` header for the challenges in `headers`.
    async fn authenticate(&mut self, headers: &HeaderMap) -> Result<Option<String>, RequestError> {
        // Without a login the pull continues, because most images are public.
        let credentials = self.credentials.get_or_insert_with(|| {
            load_credentials(&self.address)
                .map_err(|error| error.to_string())
                .inspect_err(|error| warn!(error, "cannot load the registry login"))
        });
        let credentials = credentials.clone().unwrap_or_default();
        let values = headers.get_all(WWW_AUTHENTICATE).iter().flat_map(|value| value.to_str());
        let mut challenges = values.flat_map(http_auth::parse_challenges).flatten();
        if let Some(challenge) = challenges.find(|item| item.scheme.eq_ignore_ascii_case("bearer"))
        {
            let token = self.request_token(&challenge, credentials).await?;
            register_secret(&token);
            return Ok(Some(format!("Bearer {token}")));
        }
        let Some(RegistryCredentials::Password { user, password }) = credentials else {
            return Ok(None);
        };
        Ok(Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))))
    }

    async fn request_token(
        &self,
        challenge: &ChallengeRef<'_>,
        credentials: Option<RegistryCredentials>,
    ) -> Result<String, RequestError> {
        let get_parameter = |expected_name: &str| {
            let mut parameters = challenge.params.iter();
            let (_, value) =
                parameters.find(|(name, _)| name.eq_ignore_ascii_case(expected_name))?;
            Some(value.to_unescaped())
        };
        let is_secure = |url: &Url| {
            url.scheme() == "https"
                || is_loopback(&self.address) && url.host_str().is_some_and(is_loopback)
        };
        let realm = get_parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let mut url = realm.filter(is_secure).ok_or_else(|| {
            ImageBuildError::Registry("the URL of the token service is not an HTTPS URL".into())
        })?;
        let mut parameters = vec![("scope", format!("repository:{}:pull", self.repository))];
        parameters.extend(get_parameter("service").map(|service| ("service", service)));
        let request = if let Some(RegistryCredentials::IdentityToken(token)) = credentials {
            let mut form = form_urlencoded::Serializer::new(String::new());
            form.extend_pairs(parameters).append_pair("refresh_token", &token);
            form.extend_pairs([("grant_type", "refresh_token"), ("client_id", "alibi")]);
            let request = self.client.post(url).body(form.finish());
            request.header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        } else {
            url.query_pairs_mut().extend_pairs(parameters);
            match credentials {
                Some(RegistryCredentials::Password { user, password }) => {
                    self.client.get(url).basic_auth(user, Some(password))
                }
                _ => self.client.get(url),
            }
        };
        let response = request.send().await.map_err(RequestError::from_transport)?;
        let body = read_body_prefix(self.check_status(response).await?, MAX_TOKEN_RESPONSE_BYTES);
        let body = body.await.map_err(RequestError::from_transport)?;
        let document: Value = serde_json::from_slice(&body).unwrap_or_default();
        let mut tokens =
            ["token", "access_token"].into_iter().flat_map(|key| document[key].as_str());
        match tokens.find(|token| !token.is_empty()) {
            Some(token) => Ok(token.into()),
            None => Err(ImageBuildError::Registry("the token service sent no token".into()).into()),
        }
    }
}

fn is_loopback(address: &str) -> bool {
    let host = address.split_once(':').map_or(address, |(host, _)| host);
    host == "localhost" || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_hosts_use_plain_http() {
        for (address, expected) in [
            ("localhost:5000", true),
            ("127.0.0.2", true),
            ("localhost.a.test", false),
            ("127.0.0.1.a.test:5000", false),
            ("192.0.2.1:5000", false),
        ] {
            assert_eq!(is_loopback(address), expected, "{address}");
        }
    }
}
