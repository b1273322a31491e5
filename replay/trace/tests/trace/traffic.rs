use alibi_trace::TraceError;
use alibi_trace::traffic::{read_request, read_response};
use serde_json::{Value, json};

use crate::helpers::format_outline;

/// Returns, for each API, the stream events of a response with the text "On it" and a `make` call.
pub fn create_response_streams() -> [Vec<Value>; 4] {
    let input_prefix = r#"{"command":"#;
    let input_suffix = r#""make"}"#;
    let create_block = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let create_delta =
        |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let create_choice = |delta| json!({"choices": [{"delta": delta}]});
    let create_candidate = |parts| json!({"candidates": [{"content": {"parts": parts}}]});
    let items = [
        json!({"type": "message", "role": "assistant", "content": [{"text": "On it"}]}),
        json!({"type": "function_call", "call_id": "a", "name": "bash", "arguments": format!("{input_prefix}{input_suffix}")}),
    ];
    [
        vec![
            create_block(0, json!({"type": "text", "text": "On"})),
            create_delta(0, json!({"text": " it"})),
            create_block(1, json!({"type": "tool_use", "id": "a", "name": "bash", "input": {}})),
            create_delta(1, json!({"partial_json": input_prefix})),
            create_delta(1, json!({"partial_json": input_suffix})),
        ],
        vec![
            create_choice(json!({"content": "On it"})),
            create_choice(
                json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "bash", "arguments": input_prefix}}]}),
            ),
            create_choice(
                json!({"tool_calls": [{"index": 0, "function": {"arguments": input_suffix}}]}),
            ),
        ],
        vec![
            json!({"type": "response.output_item.done", "item": items[0]}),
            json!({"type": "response.output_item.done", "item": items[1]}),
            json!({"type": "response.completed", "response": {"output": items}}),
        ],
        vec![
            create_candidate(json!([{"text": "Hm", "thought": true}, {"text": "On"}])),
            create_candidate(
                json!([{"text": " it"}, {"functionCall": {"id": "a", "name": "bash", "args": {"command": "make"}}}]),
            ),
        ],
    ]
}

const MAKE_CALL_OUTLINE: &str = r#"a bash {"command":"make"}"#;

#[test]
fn streamed_response_is_reassembled() {
    for events in create_response_streams() {
        let body: String =
            events.iter().map(|event| format!("event: x\r\ndata: {event}\r\n\r\n")).collect();
        for stream_suffix in ["", "data: [DONE]\n\n", "data: {\"cut"] {
            let response = read_response(format!("{body}{stream_suffix}").as_bytes()).unwrap();
            assert_eq!(
                format_outline(&response),
                ["assistant: On it", MAKE_CALL_OUTLINE],
                "{body}"
            );
        }
    }
}

#[test]
fn exit_code_is_parsed_from_a_tool_result_in_a_request() {
    let input = json!({"command": "make"});
    let requests = [
        json!({"messages": [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "bash", "input": input}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "is_error": true, "content": "Exit code 2"}]},
        ]}),
        json!({"messages": [
            {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "bash", "arguments": input.to_string()}}]},
            {"role": "tool", "tool_call_id": "a", "content": "<returncode>2</returncode>"},
        ]}),
        json!({"input": [
            {"type": "function_call", "call_id": "a", "name": "bash", "arguments": input.to_string()},
            {"type": "function_call_output", "call_id": "a", "output": "Exit code: 2\nOutput:\n"},
        ]}),
        json!({"contents": [
            {"role": "model", "parts": [{"functionCall": {"id": "a", "name": "bash", "args": input}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "bash", "response": {"output": "Exit Code: 2"}}}]},
        ]}),
    ];
    for request in requests {
        let trace = read_request(request.to_string().as_bytes()).unwrap();
        assert_eq!(format_outline(&trace), [MAKE_CALL_OUTLINE, "a -> exit 2"], "{request}");
    }
}

#[test]
fn non_model_traffic_is_an_unknown_format() {
    assert!(matches!(read_request(br#"{"rows": 3}"#), Err(TraceError::UnknownFormat)));
    assert!(matches!(read_response(b"<html>"), Err(TraceError::UnknownFormat)));
}

#[test]
fn provider_events_and_websocket_control_messages_add_no_items() {
    for event_type in ["vertex_event", "codex.rate_limits", "responsesapi.websocket_timing"] {
        let body = format!("data: {}\n\n", json!({"type": event_type}));
        assert_eq!(format_outline(&read_response(body.as_bytes()).unwrap()), [""; 0]);
    }
    assert_eq!(format_outline(&read_request(br#"{"type":"response.cancel"}"#).unwrap()), [""; 0]);
}
