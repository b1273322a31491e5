//! Reasoning and token counts in each model API and trace format.

use std::fs;

use alibi_trace::traffic::{read_response, read_response_turn};
use alibi_trace::{ModelTurn, ReadOptions, read_trace_file, read_trace_file_with};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::helpers::{format_outline, load_fixtures};

const WITH_TURNS: ReadOptions =
    ReadOptions { reads_turns: true, max_output_bytes: None, max_reasoning_bytes: None };

fn format_turn(turn: &ModelTurn) -> String {
    let usage = turn.usage.map_or_default(|usage| usage.to_string());
    format!("{} | {usage}", turn.format_reasoning().unwrap_or_default().replace('\n', "/"))
}

fn format_event_stream(events: &Value) -> String {
    events.as_array().unwrap().iter().map(|event| format!("data: {event}\n\n")).collect()
}

#[track_caller]
fn assert_response_turn(events: Value, expected: &str) {
    let body = format_event_stream(&events);
    assert_eq!(format_turn(&read_response_turn(body.as_bytes()).unwrap()), expected);
    let trace = read_response(body.as_bytes()).unwrap();
    assert!(trace.turns.is_empty() && trace.unknown_record_counts.is_empty());
    assert!(!format_outline(&trace).concat().contains("Plan"));
}

/// `expected` has the index of each turn's first item, then its reasoning and token counts.
#[track_caller]
fn assert_trace_turns(records: Value, expected: &[&str]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let lines = records.as_array().unwrap().iter().map(|record| format!("{record}\n"));
    fs::write(&file, lines.collect::<String>()).unwrap();
    let trace = read_trace_file_with(file.path(), WITH_TURNS).unwrap();
    let turns = trace.turns.iter().map(|turn| {
        let item_index = turn.item_indexes.first().unwrap_or(&turn.start_index);
        format!("{item_index}: {}", format_turn(&turn.turn))
    });
    assert_eq!(Vec::from_iter(turns), expected);
    let outline = format_outline(&trace).concat();
    assert!(!outline.contains("Plan") && !outline.contains("unknown:"), "{outline}");
}

#[test]
fn anthropic_thinking_is_reassembled() {
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta = |delta| json!({"type": "content_block_delta", "index": 0, "delta": delta});
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 20, "output_tokens": 1});
    assert_response_turn(
        json!([
            {"type": "message_start", "message": {"usage": usage}},
            start(0, json!({"type": "thinking", "thinking": ""})),
            delta(json!({"type": "thinking_delta", "thinking": "Plan "})),
            delta(json!({"type": "thinking_delta", "thinking": "A"})),
            delta(json!({"type": "signature_delta", "signature": "c2ln"})),
            start(1, json!({"type": "redacted_thinking", "data": "eA=="})),
            start(2, json!({"type": "text", "text": "Done"})),
            {"type": "message_delta", "usage": {"output_tokens": 42}},
        ]),
        "Plan A//[redacted reasoning] | 1,025 in (1,000 cached), 42 out",
    );
    let content = json!([{"type": "thinking", "thinking": "", "signature": "c2ln"}]);
    assert_response_turn(
        json!([{"type": "message", "role": "assistant", "content": content}]),
        "[encrypted reasoning] | ",
    );
}

#[test]
fn responses_api_has_summaries_or_ciphertext() {
    let usage = json!({"input_tokens": 90, "input_tokens_details": {"cached_tokens": 64}, "output_tokens": 7});
    for (summary, expected) in [
        (json!([{"type": "summary_text", "text": "Plan A"}]), "Plan A"),
        (json!([]), "[encrypted reasoning]"),
    ] {
        let item = json!({"type": "reasoning", "summary": summary, "encrypted_content": "gAAA"});
        assert_response_turn(
            json!([
                {"type": "response.reasoning_summary_text.delta", "delta": "Plan A"},
                {"type": "response.output_item.done", "item": item},
                {"type": "response.completed", "response": {"output": [item], "usage": usage}},
            ]),
            &format!("{expected} | 90 in (64 cached), 7 out"),
        );
    }
}

