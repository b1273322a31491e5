//! Builds and records the events of one request and its response.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use alibi_schemas::error::format_error_chain;
use alibi_schemas::manifest::ApplicationProtocol;
use alibi_schemas::network::{HttpEvent, ModelApi};
use alibi_schemas::provider_tool::ProviderToolUse;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use hyper::{HeaderMap, StatusCode};
use tokio::sync::OwnedSemaphorePermit;

use super::capture::{BodyCapture, CaptureBudget};
use super::response_capture::ResponseCapture;
use super::upload::UploadCapture;
use crate::body::HttpBody;
use crate::control::GatewayEventKind;
use crate::error::BoxError;
use crate::flow::{FlowContext, PolicyCheckId};
use crate::limits::{MAX_MODEL_CAPTURE_BYTES, MAX_RECORDED_TOOL_COUNT, MAX_TOOL_TEXT_BYTES};
use crate::mutex::lock_mutex;
use crate::provider::list_called_tools;
use crate::redact::Redactor;

#[derive(Clone, Copy, PartialEq)]
pub enum BodyDirection {
    Request,
    Response,
}

/// The state that a request body and its response body share. Dropping the last reference records
/// the `http` event, so a cancelled request also produces one.
pub struct HttpExchange {
    flow: Arc<FlowContext>,
    protocol: ApplicationProtocol,
    start_time: Instant,
    capture_budget: Arc<CaptureBudget>,
    state: Mutex<ExchangeState>,
    _request_slot: Option<OwnedSemaphorePermit>,
}

#[derive(Default)]
struct ExchangeState {
    event: HttpEvent,
    request_capture: BodyCapture,
    upload_capture: Option<UploadCapture>,
    response_capture: BodyCapture,
    /// Stores a response that is not model traffic.
    stored_response: Option<ResponseCapture>,
    is_complete: bool,
    policy_check_id: Option<PolicyCheckId>,
}

impl ExchangeState {
    fn capture_mut(&mut self, direction: BodyDirection) -> &mut BodyCapture {
        match direction {
            BodyDirection::Request => &mut self.request_capture,
            BodyDirection::Response => &mut self.response_capture,
        }
    }
}

impl HttpExchange {
    pub fn new(
        flow: Arc<FlowContext>,
        protocol: ApplicationProtocol,
        method: &str,
        path_and_query: &str,
        capture_budget: Arc<CaptureBudget>,
        request_slot: Option<OwnedSemaphorePermit>,
    ) -> Self {
        let (path, query) = match path_and_query.split_once('?') {
            Some((path, query)) => (path, Some(query)),
            None => (path_and_query, None),
        };
        let event = HttpEvent {
            flow: flow.id,
            method: flow.redactor.redact_text(method),
            host: flow.target.host.clone(),
            port: flow.target.port,
            tls: protocol == ApplicationProtocol::Https,
            path: path.into(),
            query: query.map(|query| flow.redactor.redact_text(query)),
            program: flow.target.program.clone(),
            ..HttpEvent::default()
        };
        Self {
            flow,
            protocol,
            start_time: Instant::now(),
            capture_budget,
            state: Mutex::new(ExchangeState { event, ..ExchangeState::default() }),
            _request_slot: request_slot,
        }
    }

    pub fn flow(&self) -> &FlowContext {
        &self.flow
    }

    pub fn protocol(&self) -> ApplicationProtocol {
        self.protocol
    }

    /// Starts the exchange of one message on the WebSocket that this request opened.
    pub fn start_message(&self, message_number: u64) -> Self {
        let handshake_event = lock_mutex(&self.state).event.clone();
        let budget = self.capture_budget.clone();
        let exchange =
            Self::new(self.flow.clone(), self.protocol, &handshake_event.method, "", budget, None);
        if let Some(model_api) = handshake_event.api {
            exchange.capture_model_bodies(model_api, &HeaderMap::new());
        }
        exchange.update_event(|event| {
            event.path = handshake_event.path;
            event.query = handshake_event.query;
            event.allowed = true;
            event.rule = handshake_event.rule;
            event.credentials = handshake_event.credentials;
            event.websocket_message = Some(message_number);
        });
        exchange
    }

