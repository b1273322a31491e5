//! The traces and model traffic of real agents are parsed completely.
#![allow(clippy::unwrap_used, reason = "tests")]

use std::collections::BTreeSet;

use alibi_diff::RunAnalysis;
use alibi_recorder::{Error, EventTypeSet, RunReader};
use alibi_schemas::{EventKind, EventType, TraceItem};
use alibi_test_support::recordings::unpack_recordings;
use alibi_trace::traffic::{read_request, read_response};

/// The calls of one Codex script have the suffixes `.1`, `.2` and so on, which this removes.
fn collect_call_ids<'a>(items: impl Iterator<Item = &'a TraceItem>) -> BTreeSet<String> {
    let call_ids = items.filter_map(|item| match item {
        TraceItem::ToolCall(call) => call.id.split('.').next(),
        _ => None,
    });
    call_ids.map(Into::into).collect()
}

/// Returns the ids of the calls that the model requested, and the record types that were not parsed.
fn parse_model_traffic(run: &RunReader) -> (BTreeSet<String>, Vec<String>) {
    let mut call_ids = BTreeSet::new();
    let mut unknown_types = Vec::new();
    let read_body = |hash: Option<String>| run.read_content(&hash.unwrap()).unwrap().unwrap();
    let scan_result = run.scan_events(0, EventTypeSet::from_types(&[EventType::Http]), |event| {
        if let EventKind::Http(http) = event.kind
            && http.api.is_some()
        {
            let request = read_request(&read_body(http.request.stored_hash)).unwrap();
            let response = read_response(&read_body(http.response.stored_hash)).unwrap();
            call_ids.extend(collect_call_ids(
                response.items.iter().map(|located_item| &located_item.item),
            ));
            unknown_types.extend(request.unknown_record_counts.into_keys());
            unknown_types.extend(response.unknown_record_counts.into_keys());
        }
        Ok::<_, Error>(())
    });
    scan_result.unwrap();
    (call_ids, unknown_types)
}

#[test]
fn each_trace_has_every_call_that_the_model_requested() {
    let recordings = unpack_recordings();
    assert!(recordings.len() >= 30);
    let mut errors = BTreeSet::new();
    for recording in &recordings {
        let name = &recording.name;
        let (requested_ids, unknown_types) = parse_model_traffic(&recording.open_run());
        assert!(!requested_ids.is_empty(), "{name}");
        let transcript = RunAnalysis::from_run(recording.open_run()).unwrap().build_transcript();
        let traced_ids = collect_call_ids(transcript.entries.iter().map(|entry| &entry.item));
        for call_id in requested_ids.difference(&traced_ids) {
            errors.insert(format!("{name}: call {call_id} is missing"));
        }
        for entry in &transcript.retracted_entries {
            errors.insert(format!("{name}: retracted entry {:?}", entry.item));
        }
        for record_type in unknown_types.iter().chain(transcript.unknown_record_counts.keys()) {
            errors.insert(format!("{name}: unknown record type {record_type}"));
        }
        for warning in &transcript.warnings {
            errors.insert(format!("{name}: {warning}"));
        }
    }
    assert!(errors.is_empty(), "{errors:#?}");
}