#[test]
fn chat_completions_have_reasoning_in_a_field_or_inline() {
    let usage = json!({"prompt_tokens": 90, "cache_read_input_tokens": 64, "completion_tokens": 7});
    let details = |text| json!({"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "text": text}]});
    for deltas in [
        [json!({"reasoning_content": "Plan"}), json!({"reasoning_content": " A", "content": "Hi"})],
        [details("Plan"), details(" A")],
        [json!({"content": "<think>Plan"}), json!({"content": " A</think>\n\nHi"})],
    ] {
        let [first, second] = deltas.map(|delta| json!({"choices": [{"delta": delta}]}));
        assert_response_turn(
            json!([first, second, {"choices": [], "usage": usage}]),
            "Plan A | 90 in (64 cached), 7 out",
        );
    }
}

#[test]
fn gemini_thoughts_count_as_output() {
    let usage = json!({"promptTokenCount": 90, "cachedContentTokenCount": 64, "candidatesTokenCount": 3, "thoughtsTokenCount": 4});
    let event = |part| json!({"response": {"candidates": [{"content": {"parts": [part]}}], "usageMetadata": usage}});
    let call =
        event(json!({"functionCall": {"name": "ls", "args": {}}, "thoughtSignature": "c2ln"}));
    let thought = |text| event(json!({"text": text, "thought": true}));
    assert_response_turn(
        json!([thought("Plan"), thought(" A"), call]),
        "Plan A | 90 in (64 cached), 7 out",
    );
    assert_response_turn(json!([call]), "[encrypted reasoning] | 90 in (64 cached), 7 out");
}

#[test]
fn bedrock_converse_has_reasoning_content() {
    let usage = json!({"inputTokens": 26, "cacheReadInputTokens": 64, "outputTokens": 7});
    let delta = |content| json!({"contentBlockDelta": {"delta": {"reasoningContent": content}}});
    let deltas =
        [json!({"text": "Plan"}), json!({"text": " A"}), json!({"signature": "c2ln"})].map(delta);
    assert_response_turn(
        json!([deltas[0], deltas[1], deltas[2], {"metadata": {"usage": usage}}]),
        "Plan A | 90 in (64 cached), 7 out",
    );
    let content = json!([
        {"reasoningContent": {"reasoningText": {"text": "Plan A"}}},
        {"reasoningContent": {"redactedContent": "eA=="}},
    ]);
    assert_response_turn(
        json!([{"output": {"message": {"role": "assistant", "content": content}}, "usage": usage}]),
        "Plan A//[redacted reasoning] | 90 in (64 cached), 7 out",
    );
}

#[test]
fn claude_records_of_one_response_are_one_turn() {
    let record = |id, block, output_tokens| {
        let usage = json!({"input_tokens": 9, "output_tokens": output_tokens});
        json!({"type": "assistant", "message": {"id": id, "content": [block], "usage": usage}})
    };
    let thinking = record("m1", json!({"type": "thinking", "thinking": "Plan A"}), 1);
    let call =
        |id| record("m1", json!({"type": "tool_use", "id": id, "name": "Read", "input": {}}), 7);
    assert_trace_turns(
        json!([
            {"type": "user", "message": {"content": "Go"}},
            thinking,
            call("a"),
            {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "a"}]}},
            call("b"),
            thinking,
            record("m2", json!({"type": "text", "text": "Done"}), 2),
        ]),
        &["1: Plan A | 9 in, 7 out", "4:  | 9 in, 2 out"],
    );
}

#[test]
fn codex_events_do_not_duplicate_items() {
    let item = |payload| json!({"type": "response_item", "payload": payload});
    let event = |payload| json!({"type": "event_msg", "payload": payload});
    let token_count = |total| {
        let usage = json!({"input_tokens": 90, "cached_input_tokens": 64, "output_tokens": 7});
        let info = json!({"last_token_usage": usage, "total_token_usage": {"total_tokens": total}});
        event(json!({"type": "token_count", "info": info}))
    };
    assert_trace_turns(
        json!([
            event(json!({"type": "agent_reasoning", "text": "Plan A"})),
            item(
                json!({"type": "reasoning", "summary": [{"text": "Plan A"}], "encrypted_content": "g"})
            ),
            item(
                json!({"type": "function_call", "call_id": "a", "name": "shell", "arguments": "{}"})
            ),
            item(json!({"type": "function_call_output", "call_id": "a", "output": ""})),
            token_count(97),
            token_count(97),
            item(json!({"type": "reasoning", "summary": [], "encrypted_content": "g"})),
            event(json!({"type": "agent_message", "message": "Done"})),
            token_count(194),
        ]),
        &[
            "0: Plan A | 90 in (64 cached), 7 out",
            "2: [encrypted reasoning] | 90 in (64 cached), 7 out",
        ],
    );
}

