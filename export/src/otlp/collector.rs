//! Sends a run's trace over OTLP/HTTP.

use std::time::Duration;

use alibi_recorder::RunDirectory;
use alibi_remote::{RetrySchedule, create_network_runtime, parse_retry_after, read_body_prefix};
use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::truncate_text;
use percent_encoding::percent_decode_str;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, StatusCode};
use serde_json::Value;
use url::Url;

use super::spans::encode_otlp_requests;
use crate::context::ExportContext;
use crate::error::{Error, Result};
use crate::options::ExportOptions;

const HEADERS_VARIABLE: &str = "OTEL_EXPORTER_OTLP_HEADERS";
/// The HTTP status codes that the OTLP specification defines as retryable.
const RETRYABLE_STATUS_CODES: [u16; 4] = [429, 502, 503, 504];
const TRACES_PATH: &str = "/v1/traces";
const MAX_RESPONSE_BYTES: usize = 4 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_QUOTED_BODY_LENGTH: usize = 300;

/// Sends `run` to the collector with the base URL `address`, to which `/v1/traces` is appended.
pub fn push_otlp(run: &RunDirectory, options: ExportOptions<'_>, address: &str) -> Result<()> {
    let base_url =
        Url::parse(address).map_err(|error| Error::Collector(format!("invalid URL: {error}")))?;
    let mut url = build_traces_url(&base_url);
    let runtime = create_network_runtime()?;
    // The error omits the variable's value, because that contains credentials.
    let headers = read_headers().ok_or_else(|| {
        Error::Collector(format!("{HEADERS_VARIABLE} is not a comma-separated list of NAME=VALUE"))
    })?;
    let client = Client::builder()
        // A redirect would send the spans and the credentials to a host that the user did not name.
        .redirect(reqwest::redirect::Policy::none())
        .default_headers(headers)
        .timeout(REQUEST_TIMEOUT)
        .build()
        .map_err(convert_client_error)?;
    tracing::info!(run_id = %run.id, host = url.host_str(), "sending spans to the OTLP collector");
    encode_otlp_requests(&ExportContext::load(run, options)?, |request_body| {
        let mut response = runtime.block_on(send_with_retries(&client, &url, request_body))?;
        // Some vendors' traces endpoints have another path, which `address` then includes.
        if response.status == StatusCode::NOT_FOUND && url != base_url && base_url.path() != "/" {
            url = base_url.clone();
            response = runtime.block_on(send_with_retries(&client, &url, request_body))?;
        }
        check_response(response.status, &response.body)
    })
}

fn build_traces_url(base_url: &Url) -> Url {
    let base_path = base_url.path().trim_end_matches('/').trim_suffix(TRACES_PATH);
    let mut url = base_url.clone();
    url.set_path(&format!("{base_path}{TRACES_PATH}"));
    url
}

/// Returns `None` if [`HEADERS_VARIABLE`] is malformed.
fn read_headers() -> Option<HeaderMap> {
    let mut headers =
        HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    let variable_value = std::env::var(HEADERS_VARIABLE).unwrap_or_default();
    for pair in variable_value.split(',').filter(|pair| !pair.trim().is_empty()) {
        let (name, encoded_value) = pair.split_once('=')?;
        let value = Vec::from_iter(percent_decode_str(encoded_value.trim()));
        alibi_logging::register_secret(&String::from_utf8_lossy(&value));
        headers.insert(HeaderName::try_from(name.trim()).ok()?, value.try_into().ok()?);
    }
    Some(headers)
}

struct CollectorResponse {
    status: StatusCode,
    retry_after: Option<Duration>,
    body: String,
}

async fn send_request(
    client: &Client,
    url: &Url,
    body: &[u8],
) -> reqwest::Result<CollectorResponse> {
    let response = client.post(url.clone()).body(body.to_vec()).send().await?;
    Ok(CollectorResponse {
        status: response.status(),
        retry_after: parse_retry_after(response.headers()),
        body: String::from_utf8_lossy_owned(read_body_prefix(response, MAX_RESPONSE_BYTES).await?),
    })
}

/// Repeats the request after a retryable status, a failure to connect, or a disconnect.
async fn send_with_retries(client: &Client, url: &Url, body: &[u8]) -> Result<CollectorResponse> {
    let mut schedule = RetrySchedule::default();
    loop {
        let result = send_request(client, url, body).await.map_err(convert_client_error);
        let delay = match &result {
            Ok(response) if RETRYABLE_STATUS_CODES.contains(&response.status.as_u16()) => {
                schedule.compute_next_delay(response.retry_after)
            }
            Ok(_) => None,
            Err(_) => schedule.compute_next_delay(None),
        };
        let Some(delay) = delay else { return result };
        let status = result.ok().map(|response| response.status.as_u16());
        tracing::warn!(status, ?delay, "OTLP request failed; retrying");
        tokio::time::sleep(delay).await;
    }
}

/// Fails for an error `status`, and for a partial success in which any span was rejected.
fn check_response(status: StatusCode, body: &str) -> Result<()> {
    let response = serde_json::from_str::<Value>(body).unwrap_or_default();
    let rejected_count = &response["partialSuccess"]["rejectedSpans"];
    let is_fully_accepted =
        rejected_count.is_null() || rejected_count == 0 || rejected_count == "0";
    if status.is_success() && is_fully_accepted {
        return Ok(());
    }
    let quoted_body = truncate_text(body.trim(), MAX_QUOTED_BODY_LENGTH);
    Err(Error::Collector(format!("HTTP {status} {quoted_body}")))
}

/// Removes the URL from `error`, because it can contain credentials.
fn convert_client_error(error: reqwest::Error) -> Error {
    Error::Collector(format_error_chain(&error.without_url()))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::time::Instant;

    use super::*;

    #[test]
    fn traces_path_is_appended_once() {
        for (path, expected) in [
            ("", "/v1/traces"),
            ("/otlp", "/otlp/v1/traces"),
            ("/otlp/?tenant=a", "/otlp/v1/traces?tenant=a"),
            ("/otlp/v1/traces", "/otlp/v1/traces"),
        ] {
            let url = build_traces_url(&format!("https://a.test{path}").parse().unwrap());
            assert_eq!(url.as_str(), format!("https://a.test{expected}"));
        }
    }

    #[test]
    fn disconnect_and_throttling_are_retried_but_a_rejection_is_not() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let server = std::thread::spawn(move || {
            ["", "HTTP/1.0 429 Busy\r\nRetry-After: 1\r\n\r\n", "HTTP/1.0 400 Invalid\r\n\r\n"].map(
                |response| {
                    let (mut stream, _) = listener.accept().unwrap();
                    BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                    let arrival_time = Instant::now();
                    stream.write_all(response.as_bytes()).unwrap();
                    arrival_time
                },
            )
        });
        let runtime = create_network_runtime().unwrap();
        let client = Client::builder().no_proxy().build().unwrap();
        let response = runtime.block_on(send_with_retries(&client, &url, b"")).unwrap();
        assert_eq!(response.status, StatusCode::BAD_REQUEST);
        let [_, throttled_time, retry_time] = server.join().unwrap();
        assert!(retry_time - throttled_time >= Duration::from_secs(1));
    }
}
