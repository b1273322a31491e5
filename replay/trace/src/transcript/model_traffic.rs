//! The conversation between the agent and the model, as the gateway recorded it.

use std::collections::HashSet;
use std::sync::Arc;

use alibi_schemas::network::HttpEvent;
use alibi_schemas::{ProcessKey, TraceItem};
use indexmap::IndexMap;

use super::entry::TranscriptEntry;
use super::exchange::{ExchangeLog, ExchangeStatus, ModelBodyError, ReadBody};
use super::request_history::extract_request_items;
use super::turn_merge::TrafficTurn;
use crate::script_scope::ScriptScope;

/// The prompts, responses and tool results in a run's requests to model APIs.
#[derive(Clone, Debug, Default)]
pub struct ModelTraffic {
    pub entries: Vec<TranscriptEntry>,
    /// For each of `entries`, the process that sent the request.
    pub requesters: Vec<Option<ProcessKey>>,
    /// Every request that was sent to a model, including failed requests.
    pub exchanges: Vec<ExchangeStatus>,
    /// The Codex code-mode scripts by call id, oldest first.
    pub scripts: IndexMap<String, Arc<ScriptScope>>,
    /// A required body was recorded, but has been deleted or was omitted from the bundle.
    pub lacks_bodies: bool,
}

/// Builds [`ModelTraffic`] incrementally from a run's `http` events.
#[derive(Default)]
pub struct ModelTrafficBuilder {
    log: ExchangeLog,
    /// The number of exchanges that [`Self::find_results`] has processed.
    processed_count: usize,
}

impl ModelTrafficBuilder {
    /// Parses the response of the `http` event `seq`. A request that the gateway denied is ignored.
    pub fn add_exchange(
        &mut self,
        seq: u64,
        requester: Option<ProcessKey>,
        http: &HttpEvent,
        read_body: ReadBody<'_>,
    ) {
        // The messages of a WebSocket have their own events.
        let is_handshake = http.status == Some(101)
            && http.websocket_message.is_none()
            && http.response.stored_hash.is_none()
            && !http.response.truncated;
        if http.allowed && !is_handshake {
            self.log.add_exchange(seq, requester, http, read_body);
        }
    }

    /// Extracts tool results and prompts from the requests that were added since the last call.
    pub fn find_results(&mut self, read_body: ReadBody<'_>) {
        if self.processed_count < self.log.exchanges.len() {
            extract_request_items(&mut self.log, self.processed_count, read_body);
            self.processed_count = self.log.exchanges.len();
        }
    }

    pub(super) fn load_turns(&self, read_body: ReadBody<'_>) -> Vec<TrafficTurn<'_>> {
        let turns = self.log.exchanges.iter().map(|exchange| TrafficTurn {
            seq: exchange.status.seq,
            items: &exchange.response_items,
            turn: exchange.load_turn(read_body).clone(),
        });
        turns.collect()
    }

    /// Returns the traffic so far. Call [`Self::find_results`] first to include the tool results.
    pub fn build(&self) -> ModelTraffic {
        let log = &self.log;
        let mut traffic = ModelTraffic { scripts: log.scripts.clone(), ..ModelTraffic::default() };
        let mut seen_prompts = HashSet::new();
        let mut has_pending_call = false;
        for (index, exchange) in log.exchanges.iter().enumerate() {
            let mut status = exchange.status;
            // An unreadable request cannot hide a result if every earlier call already has one.
            if !has_pending_call {
                status.request_error = None;
                has_pending_call =
                    exchange.find_pending_calls().any(|call| log.expects_result(&call.id));
            }
            traffic.lacks_bodies |= [status.response_error, status.request_error]
                .contains(&Some(ModelBodyError::Missing));
            traffic.exchanges.push(status);

            let mut add_entry = |item: &TraceItem, seq| {
                traffic.entries.push(TranscriptEntry { item: item.clone(), seq: Some(seq) });
                traffic.requesters.push(status.requester);
            };
            for prompt in &exchange.prompts {
                if !matches!(prompt, TraceItem::Message(message) if !seen_prompts.insert(&message.text))
                {
                    add_entry(prompt, status.seq);
                }
            }
            for item in &exchange.response_items {
                add_entry(item, status.seq);
            }
            let next_exchange = log.exchanges.get(index + 1).unwrap_or(exchange);
            for result in &exchange.results {
                add_entry(result, next_exchange.status.seq);
            }
        }
        traffic
    }
}
