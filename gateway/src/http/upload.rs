//! Captures the body of a request that is not model traffic. A masked prefix is stored, and the run
//! process receives a longer one, which it searches for workspace files and then discards.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use aho_corasick::BuildError;
use alibi_schemas::ProcessKey;
use alibi_schemas::network::HttpEvent;
use alibi_secrets::redact_keeping_length;
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::CONTENT_ENCODING;

use super::content_encoding::decode_bytes;
use super::frame_payloads::join_frame_payloads;
use crate::credentials::ResolvedCredential;
use crate::flow::FlowContext;
use crate::limits::{
    MAX_IN_FLIGHT_UPLOAD_BYTES, MAX_SEARCHED_UPLOAD_BYTES, MAX_STORED_UPLOAD_BYTES,
    MAX_TOTAL_DENIED_CAPTURE_BYTES, MAX_TOTAL_UPLOAD_BYTES,
};
use crate::provider::ProviderEndpoint;
use crate::redact::Redactor;

/// The bytes after the stored prefix that are masked with it, so that a credential across its end
/// is recognised. The longest is a private key, or a percent-encoded secret.
const MASKING_MARGIN_BYTES: usize = 32 << 10;
/// The store rounds the size of each body up to a disk block.
const DISK_BLOCK_BYTES: usize = 4096;
const GZIP_SIGNATURE: &[u8] = &[0x1f, 0x8b];

/// The budgets and the masks that all uploads of a run share.
pub struct UploadStore {
    placeholder_redactor: Redactor,
    /// Returned when an exchange ends.
    buffer_budget: AtomicUsize,
    allowed_storage_budget: AtomicUsize,
    /// Separate, so that denied requests cannot displace those that left.
    denied_storage_budget: AtomicUsize,
    stores_bodies: bool,
    /// The sender of the run's first model request.
    agent_process: OnceLock<Option<ProcessKey>>,
}

impl UploadStore {
    /// With a `max_total_bytes` of 0, bodies are searched but not stored.
    pub fn new(
        credentials: &[ResolvedCredential],
        max_total_bytes: u64,
    ) -> Result<Self, BuildError> {
        let placeholders: Vec<_> =
            credentials.iter().map(|credential| credential.placeholder.as_str()).collect();
        Ok(Self {
            placeholder_redactor: Redactor::from_secrets(&placeholders)?,
            buffer_budget: MAX_IN_FLIGHT_UPLOAD_BYTES.into(),
            allowed_storage_budget: (max_total_bytes.min(MAX_TOTAL_UPLOAD_BYTES as u64) as usize)
                .into(),
            denied_storage_budget: MAX_TOTAL_DENIED_CAPTURE_BYTES.into(),
            stores_bodies: max_total_bytes > 0,
            agent_process: OnceLock::new(),
        })
    }

    /// Returns `None` for the agent's model requests, which are stored with their responses. Each
    /// repeats the conversation, so searching them would take quadratic time.
    pub fn start_capture(
        self: &Arc<Self>,
        flow: &FlowContext,
        endpoint: Option<ProviderEndpoint>,
        format: UploadFormat,
    ) -> Option<UploadCapture> {
        let is_model_request = endpoint.is_some_and(|endpoint| endpoint.api.is_some());
        if is_model_request {
            self.agent_process.get_or_init(|| flow.process());
        }
        let is_from_agent = endpoint.is_some() && self.agent_process.get() == Some(&flow.process());
        // Each message on a provider's WebSocket is an exchange of its own.
        let is_model_session = endpoint.is_some() && matches!(format, UploadFormat::WebSocket);
        (!is_model_session && !(is_model_request && is_from_agent)).then(|| UploadCapture {
            store: self.clone(),
            format,
            is_stored: self.stores_bodies && !is_model_request,
            is_searched: !is_from_agent,
            bytes: Vec::new(),
            is_truncated: false,
        })
    }

