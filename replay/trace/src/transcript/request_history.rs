//! Extracts tool results and user prompts from the conversation history in model requests.
//!
//! Each request repeats the content of the earlier requests in its conversation. Requests are
//! visited newest first, and a request that a later one repeats is not read. The number of bytes
//! read is therefore proportional to the conversation length, not to the number of requests.

use std::collections::{BTreeMap, HashMap, HashSet};

use alibi_schemas::network::HttpPayload;
use alibi_schemas::{MessageRole, ToolCall, ToolResult, TraceItem};

use super::exchange::{ExchangeLog, ModelBodyError, ReadBody, parse_payload};
use crate::describe;
use crate::parsed_trace::ParsedTrace;
use crate::script_scope::ScriptScope;
use crate::traffic::read_request;

/// Claude Code and OpenCode replace old results with this text. An earlier request has the
/// original.
const CLEARED_OUTPUT: &str = "[Old tool result content cleared]";
/// The prefix of the id that the trace builder generates for a call that has none.
const GENERATED_ID_PREFIX: &str = "call-";

/// Identifies a response item in the history of a later request.
#[derive(PartialEq, Eq, Hash)]
enum ResponseKey {
    CallId(String),
    CallSignature(String),
    TextHash(blake3::Hash),
}

/// One model response in the history of a request, with the prompts that precede it.
#[derive(Default)]
struct ConversationTurn {
    prompts: Vec<TraceItem>,
    /// Empty for the last turn, whose response the request is for.
    response_keys: Vec<ResponseKey>,
}

#[derive(Default)]
struct ConversationHistory {
    turns: Vec<ConversationTurn>,
    /// Each result with the signature of its call. That is `None` if the provider stores the
    /// history and the request omits the call.
    results: Vec<(Option<String>, ToolResult)>,
}

/// The calls that have no result.
#[derive(Default)]
struct PendingCalls {
    /// The exchange index and id of each call, oldest first.
    calls_by_signature: HashMap<String, Vec<(usize, String)>>,
    signatures_by_id: HashMap<String, String>,
    /// By exchange index, the non-zero number of calls that still expect a result.
    counts_by_exchange: BTreeMap<usize, usize>,
}

/// Reads the requests from `first_new_index` on, and stores their results and prompts in `log`.
pub fn extract_request_items(
    log: &mut ExchangeLog,
    first_new_index: usize,
    read_body: ReadBody<'_>,
) {
    let mut pending_calls = collect_pending_calls(log);
    let exchange_indexes = index_responses(log);
    let mut repeated_indexes = HashSet::new();
    let mut seen_hashes = HashSet::new();
    for index in (first_new_index..log.exchanges.len()).rev() {
        let request = &log.exchanges[index].request;
        let has_pending_call = pending_calls.counts_by_exchange.range(..index).next().is_some();
        let is_retried =
            request.stored_hash.is_some() && seen_hashes.contains(&request.stored_hash);
        let is_required = !is_retried && (has_pending_call || is_turn_start(log, index));
        let is_repeated = repeated_indexes.contains(&index);
        if is_required || is_repeated {
            seen_hashes.insert(request.stored_hash.clone());
        }
        if !is_required || is_repeated {
            continue;
        }
        let history = match parse_history(request, read_body) {
            Ok(history) => history,
            Err(body_error) => {
                log.exchanges[index].status.request_error = Some(body_error);
                continue;
            }
        };
        for (signature, result) in history.results.into_iter().rev() {
            assign_result(log, &mut pending_calls, index, signature, result);
        }

        let mut previous_index = None;
        for ConversationTurn { prompts, response_keys } in history.turns {
            if response_keys.is_empty() {
                log.exchanges[index].prompts.extend(prompts);
                continue;
            }
            let turn_index = response_keys.iter().find_map(|key| *exchange_indexes.get(key)?);
            // If the previous turn has all its results, this turn's request adds no information.
            if let Some(turn_index) = turn_index
                && (first_new_index..index).contains(&turn_index)
                && let Some(previous_index) = previous_index
                && previous_index < turn_index
                && !pending_calls.counts_by_exchange.contains_key(&previous_index)
                && repeated_indexes.insert(turn_index)
                && is_turn_start(log, turn_index)
            {
                log.exchanges[turn_index].prompts = prompts;
            }
            previous_index = turn_index;
        }
    }
}

/// Returns whether the exchange at `index` has a response, and the preceding response has no tool
/// call.
fn is_turn_start(log: &ExchangeLog, index: usize) -> bool {
    !log.exchanges[index].response_items.is_empty()
        && log.exchanges[..index]
            .iter()
            .rfind(|exchange| !exchange.response_items.is_empty())
            .is_none_or(|exchange| exchange.list_calls().next().is_none())
}

fn collect_pending_calls(log: &ExchangeLog) -> PendingCalls {
    let mut pending_calls = PendingCalls::default();
    for (index, exchange) in log.exchanges.iter().enumerate() {
        for call in exchange.find_pending_calls() {
            let signature = format_signature(call);
            pending_calls.signatures_by_id.insert(call.id.clone(), signature.clone());
            let calls = pending_calls.calls_by_signature.entry(signature).or_default();
            calls.push((index, call.id.clone()));
            if log.expects_result(&call.id) {
                *pending_calls.counts_by_exchange.entry(index).or_default() += 1;
            }
        }
    }
    pending_calls
}

