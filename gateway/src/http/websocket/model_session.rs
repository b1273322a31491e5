//! Checks and records the messages of a WebSocket to a model provider. Each message from the client
//! is an exchange of its own, whose response is the server's messages as server-sent events.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use alibi_schemas::network::ModelApi;
use hyper::StatusCode;

use crate::error::Denial;
use crate::http::exchange::{BodyDirection, HttpExchange};
use crate::http::inspection::check_request_content;
use crate::limits::MAX_OPEN_TURN_COUNT;
use crate::mutex::lock_mutex;
use crate::policy_handle::PolicyHandle;
use crate::provider::{JsonObject, ProviderEndpoint};

const TERMINAL_MESSAGE_TYPES: [&str; 6] = [
    "response.completed",
    "response.failed",
    "response.incomplete",
    "response.cancelled",
    "response.done",
    "error",
];

pub struct ModelSession {
    policy: Arc<PolicyHandle>,
    endpoint: ProviderEndpoint,
    handshake: Arc<HttpExchange>,
    message_count: AtomicU64,
    /// The exchanges that can still get messages from the server, oldest first.
    open_turns: Mutex<VecDeque<Turn>>,
}

struct Turn {
    /// The Responses API processes the requests of each `stream_id` in order.
    stream_id: Option<String>,
    exchange: HttpExchange,
}

impl ModelSession {
    pub fn new(
        policy: Arc<PolicyHandle>,
        endpoint: ProviderEndpoint,
        handshake: Arc<HttpExchange>,
    ) -> Self {
        Self { policy, endpoint, handshake, message_count: 0.into(), open_turns: Mutex::default() }
    }

    /// Returns after the message's `request` event is in the store, so that it may be sent.
    /// `on_allowed` is called with its exchange.
    pub async fn authorize_client_message<T>(
        &self,
        message: &[u8],
        on_allowed: impl FnOnce(&HttpExchange) -> T,
    ) -> Result<T, Denial> {
        let exchange = self.start_exchange().await;
        exchange.observe_chunk(BodyDirection::Request, message);
        let policy = self.policy.get_snapshot();
        if let Err(denial) = check_request_content(&policy, &exchange, self.endpoint, Ok(message)) {
            exchange.mark_denied(&denial.rule);
            exchange.set_status(StatusCode::FORBIDDEN);
            exchange.mark_complete();
            return Err(denial);
        }
        exchange.commit_request(Some(message.len() as u64)).await;
        let MessageSummary { message_type, stream_id, .. } = MessageSummary::from_message(message);
        let result = on_allowed(&exchange);
        self.open_turn(Turn { stream_id, exchange }, message_type == "response.create");
        Ok(result)
    }

    /// `is_redacted` is whether a secret was masked in `message`.
    pub async fn record_server_message(&self, message: &[u8], is_redacted: bool) {
        let MessageSummary { stream_id, is_terminal, .. } = MessageSummary::from_message(message);
        let record = |exchange: &HttpExchange| {
            // A line break in JSON can only be whitespace.
            let line = message.iter().map(|byte| if b"\r\n".contains(byte) { b' ' } else { *byte });
            let event: Vec<_> = b"data: ".iter().copied().chain(line).chain(*b"\n\n").collect();
            exchange.set_status(StatusCode::SWITCHING_PROTOCOLS);
            exchange.observe_chunk(BodyDirection::Response, &event);
            if is_redacted {
                exchange.mark_redacted();
            }
            if is_terminal {
                exchange.mark_complete();
            }
        };
        {
            let mut turns = lock_mutex(&self.open_turns);
            if let Some(index) = turns.iter().position(|turn| turn.stream_id == stream_id) {
                record(&turns[index].exchange);
                if is_terminal {
                    turns.remove(index);
                }
                return;
            }
        }
        let exchange = self.start_exchange().await;
        record(&exchange);
        if !is_terminal {
            self.open_turn(Turn { stream_id, exchange }, false);
        }
    }

    async fn start_exchange(&self) -> HttpExchange {
        self.handshake.flow().event_queue.wait_for_capacity().await;
        self.handshake.start_message(self.message_count.fetch_add(1, Relaxed) + 1)
    }

    /// Only the Responses API pairs requests with responses. In the other APIs, a turn lasts until
    /// the next one starts.
    fn open_turn(&self, turn: Turn, is_response_request: bool) {
        let is_responses_api = self.endpoint.api == Some(ModelApi::OpenAiResponses);
        let mut turns = lock_mutex(&self.open_turns);
        if !(is_responses_api && is_response_request) {
            turn.exchange.set_status(StatusCode::SWITCHING_PROTOCOLS);
            turn.exchange.mark_complete();
            if is_responses_api {
                return;
            }
            turns.clear();
        }
        if turns.len() == MAX_OPEN_TURN_COUNT {
            turns.pop_front();
        }
        turns.push_back(turn);
    }
}

#[derive(Default)]
struct MessageSummary {
    message_type: String,
    stream_id: Option<String>,
    /// Whether it is the last message of the server's turn.
    is_terminal: bool,
}

impl MessageSummary {
    fn from_message(message: &[u8]) -> Self {
        let Ok(object) = JsonObject::from_bytes(message) else { return Self::default() };
        let message_type = object.get_text("type").ok().flatten().unwrap_or_default();
        let gemini_content = object.get_object("servercontent").ok().flatten();
        let is_terminal = TERMINAL_MESSAGE_TYPES.contains(&message_type.as_str())
            || gemini_content
                .is_some_and(|content| content.keys().any(|key| key == "turncomplete"));
        Self { message_type, stream_id: object.get_text("streamid").ok().flatten(), is_terminal }
    }
}
