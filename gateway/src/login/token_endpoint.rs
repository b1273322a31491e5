//! Exchanges a refresh token for new tokens, with the request that each agent sends.

use std::time::Duration;

use alibi_schemas::error::format_error_chain;
use alibi_schemas::manifest::LoginAgent;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url, redirect};
use serde_json::{Value, json};

use super::document::{LoginDocument, TokenResponse};
use super::error::LoginError;
use crate::limits::MAX_LOGIN_BYTES;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);
const CLAUDE_CLIENT_ID: &str = "9d1c250a-e61b-44d9-88ed-5944d1962f5e";
const CODEX_CLIENT_ID: &str = "app_EMoamEEZ73f0CkXaXp7hrann";
const GEMINI_CLIENT_ID: &str =
    "681255809395-oo8ft2oprdrnp9e3aqf6av3hmdib135j.apps.googleusercontent.com";
/// Google requires this parameter from an installed application, but does not treat it as
/// confidential. Gemini CLI publishes it in its source.
const GEMINI_CLIENT_SECRET: &str = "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";

struct TokenRequest {
    url: String,
    content_type: &'static str,
    body: String,
}

/// Blocks until the endpoint responds. `url_override` replaces the provider's URL.
pub fn request_tokens(
    document: &LoginDocument,
    url_override: Option<&str>,
) -> Result<TokenResponse, LoginError> {
    let request = build_request(document)?;
    let url = Url::parse(url_override.unwrap_or(&request.url))
        .map_err(|_| LoginError::InvalidEndpoint)?;
    let is_loopback = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    if url.scheme() != "https" && !is_loopback {
        return Err(LoginError::InvalidEndpoint);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let (status, body) = runtime
        .map_err(|error| LoginError::Transport(error.to_string()))?
        .block_on(send_request(url, request, is_loopback))
        .map_err(|error| LoginError::Transport(format_error_chain(&error.without_url())))?;
    // The body is never quoted, because it can contain a token.
    match status {
        400 | 401 => Err(LoginError::Rejected(status)),
        200 => serde_json::from_slice(&body).map_err(|_| LoginError::InvalidResponse(status)),
        _ => Err(LoginError::InvalidResponse(status)),
    }
}

fn build_request(document: &LoginDocument) -> Result<TokenRequest, LoginError> {
    let refresh_token = document.get_refresh_token()?;
    let tokens = document.tokens();
    let build_json = |client_id: &str| json!({ "grant_type": "refresh_token", "refresh_token": refresh_token, "client_id": client_id });
    let to_request = |url, body: Value| TokenRequest {
        url,
        content_type: "application/json",
        body: body.to_string(),
    };
    Ok(match document.agent {
        LoginAgent::Claude => {
            let mut body = build_json(tokens["clientId"].as_str().unwrap_or(CLAUDE_CLIENT_ID));
            if let Some(scopes) = tokens["scopes"].as_array().filter(|scopes| !scopes.is_empty()) {
                body["scope"] =
                    scopes.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ").into();
            }
            to_request("https://platform.claude.com/v1/oauth/token".into(), body)
        }
        LoginAgent::Codex => {
            let provenance = &tokens["oauth_provenance"];
            let issuer = provenance["issuer"].as_str().unwrap_or("https://auth.openai.com");
            let body = build_json(provenance["client_id"].as_str().unwrap_or(CODEX_CLIENT_ID));
            to_request(format!("{}/oauth/token", issuer.trim_end_matches('/')), body)
        }
        LoginAgent::Gemini => TokenRequest {
            url: "https://oauth2.googleapis.com/token".into(),
            content_type: "application/x-www-form-urlencoded",
            body: form_urlencoded::Serializer::new(String::new())
                .append_pair("grant_type", "refresh_token")
                .append_pair("refresh_token", refresh_token)
                .append_pair("client_id", GEMINI_CLIENT_ID)
                .append_pair("client_secret", GEMINI_CLIENT_SECRET)
                .finish(),
        },
    })
}

/// The request is not retried: the provider may have rotated the token, and treats its reuse as theft.
async fn send_request(
    url: Url,
    request: TokenRequest,
    is_loopback: bool,
) -> reqwest::Result<(u16, Vec<u8>)> {
    // `install_default` fails only if a provider is already installed.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is our provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut client = Client::builder()
        .user_agent(concat!("alibi/", env!("CARGO_PKG_VERSION")))
        // A redirect would send the refresh token to another host.
        .redirect(redirect::Policy::none())
        .timeout(REQUEST_TIMEOUT);
    if is_loopback {
        client = client.no_proxy();
    }
    let request =
        client.build()?.post(url).header(CONTENT_TYPE, request.content_type).body(request.body);
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while body.len() <= MAX_LOGIN_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok((response.status().as_u16(), body))
}
