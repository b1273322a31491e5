//! Stores what a rerun needs of a response: some of its headers and, within a budget, its body.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use alibi_schemas::network::HttpEvent;
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, HeaderValue};

use super::content_encoding::decode_bytes;
use super::issued_credentials::may_issue_credential;
use crate::flow::FlowContext;
use crate::limits::{MAX_STORED_HEADER_BYTES, MAX_STORED_RESPONSE_BYTES};

/// An allowlist, because events cannot be deleted, and other headers can carry sessions or accounts.
const STORED_HEADERS: [&str; 21] = [
    "accept-ranges",
    "content-disposition",
    "content-encoding",
    "content-length",
    "content-range",
    "content-type",
    "docker-content-digest",
    "etag",
    "grpc-status",
    "last-modified",
    "link",
    "location",
    "retry-after",
    "sec-websocket-protocol",
    "www-authenticate",
    "x-checksum-sha1",
    "x-linked-etag",
    "x-linked-size",
    "x-reasoning-included",
    "x-repo-commit",
    "x-should-retry",
];
/// Each stored body occupies at least one disk block.
const MIN_CHARGED_BYTES: u64 = 4096;

pub fn select_stored_headers(headers: &HeaderMap) -> Vec<(String, String)> {
    let values = STORED_HEADERS.iter().filter_map(|name| {
        let value = headers.get(*name)?.to_str().ok()?;
        (value.len() <= MAX_STORED_HEADER_BYTES).then(|| (name.to_string(), value.into()))
    });
    values.collect()
}

/// The number of response bytes that a run can still store.
pub struct ResponseBudget(AtomicU64);

impl ResponseBudget {
    pub fn new(max_bytes: u64) -> Self {
        Self(max_bytes.into())
    }

    pub fn is_exhausted(&self) -> bool {
        self.0.load(Relaxed) < MIN_CHARGED_BYTES
    }
}

/// Buffers one response body. A body that exceeds a limit is not stored at all, since a rerun
/// cannot use a part of it.
pub struct ResponseCapture {
    budget: Arc<ResponseBudget>,
    charged_bytes: u64,
    /// `None` after a limit was exceeded.
    bytes: Option<Vec<u8>>,
    /// The `Content-Encoding` to decode, so that exports can mask the body.
    encoding: Option<HeaderValue>,
}

impl ResponseCapture {
    pub fn new(budget: Arc<ResponseBudget>, min_size: u64, encoding: Option<HeaderValue>) -> Self {
        let bytes = (min_size <= MAX_STORED_RESPONSE_BYTES as u64).then(Vec::new);
        Self { budget, charged_bytes: 0, bytes, encoding }
    }

    pub fn push_chunk(&mut self, chunk: &[u8]) {
        let Some(mut bytes) = self.bytes.take() else { return };
        if self.try_charge(bytes.len() + chunk.len()) {
            bytes.extend_from_slice(chunk);
            self.bytes = Some(bytes);
        }
    }

    /// Raises this body's share of the budget to `total_bytes`, or else returns all of it.
    fn try_charge(&mut self, total_bytes: usize) -> bool {
        let added_bytes =
            (total_bytes as u64).max(MIN_CHARGED_BYTES).saturating_sub(self.charged_bytes);
        let reserve = |remaining_bytes: u64| remaining_bytes.checked_sub(added_bytes);
        let is_charged = total_bytes <= MAX_STORED_RESPONSE_BYTES
            && self.budget.0.try_update(Relaxed, Relaxed, reserve).is_ok();
        if is_charged {
            self.charged_bytes += added_bytes;
        } else {
            self.budget.0.fetch_add(std::mem::take(&mut self.charged_bytes), Relaxed);
        }
        is_charged
    }

    /// Sends the body to the run process, and sets its hash in `event`.
    pub fn store_body(mut self, flow: &FlowContext, event: &mut HttpEvent) {
        let mut content = self.bytes.take().map(Bytes::from);
        if let (Some(encoding), Some(encoded_bytes)) = (self.encoding.take(), &content)
            && !encoded_bytes.is_empty()
            && let Some(decoded_bytes) = decode_content(encoding, encoded_bytes)
        {
            content = self.try_charge(decoded_bytes.len()).then(|| decoded_bytes.into());
            if let Some(headers) = &mut event.response_headers {
                headers.retain(|(name, _)| name != CONTENT_ENCODING.as_str());
            }
        }
        match content {
            Some(content) if content.is_empty() => {}
            Some(content) if must_withhold_body(event, &content) => {
                self.budget.0.fetch_add(self.charged_bytes, Relaxed);
                event.response.truncated = true;
            }
            Some(content) => {
                let redacted_content = flow.redactor.redact_bytes(&content);
                flow.event_queue.push_response_body(&redacted_content);
                event.response.stored_hash = Some(blake3::hash(&redacted_content).to_string());
            }
            None => event.response.truncated = event.response.size > 0,
        }
    }
}

fn decode_content(encoding: HeaderValue, content: &Bytes) -> Option<Vec<u8>> {
    let headers = HeaderMap::from_iter([(CONTENT_ENCODING, encoding)]);
    decode_bytes(headers, content.clone(), MAX_STORED_RESPONSE_BYTES)
}

/// A `body` that is stored encoded is decoded for the search, and is withheld if that fails.
fn must_withhold_body(event: &HttpEvent, body: &Bytes) -> bool {
    // A redirect's body repeats its `location`, which is stored, and a rerun must follow it.
    if event.status.is_some_and(|status| status / 100 == 3) {
        return false;
    }
    let has_credential = |body: &[u8]| may_issue_credential(&event.method, &event.path, body);
    let mut headers = event.response_headers.iter().flatten();
    let Some((_, encoding)) = headers.find(|(name, _)| name == CONTENT_ENCODING.as_str()) else {
        return has_credential(body);
    };
    let decoded_body = encoding.parse().ok().and_then(|encoding| decode_content(encoding, body));
    decoded_body.is_none_or(|decoded_body| has_credential(&decoded_body))
}
