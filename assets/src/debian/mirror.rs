//! Downloads files from one mirror. `http_proxy`, `https_proxy` and `no_proxy` apply.

use std::error::Error;
use std::time::Duration;

use reqwest::{Client, Url};
use sha2::{Digest, Sha256};
use tracing::{debug, warn};

use super::error::ArchiveError;
use super::index::Checksum;

const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ATTEMPT_COUNT: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(300);

pub struct Mirror {
    /// May contain credentials, so messages and logs use [`Mirror::display_url`].
    url: Url,
}

impl Mirror {
    /// `variable` is the environment variable to name if `url` is invalid.
    pub fn new(variable: &'static str, url: &str) -> Result<Self, ArchiveError> {
        match Url::parse(url) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self { url }),
            _ => Err(ArchiveError::InvalidSetting {
                variable,
                reason: "the value is not an http:// or https:// URL".into(),
            }),
        }
    }

    pub fn display_url(&self, path: &str) -> String {
        let url = self.join_path(path);
        format!("{}{}", url.origin().ascii_serialization(), url.path())
    }

    fn join_path(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        // Mirrors on S3 read a plus sign as a space.
        let path = path.replace('+', "%2b");
        url.set_path(&format!("{}/{path}", self.url.path().trim_end_matches('/')));
        url
    }

    pub fn download_verified_file(
        &self,
        path: &str,
        checksum: &Checksum<'_>,
    ) -> Result<Vec<u8>, ArchiveError> {
        let content = self.download(path, checksum.size)?;
        if hex::encode(Sha256::digest(&content)) != checksum.sha256 {
            return Err(ArchiveError::HashMismatch { url: self.display_url(path) });
        }
        Ok(content)
    }

    /// Stops reading once it has more than `max_bytes`. Verification then rejects the result.
    pub fn download(&self, path: &str, max_bytes: u64) -> Result<Vec<u8>, ArchiveError> {
        let make_error = |reason| ArchiveError::Download { url: self.display_url(path), reason };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| make_error(error.to_string()))?;
        debug!(url = self.display_url(path), "downloading");
        let mut attempt_count = 1;
        loop {
            match runtime.block_on(read_url(self.join_path(path), max_bytes)) {
                Err(error) if attempt_count < MAX_ATTEMPT_COUNT && is_transient(&error) => {
                    let url = self.display_url(path);
                    warn!(url, attempt_count, cause = describe_cause(error), "retrying download");
                    std::thread::sleep(RETRY_DELAY * attempt_count);
                    attempt_count += 1;
                }
                result => return result.map_err(|error| make_error(describe_cause(error))),
            }
        }
    }
}

async fn read_url(url: Url, max_bytes: u64) -> reqwest::Result<Vec<u8>> {
    // `install_default` fails only if a provider is already installed.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is our provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut client = Client::builder()
        .user_agent(concat!("alibi/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(IDLE_TIMEOUT)
        .read_timeout(IDLE_TIMEOUT);
    // A proxy cannot reach this machine's loopback interface.
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        client = client.no_proxy();
    }
    let mut response = client.build()?.get(url).send().await?.error_for_status()?;
    let mut content = Vec::new();
    while content.len() as u64 <= max_bytes
        && let Some(chunk) = response.chunk().await?
    {
        content.extend_from_slice(&chunk);
    }
    Ok(content)
}

fn is_transient(error: &reqwest::Error) -> bool {
    error.status().is_none_or(|status| status.is_server_error())
}

/// Returns the root cause, such as "Connection refused". The outer errors are generic.
fn describe_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}