    /// Records a bounded prefix of `tools`, and returns it with its secrets masked.
    pub fn add_provider_tools(&self, tools: Vec<ProviderToolUse>) -> Vec<ProviderToolUse> {
        let tools = sanitize_provider_tools(tools, &self.flow.redactor);
        self.update_event(|event| event.provider_tools.extend_from_slice(&tools));
        tools
    }

    pub fn update_event(&self, update: impl FnOnce(&mut HttpEvent)) {
        update(&mut lock_mutex(&self.state).event);
    }

    /// The check `policy_check_id` is removed from the flow when this exchange is dropped.
    pub fn mark_allowed(&self, rule: &str, normalized_path: &str, policy_check_id: PolicyCheckId) {
        let mut state = lock_mutex(&self.state);
        state.event.allowed = true;
        state.event.rule = rule.into();
        state.event.path = normalized_path.into();
        state.policy_check_id = Some(policy_check_id);
    }

    pub fn mark_denied(&self, rule: &str) {
        self.update_event(|event| {
            event.allowed = false;
            event.rule = rule.into();
            event.credentials.clear();
        });
    }

    /// Records that a secret was masked in the response.
    pub fn mark_redacted(&self) {
        self.update_event(|event| event.is_redacted = true);
    }

    pub fn mark_complete(&self) {
        lock_mutex(&self.state).is_complete = true;
    }

    pub fn set_status(&self, status: StatusCode) {
        let wait_micros = self.elapsed_micros();
        self.update_event(|event| {
            event.status = Some(status.as_u16());
            event.wait_micros.get_or_insert(wait_micros);
        });
    }

    /// Only the first error is recorded.
    pub fn set_error(&self, message: String) {
        lock_mutex(&self.state).event.error.get_or_insert(message);
    }

    /// Records a `request` event, and waits until it is in the store.
    pub async fn commit_request(&self, declared_size: Option<u64>) {
        static NEXT_REQUEST_ID: AtomicU64 = AtomicU64::new(1);
        let mut request_event = {
            let mut state = lock_mutex(&self.state);
            state.event.id = Some(NEXT_REQUEST_ID.fetch_add(1, Relaxed));
            Box::new(state.event.clone())
        };
        request_event.path = self.flow.redactor.redact_text(&request_event.path);
        request_event.request.size = declared_size.unwrap_or(0);
        self.flow.record_event(GatewayEventKind::Request(request_event));
        self.flow.event_queue.commit_events().await;
    }

    /// A compressed request is stored decoded, so that it can be masked, deduplicated and parsed.
    pub fn capture_model_bodies(&self, model_api: ModelApi, request_headers: &HeaderMap) {
        let mut state = lock_mutex(&self.state);
        state.event.api = Some(model_api);
        state.request_capture.raise_limit(MAX_MODEL_CAPTURE_BYTES);
        state.request_capture.set_encoding(request_headers);
        state.response_capture.raise_limit(MAX_MODEL_CAPTURE_BYTES);
    }

    /// Stores the response's body through `capture`. It must be called before the first chunk.
    pub fn store_response(&self, capture: ResponseCapture) {
        lock_mutex(&self.state).stored_response = Some(capture);
    }

    /// Passes the request's body to `capture`, unless it already has one. It must be called before
    /// that body's first chunk.
    pub fn capture_upload(&self, capture: Option<UploadCapture>) {
        let mut state = lock_mutex(&self.state);
        state.upload_capture = state.upload_capture.take().or(capture);
    }

    pub fn observe_chunk(&self, direction: BodyDirection, chunk: &[u8]) {
        let mut state = lock_mutex(&self.state);
        if let (BodyDirection::Request, Some(capture)) = (direction, &mut state.upload_capture) {
            capture.push_chunk(chunk);
        }
        if let (BodyDirection::Response, Some(capture)) = (direction, &mut state.stored_response) {
            capture.push_chunk(chunk);
        }
        state.capture_mut(direction).push_chunk(chunk, &self.capture_budget);
    }