/// Maps each key to its exchange index, or to `None` if several responses have that key.
fn index_responses(log: &ExchangeLog) -> HashMap<ResponseKey, Option<usize>> {
    let mut exchange_indexes = HashMap::new();
    for (index, exchange) in log.exchanges.iter().enumerate() {
        for key in exchange.response_items.iter().flat_map(list_response_keys) {
            let unique_index = exchange_indexes.entry(key).or_insert(Some(index));
            if *unique_index != Some(index) {
                *unique_index = None;
            }
        }
    }
    exchange_indexes
}

/// Assigns `result`, from the request at `request_index`, to its pending call. Returns `None` if no
/// pending call matches.
fn assign_result(
    log: &mut ExchangeLog,
    pending_calls: &mut PendingCalls,
    request_index: usize,
    signature: Option<String>,
    mut result: ToolResult,
) -> Option<()> {
    if signature.is_none() && log.scripts.contains_key(&result.id) {
        result.id = ScriptScope::format_call_id(&result.id);
    }
    let signature =
        signature.as_ref().or_else(|| pending_calls.signatures_by_id.get(&result.id))?;
    let calls = pending_calls.calls_by_signature.get_mut(signature)?;
    let earlier_calls = &calls[..calls.partition_point(|(index, _)| *index < request_index)];

    // Prefer the call with the same id, and fall back to the latest call.
    let has_model_id = !result.id.starts_with(GENERATED_ID_PREFIX);
    let same_id_index =
        earlier_calls.iter().rposition(|(_, call_id)| has_model_id && *call_id == result.id);
    let belongs_to_completed_call = same_id_index.is_none()
        && has_model_id
        && log.call_ids.contains(&result.id)
        && !earlier_calls.iter().any(|(_, call_id)| call_id.contains('@'));
    if belongs_to_completed_call {
        return None;
    }
    let call_index = same_id_index.or(earlier_calls.len().checked_sub(1))?;
    let (exchange_index, call_id) = calls.remove(call_index);

    if log.expects_result(&call_id)
        && let Some(pending_count @ 2..) = pending_calls.counts_by_exchange.remove(&exchange_index)
    {
        pending_calls.counts_by_exchange.insert(exchange_index, pending_count - 1);
    }
    let result = TraceItem::ToolResult(ToolResult { id: call_id, ..result });
    log.exchanges[exchange_index].results.insert(0, result);
    Some(())
}

/// Returns the tool name and the subject's hash of `call`, which identify it independently of its id.
fn format_signature(call: &ToolCall) -> String {
    format!("{} {}", call.tool, blake3::hash(describe::format_call_subject(call).as_bytes()))
}

/// Returns no key unless `item` is an assistant message or a tool call.
fn list_response_keys(item: &TraceItem) -> Vec<ResponseKey> {
    match item {
        TraceItem::Message(message) if message.role == MessageRole::Assistant => {
            vec![ResponseKey::TextHash(blake3::hash(message.text.as_bytes()))]
        }
        TraceItem::ToolCall(call) => {
            let mut keys = vec![ResponseKey::CallSignature(format_signature(call))];
            if !call.id.starts_with(GENERATED_ID_PREFIX) {
                // Strip the suffix that made a reused id unique, so that the key is ambiguous.
                let raw_id = call.id.split(['@', '#']).next().unwrap_or_default();
                keys.insert(0, ResponseKey::CallId(raw_id.into()));
            }
            keys
        }
        _ => Vec::new(),
    }
}

fn parse_history(
    request: &HttpPayload,
    read_body: ReadBody<'_>,
) -> Result<ConversationHistory, ModelBodyError> {
    let trace = parse_payload(request, read_body, read_request)?;
    if request.truncated { Err(ModelBodyError::Truncated) } else { Ok(split_into_turns(trace)) }
}

fn split_into_turns(request: ParsedTrace) -> ConversationHistory {
    let mut history = ConversationHistory::default();
    let mut turn = ConversationTurn::default();
    let mut calls_by_id = HashMap::new();
    for located_item in request.items {
        let response_keys = list_response_keys(&located_item.item);
        if response_keys.is_empty() && !turn.response_keys.is_empty() {
            history.turns.push(std::mem::take(&mut turn));
        }
        turn.response_keys.extend(response_keys);
        match located_item.item {
            TraceItem::Message(message) if message.role == MessageRole::User => {
                turn.prompts.push(TraceItem::Message(message));
            }
            TraceItem::ToolCall(call) => {
                calls_by_id.insert(call.id.clone(), call);
            }
            TraceItem::ToolResult(mut result) if result.output != CLEARED_OUTPUT => {
                let call = calls_by_id.get(&result.id);
                // Many agent harnesses set the error flag only if they cannot start the command.
                if call.is_none_or(|call| call.command.is_some())
                    && result.exit_code.is_none()
                    && result.success == Some(true)
                {
                    result.success = None;
                }
                history.results.push((call.map(format_signature), result));
            }
            _ => {}
        }
    }
    history.turns.push(turn);
    history
}
