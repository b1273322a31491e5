//! Merging the turns of a trace with those of the model traffic.

use std::collections::BTreeMap;
use std::ops::Range;

use alibi_schemas::Timestamp;
use alibi_schemas::network::{HttpEvent, HttpPayload};
use serde_json::{Value, json};

use super::{ModelTrafficBuilder, RecordedTrace, Transcript};

/// An Anthropic message with optional `reasoning`, and the call `call_id` of `make`.
fn build_response(call_id: &str, reasoning: Option<&str>, output_tokens: u64) -> Value {
    let thinking = reasoning.map(|text| json!({"type": "thinking", "thinking": text}));
    let call =
        json!({"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": "make"}});
    let content = Vec::from_iter(thinking.into_iter().chain([call]));
    let usage = json!({"output_tokens": output_tokens});
    json!({"type": "message", "role": "assistant", "id": call_id, "content": content, "usage": usage})
}

/// Each of `files` is a list of messages, one second apart. The first `dropped_count` of each
/// belong to an earlier run.
fn merge_turns(files: &[&[Value]], responses: &[Value], dropped_count: i64) -> Vec<String> {
    const START_SECONDS: i64 = 1_800_000_000;
    let mut pack = String::new();
    let mut traces = BTreeMap::<String, RecordedTrace>::new();
    for (file_index, messages) in files.iter().enumerate() {
        let start_offset = pack.len() as u64;
        for (time, message) in (START_SECONDS..).zip(*messages) {
            pack += &format!(
                "{}\n",
                json!({"type": "assistant", "timestamp": time, "message": message})
            );
        }
        let trace = traces.entry(file_index.to_string()).or_default();
        trace.add_chunk(0, 0, start_offset..pack.len() as u64, &|_| Ok(Vec::new()));
    }
    let read_range = &|range: Range<u64>| Ok(pack[range.start as usize..range.end as usize].into());
    // The "hash" of each body is the body itself.
    let read_body = &|hash: &str| Some(hash.as_bytes().to_vec());
    let mut traffic = ModelTrafficBuilder::default();
    for (seq, response) in (10..).zip(responses) {
        let response =
            HttpPayload { stored_hash: Some(response.to_string()), ..HttpPayload::default() };
        let http = HttpEvent { allowed: true, status: Some(200), response, ..HttpEvent::default() };
        traffic.add_exchange(seq, None, &http, read_body);
    }
    let mut transcript = Transcript::from_recorded_traces(&traces, read_range);
    transcript.drop_entries_before(Timestamp((START_SECONDS + dropped_count) * 1_000_000_000));
    let mut transcript = transcript.with_model_traffic(traffic.build());
    assert!(transcript.turns.is_none());
    transcript.load_turns(&traces, read_range, &traffic, read_body);
    let lines = transcript.turns.iter().flatten().map(|turn| {
        let reasoning = turn.turn.format_reasoning().unwrap_or_default();
        format!("{:?} {reasoning} {}", turn.position, turn.turn.usage.unwrap_or_default().output)
    });
    lines.collect()
}

#[test]
fn each_combination_of_sources_gives_one_turn_for_each_response() {
    let responses = [build_response("a", Some("A"), 1), build_response("b", Some("B"), 2)];
    let expected = ["Entry(0) A 1", "Entry(1) B 2"];
    assert_eq!(merge_turns(&[&responses], &[], 0), expected);
    assert_eq!(merge_turns(&[], &responses, 0), expected);
    assert_eq!(merge_turns(&[&responses, &responses], &responses, 0), expected);
}

#[test]
fn model_traffic_takes_precedence_and_the_trace_completes_it() {
    let traced = [build_response("a", Some("edited"), 9), build_response("b", Some("B"), 9)];
    let responses = [build_response("a", Some("A"), 1), build_response("b", None, 2)];
    assert_eq!(merge_turns(&[&traced], &responses, 0), ["Entry(0) A 1", "Entry(1) B 2"]);
}

#[test]
fn response_that_the_trace_omits_keeps_its_reasoning() {
    let responses = [build_response("a", Some("A"), 1), build_response("b", Some("B"), 2)];
    assert_eq!(merge_turns(&[&responses[1..]], &responses, 0), ["Entry(0) B 2", "Event(10) A 1"]);
}

#[test]
fn turns_of_an_earlier_run_are_dropped() {
    let traced = [build_response("a", Some("A"), 1), build_response("b", Some("B"), 2)];
    assert_eq!(merge_turns(&[&traced], &[], 1), ["Entry(0) B 2"]);
}

#[test]
fn reasoning_with_no_message_follows_the_last_entry() {
    let interrupted = json!({"id": "z", "content": [{"type": "thinking", "thinking": "Z"}]});
    let traced = [build_response("a", None, 1), interrupted];
    assert_eq!(merge_turns(&[&traced], &[], 0), ["Entry(0)  1", "Entry(1) Z 0"]);
}