    /// Wraps `body` so that each of its chunks is passed to [`Self::observe_chunk`].
    pub fn observe_body(self: &Arc<Self>, direction: BodyDirection, body: HttpBody) -> HttpBody {
        let remaining_bytes = if body.is_end_stream() { Some(0) } else { body.size_hint().exact() };
        ObservedBody { body, direction, remaining_bytes, exchange: self.clone() }.boxed_unsync()
    }

    fn elapsed_micros(&self) -> u64 {
        self.start_time.elapsed().as_micros().try_into().unwrap_or(u64::MAX)
    }

    fn format_denial_target(&self, event: &HttpEvent) -> String {
        let scheme = if event.tls { "https" } else { "http" };
        let authority = self.flow.target.format_authority(self.protocol);
        format!("{} {scheme}://{authority}{}", event.method, event.path)
    }
}

impl Drop for HttpExchange {
    fn drop(&mut self) {
        let state = std::mem::take(&mut *lock_mutex(&self.state));
        let flow = &self.flow;
        if let Some(check_id) = state.policy_check_id {
            flow.remove_policy_check(check_id);
        }
        let mut event = state.event;
        let called_tools = list_called_tools(state.response_capture.captured_bytes());
        event.provider_tools.extend(sanitize_provider_tools(called_tools, &flow.redactor));
        event.request = state.request_capture.store_payload(flow, &self.capture_budget);
        event.response = state.response_capture.store_payload(flow, &self.capture_budget);
        if let Some(capture) = state.stored_response {
            capture.store_body(flow, &mut event);
        }
        event.duration_micros = self.elapsed_micros();
        if let Some(capture) = state.upload_capture {
            capture.finish(flow, &mut event);
        }
        event.path = flow.redactor.redact_text(&event.path);
        event.error = match event.error {
            Some(error) => Some(flow.redactor.redact_text(&error)),
            None => (!state.is_complete).then(|| flow.describe_interruption().into()),
        };
        let denial =
            (!event.allowed).then(|| (self.format_denial_target(&event), event.rule.clone()));
        flow.record_event(GatewayEventKind::Http(event.into()));
        if let Some((target, rule)) = denial {
            flow.record_denial("http", target, &rule);
        }
    }
}

fn sanitize_provider_tools(
    mut tools: Vec<ProviderToolUse>,
    redactor: &Redactor,
) -> Vec<ProviderToolUse> {
    tools.truncate(MAX_RECORDED_TOOL_COUNT);
    for text in
        tools.iter_mut().flat_map(|tool| [&mut tool.name].into_iter().chain(&mut tool.target))
    {
        *text = redactor.redact_text(text);
        text.truncate(text.floor_char_boundary(MAX_TOOL_TEXT_BYTES));
    }
    tools
}

struct ObservedBody {
    body: HttpBody,
    direction: BodyDirection,
    /// Detects completion, because hyper does not poll a body of known length for its end.
    remaining_bytes: Option<u64>,
    exchange: Arc<HttpExchange>,
}

impl Body for ObservedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let flow = self.exchange.flow();
        if flow.cancellation.is_cancelled() {
            return Poll::Ready(Some(Err(flow.describe_interruption().into())));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        match frame.as_ref().map(|frame| frame.as_ref().map(Frame::data_ref)) {
            Some(Ok(Some(chunk))) => {
                self.exchange.observe_chunk(self.direction, chunk);
                self.remaining_bytes = self
                    .remaining_bytes
                    .map(|remaining_bytes| remaining_bytes.saturating_sub(chunk.len() as u64));
            }
            Some(Err(error)) => self.exchange.set_error(format_error_chain(&**error)),
            Some(Ok(None)) | None => {
                self.remaining_bytes = Some(0);
                // Request trailers are dropped, because they would bypass the header checks.
                if self.direction == BodyDirection::Request {
                    return Poll::Ready(None);
                }
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for ObservedBody {
    fn drop(&mut self) {
        let has_ended = self.remaining_bytes == Some(0) || self.body.is_end_stream();
        if self.direction == BodyDirection::Response && has_ended {
            self.exchange.mark_complete();
        }
    }
}
