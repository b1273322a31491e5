//! Measures and hashes one body, and captures a bounded prefix of it for the store.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use alibi_schemas::network::HttpPayload;
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::CONTENT_ENCODING;

use super::content_encoding::decode_bytes;
use crate::flow::FlowContext;
use crate::limits::MAX_IN_FLIGHT_CAPTURE_BYTES;

/// The number of bytes of model traffic that can still be captured, over all requests of a run. An
/// exchange returns its bytes when it ends.
pub struct CaptureBudget(AtomicUsize);

impl Default for CaptureBudget {
    fn default() -> Self {
        Self(MAX_IN_FLIGHT_CAPTURE_BYTES.into())
    }
}

impl CaptureBudget {
    fn try_reserve(&self, byte_count: usize) -> bool {
        let subtract_bytes = |remaining_bytes: usize| remaining_bytes.checked_sub(byte_count);
        self.0.try_update(Relaxed, Relaxed, subtract_bytes).is_ok()
    }
}

#[derive(Default)]
pub struct BodyCapture {
    total_bytes: u64,
    hasher: Option<Box<blake3::Hasher>>,
    /// Zero if the body is only measured and hashed.
    max_capture_bytes: usize,
    captured_bytes: Vec<u8>,
    /// The `Content-Encoding` headers of a compressed body.
    encoding_headers: Option<HeaderMap>,
}

impl BodyCapture {
    /// Raises the capture limit to `max_bytes`. It must be called before the first chunk.
    pub fn raise_limit(&mut self, max_bytes: usize) {
        self.max_capture_bytes = self.max_capture_bytes.max(max_bytes);
    }

    /// Makes [`Self::store_payload`] decode the body by the `Content-Encoding` in `headers`.
    pub fn set_encoding(&mut self, headers: &HeaderMap) {
        let values = headers.get_all(CONTENT_ENCODING).iter();
        let encoding_headers: HeaderMap =
            values.map(|value| (CONTENT_ENCODING, value.clone())).collect();
        self.encoding_headers = (!encoding_headers.is_empty()).then_some(encoding_headers);
    }

    pub fn captured_bytes(&self) -> &[u8] {
        &self.captured_bytes
    }

    pub fn push_chunk(&mut self, chunk: &[u8], budget: &CaptureBudget) {
        let is_contiguous = self.captured_bytes.len() as u64 == self.total_bytes;
        let capture_length = chunk.len().min(self.max_capture_bytes - self.captured_bytes.len());
        if is_contiguous && budget.try_reserve(capture_length) {
            self.captured_bytes.extend(&chunk[..capture_length]);
        }
        self.total_bytes += chunk.len() as u64;
        self.hasher.get_or_insert_default().update(chunk);
    }

    /// Sends the redacted capture to the run process, and returns the body's sizes and hashes.
    pub fn store_payload(self, flow: &FlowContext, budget: &CaptureBudget) -> HttpPayload {
        budget.0.fetch_add(self.captured_bytes.len(), Relaxed);
        let max_bytes = self.max_capture_bytes;
        let mut is_truncated =
            max_bytes > 0 && (self.captured_bytes.len() as u64) < self.total_bytes;
        let mut content = Bytes::from(self.captured_bytes);
        if let Some(headers) = self.encoding_headers
            && let Some(decoded_body) = decode_bytes(headers, content.clone(), max_bytes)
        {
            is_truncated |= decoded_body.len() > max_bytes;
            content = decoded_body.into();
            content.truncate(max_bytes);
        }
        let mut stored_hash = None;
        if !content.is_empty() {
            let redacted_content = flow.redactor.redact_bytes(&content);
            flow.event_queue.push_body(&redacted_content);
            stored_hash = Some(blake3::hash(&redacted_content).to_hex().to_string());
        }
        let hasher = self.hasher.filter(|_| self.total_bytes > 0);
        let hash = hasher.map(|hasher| hasher.finalize().to_hex().to_string());
        HttpPayload { size: self.total_bytes, hash, stored_hash, truncated: is_truncated }
    }
}