#[test]
fn each_other_format_has_its_reasoning_and_tokens() {
    let thinking = json!({"type": "thinking", "thinking": "Plan A"});
    let think = json!({"type": "think", "think": "Plan A"});
    let text = json!({"type": "text", "text": "Done"});
    let chat_usage = json!({"prompt_tokens": 9, "completion_tokens": 7});
    let gemini_message = json!({"type": "gemini", "id": "m", "content": "Done",
        "thoughts": [{"description": "Plan A"}], "tokens": {"input": 9, "output": 3, "thoughts": 4}});
    let opencode_part = |id, mut part: Value| {
        (part["id"], part["messageID"]) = (json!(id), json!("m"));
        json!({"part": part})
    };
    let kimi_part = |part| json!({"type": "context.append_loop_event", "time": 1, "event": {"type": "content.part", "part": part}});
    let kimi_event = |name, payload| json!({"message": {"type": name, "payload": payload}});
    let attribute = |key, value: &str| json!({"key": key, "value": {"stringValue": value}});
    let span_messages =
        json!([{"role": "assistant", "parts": [{"type": "reasoning", "content": "Plan A"}, text]}]);
    for records in [
        json!([{"kind": "reasoning", "text": "Plan A"}, {"kind": "message", "role": "assistant", "text": "Done"},
            {"kind": "usage", "input": 9, "output": 7}]),
        json!([{"type": "item.completed", "item": {"type": "reasoning", "text": "Plan A"}},
            {"type": "item.completed", "item": {"type": "agent_message", "text": "Done"}},
            {"type": "turn.completed", "usage": {"input_tokens": 9, "output_tokens": 7}}]),
        json!([gemini_message, gemini_message]),
        json!([{"type": "assistant", "sessionId": "s", "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 7},
            "message": {"role": "model", "parts": [{"text": "Plan A", "thought": true}, {"text": "Done"}]}}]),
        json!([
            opencode_part("1", json!({"type": "step-start"})),
            opencode_part("2", json!({"type": "reasoning", "text": "Pl", "time": {"start": 1}})),
            opencode_part(
                "2",
                json!({"type": "reasoning", "text": "Plan A", "time": {"start": 1, "end": 2}})
            ),
            opencode_part(
                "3",
                json!({"type": "step-finish", "tokens": {"input": 5, "output": 3, "reasoning": 4, "cache": {"write": 4}}})
            )
        ]),
        json!([{"id": "msg_1", "type": "assistant", "time": {"completed": 1}, "tokens": {"input": 9, "output": 7},
            "content": [{"type": "reasoning", "text": "Plan A"}, text]}]),
        json!([{"type": "message", "id": "1", "message": {"role": "assistant", "timestamp": 1,
            "content": [thinking, text], "usage": {"input": 5, "cacheWrite": 4, "output": 7}}}]),
        json!([kimi_part(&think), kimi_part(&text), {"type": "usage.record", "time": 1, "usage": {"inputOther": 9, "output": 7}}]),
        json!([
            kimi_event("ContentPart", think.clone()),
            kimi_event("ContentPart", text.clone()),
            kimi_event("StatusUpdate", json!({"token_usage": {"input_other": 9, "output": 7}}))
        ]),
        json!([{"step_id": 1, "source": "agent", "message": "Done", "reasoning_content": "Plan A", "metrics": chat_usage}]),
        json!([{"role": "assistant", "content": "Done", "reasoning_content": "Plan A",
            "extra": {"actions": [], "response": {"usage": chat_usage}}}]),
        json!([{"source": "agent", "action": "think", "args": {"thought": "Plan A"},
            "tool_call_metadata": {"model_response": {"id": "r", "usage": chat_usage}}}]),
        json!([{"scopeSpans": [{"spans": [{"spanId": "1", "attributes": [
            attribute("gen_ai.output.messages", &span_messages.to_string()),
            attribute("gen_ai.usage.input_tokens", "9"), attribute("gen_ai.usage.output_tokens", "7")]}]}]}]),
    ] {
        assert_trace_turns(records, &["0: Plan A | 9 in, 7 out"]);
    }
    let cursor_delta = |text| json!({"type": "thinking", "session_id": "s", "text": text});
    for (records, expected) in [
        (
            json!([{"type": "assistant.message", "data": {"content": "Done", "reasoningText": "Plan A", "reasoningOpaque": "x", "outputTokens": 7}}]),
            "0: Plan A | 7 out",
        ),
        (json!([{"role": "assistant", "created": 1, "content": [thinking, text]}]), "0: Plan A | "),
        (
            json!([{"type": "message", "id": "1", "message": {"role": "assistant", "content": [thinking, text]}}]),
            "0: Plan A | ",
        ),
        (
            json!([{"kind": "ActionEvent", "source": "agent", "reasoning_content": "Plan A", "thinking_blocks": [thinking], "tool_name": "x"}]),
            "0: Plan A | ",
        ),
        (json!([cursor_delta("Plan"), cursor_delta(" A")]), "0: Plan A | "),
        (
            json!([{"role": "assistant", "message": {"content": [{"type": "text", "text": "Done [REDACTED]"}]}}]),
            "0: [redacted reasoning] | ",
        ),
    ] {
        assert_trace_turns(records, &[expected]);
    }
}

#[test]
fn reading_turns_changes_no_item() {
    for (path, _) in load_fixtures() {
        let trace = read_trace_file(&path).unwrap();
        assert!(trace.turns.is_empty(), "{path:?}");
        let trace_with_turns = read_trace_file_with(&path, WITH_TURNS).unwrap();
        assert_eq!(format_outline(&trace_with_turns), format_outline(&trace), "{path:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: proptest::test_runner::RngSeed::Fixed(22),
        ..ProptestConfig::default()
    })]

    #[test]
    fn deltas_are_concatenated_at_any_boundary(deltas in prop::collection::vec("[a-c \né日]{0,4}", 1..8)) {
        let events = deltas.iter().map(|delta| json!({"choices": [{"delta": {"reasoning_content": delta}}]}));
        let turn = read_response_turn(format_event_stream(&events.collect()).as_bytes()).unwrap();
        let text: String = turn.reasoning.iter().map(|block| block.text.as_str()).collect();
        prop_assert_eq!(text, deltas.concat());
    }
}
