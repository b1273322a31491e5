use alibi_trace::traffic::{read_request, read_response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::helpers::format_outline;
use crate::traffic::create_response_streams;

const EXPECTED_OUTLINE: [&str; 2] = ["assistant: On it", r#"a bash {"command":"make"}"#];

fn encode_frame(message_type: &str, event_type: &str, payload: &Value) -> Vec<u8> {
    // A timestamp header, whose value has no length prefix.
    let mut headers = b"\x05:date\x0812345678".to_vec();
    for (name, value) in [(":event-type", event_type), (":message-type", message_type)] {
        let value_prefix = [7, 0, value.len() as u8];
        headers.extend(
            [&[name.len() as u8], name.as_bytes(), &value_prefix, value.as_bytes()].concat(),
        );
    }
    let payload = payload.to_string();
    let lengths = [16 + headers.len() + payload.len(), headers.len(), 0];
    let prelude = lengths.map(|length| (length as u32).to_be_bytes()).concat();
    [&prelude, &headers, payload.as_bytes(), &[0; 4]].concat()
}

fn encode_chunks(events: &[Value]) -> Vec<u8> {
    let encode_chunk = |event: &Value| {
        encode_frame("event", "chunk", &json!({"bytes": BASE64_STANDARD.encode(event.to_string())}))
    };
    events.iter().flat_map(encode_chunk).collect()
}

/// Returns the binary streams of Converse, of Nova's invoke API, and of Anthropic's.
pub fn create_bedrock_streams() -> [Vec<u8>; 3] {
    let create_delta =
        |index, delta| ("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta}));
    let start = json!({"toolUse": {"toolUseId": "a", "name": "bash"}});
    let events = [
        ("messageStart", json!({"role": "assistant"})),
        create_delta(0, json!({"reasoningContent": {"text": "Hm"}})),
        create_delta(1, json!({"text": "On"})),
        create_delta(1, json!({"text": " it"})),
        ("contentBlockStart", json!({"contentBlockIndex": 2, "start": start})),
        create_delta(2, json!({"toolUse": {"input": "{\"command\":"}})),
        create_delta(2, json!({"toolUse": {"input": "\"make\"}"}})),
        ("contentBlockStop", json!({"contentBlockIndex": 2})),
        ("messageStop", json!({"stopReason": "tool_use"})),
        ("metadata", json!({"usage": {}})),
    ];
    [
        events.iter().flat_map(|(name, payload)| encode_frame("event", name, payload)).collect(),
        encode_chunks(&events.map(|(name, payload)| json!({name: payload}))),
        encode_chunks(&create_response_streams()[0]),
    ]
}

#[test]
fn event_stream_is_reassembled() {
    let exception = encode_frame("exception", "", &json!({"message": "Too many requests"}));
    for stream in create_bedrock_streams() {
        for suffix in [&[][..], &exception, &exception[..20]] {
            let response = read_response(&[&stream, suffix].concat()).unwrap();
            assert_eq!(format_outline(&response), EXPECTED_OUTLINE);
            assert!(response.malformed_lines.is_empty());
        }
    }
}

#[test]
fn invalid_frame_is_malformed() {
    let [stream, ..] = create_bedrock_streams();
    for invalid_frame in [vec![0; 16], encode_frame("event", "chunk", &json!({"bytes": "*"}))] {
        let response = read_response(&[&stream[..], &invalid_frame].concat()).unwrap();
        assert_eq!(response.malformed_lines.len(), 1);
    }
}

#[test]
fn converse_response_and_request_are_parsed() {
    let call = json!({"toolUse": {"toolUseId": "a", "name": "bash", "input": {"command": "make"}}});
    let message = json!({"role": "assistant", "content": [{"text": "On it"}, call]});
    let response = json!({"output": {"message": message}, "stopReason": "tool_use"});
    let response = read_response(response.to_string().as_bytes()).unwrap();
    assert_eq!(format_outline(&response), EXPECTED_OUTLINE);

    let result = json!({"toolUseId": "a", "status": "error", "content": [{"text": "no rule"}]});
    let blocks = json!([{"toolResult": result}, {"cachePoint": {"type": "default"}}]);
    let request = json!({"messages": [message, {"role": "user", "content": blocks}]});
    let request = read_request(request.to_string().as_bytes()).unwrap();
    assert_eq!(format_outline(&request), [&EXPECTED_OUTLINE[..], &["a -> error"]].concat());
}

#[test]
fn text_completion_is_an_assistant_message() {
    let responses = [
        json!({"generation": "On it"}),
        json!({"results": [{"outputText": "On it"}]}),
        json!({"outputs": [{"text": "On it"}]}),
    ];
    for response in responses {
        let trace = read_response(response.to_string().as_bytes()).unwrap();
        assert_eq!(format_outline(&trace), ["assistant: On it"], "{response}");
    }
}
