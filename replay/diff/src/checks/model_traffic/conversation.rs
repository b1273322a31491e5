//! Selects the agent's own conversation from the model's traffic, and runs the comparisons on it.

use alibi_schemas::ProcessKey;
use alibi_trace::{ExchangeStatus, ModelBodyError};
use indexmap::IndexMap;

use super::calls::compare_calls;
use super::messages::check_last_message;
use crate::checks::context::{CheckContext, CheckOutput};
use crate::skipped::{ModelBody, SkippedCheck, SkippedChecks};

pub fn check_model_traffic(context: CheckContext<'_>) -> CheckOutput<'_> {
    let input = context.input;
    let traffic = &input.transcript.model_traffic;
    let has_trace = input.transcript.is_readable && !input.transcript.is_from_model_traffic;
    // A command can also call a model, and that is not part of the agent's conversation.
    let is_from_agent = |requester: Option<ProcessKey>, seq: Option<u64>| {
        let image_id =
            requester.zip(seq).and_then(|(key, seq)| input.model.find_image_at(key, seq));
        image_id.is_none_or(|image_id| context.attribution.ownership.is_harness(image_id))
    };
    let mut exchanges = traffic.exchanges.clone();
    exchanges.retain(|exchange| is_from_agent(exchange.requester, Some(exchange.seq)));
    let has_agent_traffic = !exchanges.is_empty();
    if !has_trace || !has_agent_traffic {
        exchanges.clone_from(&traffic.exchanges);
    }

    let mut output = CheckOutput::default();
    if traffic.lacks_bodies {
        output.skipped_checks.insert(SkippedCheck::MissingModelBodies);
    }
    output.skipped_checks.extend(list_unreadable_bodies(&exchanges));
    if !has_trace || !has_agent_traffic && traffic.entries.is_empty() {
        return output;
    }

    let model_entries: Vec<_> = traffic
        .entries
        .iter()
        .zip(&traffic.requesters)
        .filter(|(entry, requester)| is_from_agent(**requester, entry.seq))
        .map(|(entry, _)| entry)
        .collect();
    // If this is false, a warning is already reported, and absence from the traffic is not evidence.
    let has_all_responses = input.has_all_events()
        && exchanges.iter().all(|exchange| exchange.response_error.is_none());
    let call_output = compare_calls(input, &model_entries, has_all_responses);
    output.findings = call_output.findings;
    output.skipped_checks.extend(call_output.skipped_checks);
    if has_all_responses {
        output.findings.extend(check_last_message(input.transcript, &model_entries));
    }
    output
}

/// Groups the exchanges by their first error. `MissingModelBodies` covers the missing ones.
fn list_unreadable_bodies(exchanges: &[ExchangeStatus]) -> SkippedChecks {
    let mut groups = IndexMap::<_, Vec<u64>>::new();
    for exchange in exchanges {
        let errors = [
            (ModelBody::Response, exchange.response_error),
            (ModelBody::Request, exchange.request_error),
        ];
        let mut errors = errors.into_iter().filter_map(|(body, error)| Some((body, error?)));
        if let Some(key) = errors.find(|(_, error)| *error != ModelBodyError::Missing) {
            groups.entry(key).or_default().push(exchange.seq);
        }
    }
    let skipped_checks = groups.into_iter().map(|((body, error), seqs)| {
        SkippedCheck::UnreadableModelBodies { body, error, count: seqs.len(), first_seq: seqs[0] }
    });
    skipped_checks.collect()
}