    /// Returns the size of the prefix of a body of `byte_count` bytes that may be stored.
    fn reserve_storage(&self, byte_count: usize, is_allowed: bool) -> usize {
        let budget =
            if is_allowed { &self.allowed_storage_budget } else { &self.denied_storage_budget };
        let requested_bytes = byte_count.min(MAX_STORED_UPLOAD_BYTES);
        let charged_bytes = requested_bytes.next_multiple_of(DISK_BLOCK_BYTES);
        let available_bytes = budget.update(Relaxed, Relaxed, |remaining_bytes| {
            remaining_bytes.saturating_sub(charged_bytes)
        });
        requested_bytes.min(available_bytes)
    }
}

/// How the bytes that the sandbox sends represent the content.
pub enum UploadFormat {
    Plain,
    /// The request's `Content-Encoding` headers.
    Compressed(HeaderMap),
    WebSocket,
}

impl UploadFormat {
    pub fn from_headers(headers: &HeaderMap) -> Self {
        let values = headers.get_all(CONTENT_ENCODING).iter();
        let encoding_headers: HeaderMap =
            values.map(|value| (CONTENT_ENCODING, value.clone())).collect();
        if encoding_headers.is_empty() { Self::Plain } else { Self::Compressed(encoding_headers) }
    }
}

pub struct UploadCapture {
    store: Arc<UploadStore>,
    format: UploadFormat,
    is_stored: bool,
    is_searched: bool,
    bytes: Vec<u8>,
    /// Whether the body continues after `bytes`.
    is_truncated: bool,
}

impl UploadCapture {
    pub fn push_chunk(&mut self, chunk: &[u8]) {
        if self.is_truncated {
            return;
        }
        let requested_bytes = chunk.len().min(MAX_SEARCHED_UPLOAD_BYTES - self.bytes.len());
        let available_bytes =
            self.store.buffer_budget.update(Relaxed, Relaxed, |remaining_bytes| {
                remaining_bytes.saturating_sub(requested_bytes)
            });
        let captured_bytes = requested_bytes.min(available_bytes);
        self.bytes.extend(&chunk[..captured_bytes]);
        self.is_truncated = captured_bytes < chunk.len();
    }

    /// Sends the body to the run process, and sets the fields of `event` that describe the stored
    /// copy. `event` must be the next event that is recorded.
    pub fn finish(self, flow: &FlowContext, event: &mut HttpEvent) {
        let Self { store, format, is_stored, is_searched, bytes, is_truncated } = self;
        store.buffer_budget.fetch_add(bytes.len(), Relaxed);
        let max_decoded_bytes = MAX_STORED_UPLOAD_BYTES + MASKING_MARGIN_BYTES;
        let sent_bytes = Bytes::from(bytes);
        let mut is_content_truncated = is_truncated;
        let content = match format {
            UploadFormat::Plain => sent_bytes.clone(),
            UploadFormat::WebSocket => join_frame_payloads(&sent_bytes).into(),
            UploadFormat::Compressed(headers) => {
                let decoded_body = decode_bytes(headers, sent_bytes.clone(), max_decoded_bytes);
                is_content_truncated |=
                    decoded_body.as_ref().is_some_and(|body| body.len() > max_decoded_bytes);
                decoded_body.map_or(sent_bytes.clone(), Bytes::from)
            }
        };
        if content.is_empty() && !is_truncated {
            return;
        }
        if is_stored {
            let stored_bytes = store.reserve_storage(content.len(), event.allowed);
            event.request.truncated = is_content_truncated || stored_bytes < content.len();
            if stored_bytes > 0 {
                let prefix = &content[..content.len().min(stored_bytes + MASKING_MARGIN_BYTES)];
                let prefix = flow.redactor.redact_bytes(prefix);
                let prefix = store.placeholder_redactor.redact_bytes(&prefix);
                let masked_body = &redact_keeping_length(&prefix)[..stored_bytes];
                flow.event_queue.push_body(masked_body);
                event.request.stored_hash = Some(blake3::hash(masked_body).to_string());
            }
        }
        // The run process inflates gzip itself, so that traffic does not wait for that.
        if is_searched && sent_bytes.starts_with(GZIP_SIGNATURE) {
            flow.event_queue.push_upload(&sent_bytes, is_truncated);
        } else if is_searched {
            flow.event_queue.push_upload(&content, is_content_truncated);
        }
    }
}
