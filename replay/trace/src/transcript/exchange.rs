//! The request and response pairs that the gateway recorded for a model API.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use alibi_schemas::network::{HttpEvent, HttpPayload};
use alibi_schemas::{ProcessKey, ToolCall, TraceItem};
use indexmap::IndexMap;

use crate::error::TraceError;
use crate::parsed_trace::ParsedTrace;
use crate::script_scope::ScriptScope;
use crate::traffic::{read_response, read_response_turn};
use crate::turns::ModelTurn;

/// Returns the stored body with the given hash, or `None` if it was omitted or deleted.
pub type ReadBody<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

/// Whether the bodies of one model request could be parsed.
#[derive(Clone, Copy, Debug)]
pub struct ExchangeStatus {
    /// The `seq` of the `http` event.
    pub seq: u64,
    /// The process that sent the request.
    pub requester: Option<ProcessKey>,
    /// Why the response that the agent received is not completely known.
    pub response_error: Option<ModelBodyError>,
    /// Why the tool results that the request may contain are not known.
    pub request_error: Option<ModelBodyError>,
}

/// Why a request or response body cannot be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ModelBodyError {
    Missing,
    Truncated,
    Unparsable,
}

pub struct ModelExchange {
    pub status: ExchangeStatus,
    pub request: HttpPayload,
    /// The user messages since the previous response.
    pub prompts: Vec<TraceItem>,
    /// Empty if the request failed.
    pub response_items: Vec<TraceItem>,
    /// The results of the calls in `response_items`, extracted from later requests.
    pub results: Vec<TraceItem>,
    response_hash: Option<String>,
    /// Parsed on first use, because the diff does not need it.
    turn: OnceLock<Box<ModelTurn>>,
}

impl ModelExchange {
    /// Returns an empty turn if the response cannot be read. `status` has the reason.
    pub fn load_turn(&self, read_body: ReadBody<'_>) -> &ModelTurn {
        self.turn.get_or_init(|| {
            let body = self.response_hash.as_deref().and_then(read_body);
            Box::new(body.and_then(|body| read_response_turn(&body).ok()).unwrap_or_default())
        })
    }

    pub fn list_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.response_items.iter().filter_map(|item| match item {
            TraceItem::ToolCall(call) => Some(call),
            _ => None,
        })
    }

    /// Returns the calls in `response_items` that have no result.
    pub fn find_pending_calls(&self) -> impl Iterator<Item = &ToolCall> {
        let result_ids = self.results.iter().filter_map(|item| match item {
            TraceItem::ToolResult(result) => Some(&result.id),
            _ => None,
        });
        let result_ids: HashSet<_> = result_ids.collect();
        self.list_calls().filter(move |call| !result_ids.contains(&call.id))
    }
}

/// The exchanges of a run, in event order.
#[derive(Default)]
pub struct ExchangeLog {
    pub exchanges: Vec<ModelExchange>,
    /// The call ids in all responses, before deduplication.
    pub call_ids: HashSet<String>,
    /// The Codex code-mode scripts by call id, oldest first.
    pub scripts: IndexMap<String, Arc<ScriptScope>>,
}

impl ExchangeLog {
    pub fn add_exchange(
        &mut self,
        seq: u64,
        requester: Option<ProcessKey>,
        http: &HttpEvent,
        read_body: ReadBody<'_>,
    ) {
        let (response, response_error) = parse_response(http, read_body);
        self.scripts.extend(response.scripts);
        let mut response_items =
            Vec::from_iter(response.items.into_iter().map(|located_item| located_item.item));
        for item in &mut response_items {
            // Some models omit call ids, or give every call the same id.
            if let TraceItem::ToolCall(call) = item
                && !self.call_ids.insert(call.id.clone())
            {
                call.id = format!("{}@{seq}", call.id);
            }
        }
        self.exchanges.push(ModelExchange {
            status: ExchangeStatus { seq, requester, response_error, request_error: None },
            request: http.request.clone(),
            prompts: Vec::new(),
            response_items,
            results: Vec::new(),
            response_hash: http.response.stored_hash.clone(),
            turn: OnceLock::new(),
        });
    }

    /// Returns `false` for a call inside a script, because the model receives only the result of
    /// the script itself.
    pub fn expects_result(&self, call_id: &str) -> bool {
        let script_id = ScriptScope::get_script_id(call_id);
        !self.scripts.contains_key(script_id) || call_id == ScriptScope::format_call_id(script_id)
    }
}

/// Parses the response that the agent received. A failed request has no items and no body error.
fn parse_response(
    http: &HttpEvent,
    read_body: ReadBody<'_>,
) -> (ParsedTrace, Option<ModelBodyError>) {
    let parse_result = match http.status {
        // Older releases stored the raw frames of an entire WebSocket.
        Some(101) if http.websocket_message.is_none() => {
            return (ParsedTrace::default(), Some(ModelBodyError::Unparsable));
        }
        Some(101 | 200..300) => parse_payload(&http.response, read_body, read_response),
        _ => return (ParsedTrace::default(), None),
    };
    match parse_result {
        Ok(trace) if http.response.truncated => (trace, Some(ModelBodyError::Truncated)),
        Ok(trace) if !trace.malformed_lines.is_empty() || trace.unread_call_count > 0 => {
            (trace, Some(ModelBodyError::Unparsable))
        }
        Ok(trace) => (trace, None),
        // The connection failed before the first complete event, so the agent parsed nothing
        // either.
        Err(ModelBodyError::Unparsable) if http.error.is_some() => (ParsedTrace::default(), None),
        Err(body_error) => (ParsedTrace::default(), Some(body_error)),
    }
}

pub fn parse_payload(
    payload: &HttpPayload,
    read_body: ReadBody<'_>,
    parse_body: fn(&[u8]) -> Result<ParsedTrace, TraceError>,
) -> Result<ParsedTrace, ModelBodyError> {
    let body = match &payload.stored_hash {
        Some(hash) => read_body(hash).ok_or(ModelBodyError::Missing)?,
        None if payload.size == 0 => return Ok(ParsedTrace::default()),
        None => return Err(ModelBodyError::Truncated),
    };
    parse_body(&body).map_err(|_| {
        if payload.truncated { ModelBodyError::Truncated } else { ModelBodyError::Unparsable }
    })
}
