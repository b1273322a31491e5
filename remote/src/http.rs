//! The async runtime for HTTP requests, and bounded reads of responses.

use std::io;

use alibi_schemas::error::IoContext;
use reqwest::Response;
use tokio::runtime::{Builder, Runtime};

/// Installs the TLS provider, and creates a single-threaded runtime for network requests.
pub fn create_network_runtime() -> io::Result<Runtime> {
    // `install_default` fails only if a provider is already installed.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is our provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Builder::new_current_thread().enable_all().build().context("create the async runtime")
}

/// Returns the body of `response`, or its first `max_bytes` if it is longer.
pub async fn read_body_prefix(
    mut response: Response,
    max_bytes: usize,
) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < max_bytes
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    body.truncate(max_bytes);
    Ok(body)
}
