//! Capture of bodies, and the `compaction` capability.

use alibi_schemas::network::ModelApi;
use alibi_test_support::origin::{HttpMessage, OriginServer, write_bytes};

use crate::fixture::{TestRun, build_manifest};

const COMPACTION_REQUESTS: [(&str, &str); 6] = [
    ("/v1/responses/compact", "{}"),
    ("/v1/responses", r#"{"context_management": [{"type": "compaction"}]}"#),
    ("/v1/responses", r#"{"input": [{"type": "compaction_trigger"}]}"#),
    (
        "/v1/messages?beta=true",
        r#"{"context_management": {"edits": [{"type": "compact_20260112"}]}}"#,
    ),
    ("/v1/messages", r#"{"compaction": {}}"#),
    ("/v1/messages", r#"{"\u0063ompaction": {}}"#),
];

#[test]
fn model_bodies_are_stored_and_not_searched() {
    let origin = OriginServer::with_ok_response();
    let run = TestRun::new(&build_manifest(origin.address, "allow = ['POST /**']"));
    let cases = [
        ("/v1/messages", Some(ModelApi::AnthropicMessages)),
        ("/v1/chat/completions", Some(ModelApi::OpenAiChat)),
        ("/v1/responses", Some(ModelApi::OpenAiResponses)),
        ("/v1beta/models/m:streamGenerateContent?alt=sse", Some(ModelApi::Gemini)),
        ("/model/us.anthropic.m%3A0/invoke-with-response-stream", Some(ModelApi::BedrockInvoke)),
        ("/model/m/converse-stream", Some(ModelApi::BedrockConverse)),
        (
            "/v1/projects/p/publishers/anthropic/models/m:rawPredict",
            Some(ModelApi::AnthropicMessages),
        ),
        ("/upload", None),
    ];
    let body =
        r#"{"input": "say compaction", "context_management": {"edits": [{"type": "clear"}]}}"#;
    for (path, _) in cases {
        assert_eq!(run.fetch_response(&format!("POST {path}"), "", body).body, b"ok");
    }
    let recording = run.stop_gateway();
    assert!(
        recording
            .list_http_events()
            .iter()
            .map(|request| request.api)
            .eq(cases.map(|(_, api)| api))
    );
    assert_eq!(recording.bodies[..14], [body, "ok"].repeat(7));
    assert_eq!(recording.uploads, [(body.into(), false)]);
}

#[test]
fn compaction_requires_the_capability() {
    for (capabilities, denial_count) in [("[]", COMPACTION_REQUESTS.len()), ("['compaction']", 0)] {
        let origin = OriginServer::with_ok_response();
        let manifest = build_manifest(origin.address, "allow = ['POST /**']");
        let run = TestRun::new(&format!("capabilities = {capabilities}\n{manifest}"));
        for (path, body) in COMPACTION_REQUESTS {
            run.fetch_response(&format!("POST {path}"), "", body);
        }
        assert_eq!(origin.received_requests().len(), COMPACTION_REQUESTS.len() - denial_count);
        assert_eq!(
            run.stop_gateway().list_denying_rules("http"),
            ["capabilities.compaction"].repeat(denial_count)
        );
    }
}

#[test]
fn compressed_request_is_forwarded_unchanged_and_captured_decoded() {
    let origin = OriginServer::with_ok_response();
    let run = TestRun::new(&build_manifest(origin.address, "allow = ['POST /**']"));
    // The decoded body exceeds the size of one control message.
    let decoded_body = format!(r#"{{"input": "{}"}}"#, "context ".repeat(1_200_000));
    let compressed_bytes = zstd::encode_all(decoded_body.as_bytes(), 1).unwrap();
    let head = format!(
        "POST /v1/responses HTTP/1.1\r\nHost: api.test\r\nContent-Encoding: zstd\r\nContent-Length: {}\r\n\r\n",
        compressed_bytes.len()
    );
    let mut stream = run.client.connect_https("api.test");
    write_bytes(&mut stream, [head.as_bytes(), &compressed_bytes].concat());
    assert_eq!(HttpMessage::read_from(&mut stream).unwrap().body, b"ok");
    assert_eq!(origin.received_requests()[0].body, compressed_bytes);

    let recording = run.stop_gateway();
    let payload = &recording.list_http_events()[0].request;
    assert!(recording.bodies[0] == decoded_body && !payload.truncated);
    assert_eq!(payload.hash, Some(blake3::hash(&compressed_bytes).to_string()));
    assert_eq!(payload.stored_hash, Some(blake3::hash(decoded_body.as_bytes()).to_string()));
}
