//! The tools that a model provider runs itself: their denial, and their events.

use alibi_gateway::suggest_network_rules;
use alibi_policy::Policy;
use alibi_schemas::network::HttpEvent;
use alibi_test_support::origin::{HttpMessage, OriginServer, write_bytes, write_response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::fixture::{TestRun, build_manifest};

const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";
const CHAT: &str = "/v1/chat/completions";
const GEMINI: &str = "/v1beta/models/m:generateContent";
const CONVERSE: &str = "/model/m/converse";
const SEARCH: &str = "/v1/alpha/search";

/// A path, a body, and the narrowest `provider_tools` pattern that allows it.
const DENIED_REQUESTS: &[(&str, &str, &str)] = &[
    (MESSAGES, r#"{"tools": [{"type": "web_fetch_20260318", "name": "web_fetch"}]}"#, "fetch"),
    (
        MESSAGES,
        r#"{"tools": [{"type": "web_fetch_20250910", "allowed_domains": ["a.test/x"]}]}"#,
        "fetch:a.test",
    ),
    (
        MESSAGES,
        r#"{"tools": [{"type": "web_fetch_20250910", "allowedDomains": ["a.test"]}]}"#,
        "fetch",
    ),
    (MESSAGES, r#"{"\u0074ools": [{"TYPE": "web_\u0066etch_20250910"}]}"#, "fetch"),
    (
        MESSAGES,
        r#"{"mcp_servers": [{"type": "url", "url": "https://A.test:8443/mcp"}]}"#,
        "mcp:a.test",
    ),
    (MESSAGES, r#"{"mcp_servers": [{"url": "https://a.test\\@b.test/"}]}"#, "mcp"),
    (
        MESSAGES,
        r#"{"messages": [{"content": [{"type": "tool_addition", "tool": {"definition": {"type": "web_fetch_20260209"}}}]}]}"#,
        "fetch",
    ),
    (
        MESSAGES,
        r#"{"messages": [{"content": [{"type": "tool_result", "content": [{"type": "document", "source": {"type": "url", "url": "https://a.test/x"}}]}]}]}"#,
        "url_input:a.test",
    ),
    (MESSAGES, r#"{"tools": [{"type": "teleport_20300101"}]}"#, "unknown"),
    (
        "/v1/messages/count_tokens",
        r#"{"messages": [{"content": [{"source": {"url": "https://a.test"}}]}]}"#,
        "url_input:a.test",
    ),
    (
        "/v1/messages/batches",
        r#"{"requests": [{"params": {"tools": [{"type": "web_fetch_20250910"}]}}]}"#,
        "fetch",
    ),
    (
        RESPONSES,
        r#"{"tools": [{"type": "mcp", "server_url": "https://a.test/sse"}]}"#,
        "mcp:a.test",
    ),
    (
        RESPONSES,
        r#"{"tools": [{"type": "mcp", "connector_id": "connector_gmail", "server_url": "https://a.test"}]}"#,
        "mcp",
    ),
    (
        RESPONSES,
        r#"{"input": [{"type": "additional_tools", "tools": [{"type": "mcp", "tunnel_id": "t"}]}]}"#,
        "mcp",
    ),
    (
        RESPONSES,
        r#"{"tools": [{"type": "shell", "environment": {"type": "container_auto", "network_policy": {"type": "allowlist", "allowed_domains": ["a.test"]}}}]}"#,
        "fetch:a.test",
    ),
    (
        RESPONSES,
        r#"{"type": "tool_use", "input": [{"content": [{"type": "input_file", "file_url": "https://a.test/x"}]}]}"#,
        "url_input:a.test",
    ),
    (RESPONSES, r#"{"prompt": {"id": "pmpt_1"}}"#, "uninspected"),
    (
        CHAT,
        r#"{"messages": [{"content": [{"image_url": {"url": "http://a.test/x"}}]}]}"#,
        "url_input:a.test",
    ),
    ("/v1/batches", r#"{"input_file_id": "file-1"}"#, "uninspected"),
    (SEARCH, r#"{"commands": {"open": [{"ref_id": "https://a.test/x"}]}}"#, "fetch:a.test"),
    (GEMINI, r#"{"tools": [{"urlContext": {}}]}"#, "fetch"),
    (GEMINI, r#"{"tools": {"url_context": {}, "allowed_domains": null}}"#, "fetch"),
    (
        GEMINI,
        r#"{"tools": [{"mcpServers": [{"streamableHttpTransport": {"url": "https://a.test"}}]}]}"#,
        "mcp:a.test",
    ),
    (
        GEMINI,
        r#"{"tools": [{"retrieval": {"externalApi": {"endpoint": "https://a.test"}}}]}"#,
        "fetch:a.test",
    ),
    (
        GEMINI,
        r#"{"contents": [{"parts": [{"fileData": {"fileUri": "https://a.test/x"}}]}]}"#,
        "url_input:a.test",
    ),
    (GEMINI, r#"{"tools": [{"teleport": {}}]}"#, "unknown"),
    (
        "/v1internal:streamGenerateContent",
        r#"{"request": {"tools": [{"urlContext": {}}]}}"#,
        "fetch",
    ),
    (
        "/v1beta/models/m:batchGenerateContent",
        r#"{"batch": {"inputConfig": {"fileName": "files/1"}}}"#,
        "uninspected",
    ),
    ("/v1beta/interactions", r#"{"agent": "deep-research"}"#, "uninspected"),
    (
        "/v1/projects/p/models/m:streamRawPredict",
        r#"{"tools": [{"type": "web_fetch_20250910"}]}"#,
        "fetch",
    ),
    ("/model/m/invoke", r#"{"mcp_servers": [{"url": "https://a.test"}]}"#, "mcp:a.test"),
    (
        CONVERSE,
        r#"{"additionalModelRequestFields": {"tools": [{"type": "web_fetch_20250910"}]}}"#,
        "fetch",
    ),
    (
        CONVERSE,
        r#"{"messages": [{"content": [{"image": {"source": {"s3Location": {"uri": "s3://bucket/x"}}}}]}]}"#,
        "url_input:bucket",
    ),
    (MESSAGES, r#"{"tools": [], "tools": []}"#, "uninspected"),
    (MESSAGES, r#"{"tools": [{"type": "custom", "Type": "web_fetch"}]}"#, "uninspected"),
    (MESSAGES, "{} {}", "uninspected"),
    (GEMINI, "{tools: [{urlContext: {}}]}", "uninspected"),
];

/// A path, a body, and the tools that are recorded for it.
const ALLOWED_REQUESTS: &[(&str, &str, &str)] = &[
    (
        MESSAGES,
        r#"{"tools": [{"name": "web_fetch", "input_schema": {"properties": {"tools": {"type": "mcp"}}}}, {"type": "bash_20250124"}]}"#,
        "",
    ),
    (
        MESSAGES,
        r#"{"messages": [{"content": [{"type": "tool_use", "input": {"image_url": "https://a.test"}}, {"type": "text", "text": "\ud83d https://a.test"}]}]}"#,
        "",
    ),
    (
        MESSAGES,
        r#"{"tools": [{"type": "web_search_20250305"}]}"#,
        "offered search web_search_20250305",
    ),
    (
        RESPONSES,
        r#"{"tools": [{"type": "shell"}, {"type": "namespace", "tools": [{"type": "function"}]}], "input": [{"content": [{"image_url": "data:image/png;base64,AA"}, {"file_id": "file-1"}]}]}"#,
        "",
    ),
    (
        RESPONSES,
        r#"{"tools": [{"type": "code_interpreter", "container": {"network_policy": {"type": "disabled"}}}]}"#,
        "offered code_execution code_interpreter",
    ),
    (CHAT, r#"{"web_search_options": {}}"#, "offered search web_search_options"),
    (SEARCH, r#"{"commands": {"search_query": [{"q": "rust"}]}}"#, "offered search search: rust"),
    (
        SEARCH,
        r#"{"commands": {"open": [{"ref_id": "https://a.test"}]}, "settings": {"external_web_access": "indexed"}}"#,
        "offered search open: https://a.test",
    ),
    (
        GEMINI,
        r#"{"tools": [{"googleSearch": {}, "urlContext": null, "functionDeclarations": [{}]}], "contents": [{"parts": [{"functionResponse": {"response": {"uri": "https://a.test"}}}]}]}"#,
        "offered search google_search",
    ),
    (
        CONVERSE,
        r#"{"toolConfig": {"tools": [{"toolSpec": {"name": "a"}}, {"systemTool": {"name": "nova_grounding"}}]}}"#,
        "offered search nova_grounding",
    ),
];

pub fn build_model_manifest(origin: &OriginServer, rule_suffix: &str) -> String {
    let rule = format!("allow = ['* /**']\n{rule_suffix}");
    format!("capabilities = ['compaction']\n{}", build_manifest(origin.address, &rule))
}

pub fn format_tools(event: &HttpEvent) -> String {
    Vec::from_iter(event.provider_tools.iter().map(ToString::to_string)).join("; ")
}

fn post_bytes(run: &TestRun, headers: &str, body: &[u8]) -> HttpMessage {
    let head = format!(
        "POST {MESSAGES} HTTP/1.1\r\nHost: api.test\r\n{headers}Content-Length: {}\r\n\r\n",
        body.len()
    );
    let mut stream = run.client.connect_https("api.test");
    write_bytes(&mut stream, [head.as_bytes(), body].concat());
    HttpMessage::read_from(&mut stream).unwrap()
}

#[test]
fn tool_with_a_destination_is_denied_until_the_suggested_rule_is_added() {
    let origin = OriginServer::with_ok_response();
    let manifest = build_model_manifest(&origin, "");
    let mut run = TestRun::new(&manifest);
    for (index, (path, body, pattern)) in DENIED_REQUESTS.iter().enumerate() {
        assert!(run.set_policy(&manifest));
        let response = run.fetch_response(&format!("POST {path}"), "", body);
        let text = String::from_utf8_lossy(&response.body);
        assert!(text.contains(&format!("provider_tools = [\"{pattern}\"]")), "{body}: {text}");
        assert_eq!((response.target_or_status(), origin.received_requests().len()), ("403", index));

        let table: Vec<_> = text.lines().filter(|line| line.starts_with("    ")).collect();
        assert!(run.set_policy(&format!("{manifest}\n{}", table.join("\n"))));
        assert_eq!(run.fetch_response(&format!("POST {path}"), "", body).body, b"ok", "{body}");
    }
    let recording = run.stop_gateway();
    assert_eq!(
        recording.list_denying_rules("http"),
        ["network.api.test.provider_tools"].repeat(DENIED_REQUESTS.len())
    );
    let suggestions =
        suggest_network_rules(&Policy::parse("", manifest.as_bytes()).unwrap(), &recording.events);
    for (_, _, pattern) in DENIED_REQUESTS {
        assert!(
            suggestions.iter().any(|table| table.ends_with(&format!("[\"{pattern}\"]"))),
            "{pattern}"
        );
    }
}

#[test]
fn permission_for_one_destination_allows_no_other() {
    let origin = OriginServer::with_ok_response();
    let run =
        TestRun::new(&build_model_manifest(&origin, "provider_tools = ['mcp:a.test', 'fetch']"));
    for url in [
        "https://b.test",
        "https://a.test.b.test",
        "https://a.test@b.test",
        "https://b.test#@a.test",
        "https://b.test/?://a.test",
        "//b.test",
    ] {
        let body =
            format!(r#"{{"mcp_servers": [{{"url": "https://a.test"}}, {{"url": "{url}"}}]}}"#);
        assert_eq!(post_bytes(&run, "", body.as_bytes()).target_or_status(), "403", "{url}");
    }
    assert!(origin.received_requests().is_empty());
}

#[test]
fn tool_without_a_destination_is_allowed_and_recorded() {
    let origin = OriginServer::with_ok_response();
    let run = TestRun::new(&build_model_manifest(&origin, ""));
    for (path, body, _) in ALLOWED_REQUESTS {
        let response = run.fetch_response(&format!("POST {path}"), "", body);
        assert_eq!(response.target_or_status(), "200", "{body}: {}", response.to_text());
    }
    let recorded_tools =
        Vec::from_iter(run.stop_gateway().list_http_events().into_iter().map(format_tools));
    assert_eq!(recorded_tools, Vec::from_iter(ALLOWED_REQUESTS.iter().map(|(_, _, tools)| *tools)));
}

#[test]
fn body_that_cannot_be_inspected_is_denied() {
    let origin = OriginServer::with_ok_response();
    let run = TestRun::new(&build_model_manifest(&origin, ""));
    let compress = |body: &str| zstd::encode_all(body.as_bytes(), 1).unwrap();
    let zstd_header = "Content-Encoding: zstd\r\n";
    let cases = [
        (zstd_header, compress(r#"{"tools": [{"type": "web_fetch"}]}"#), "denied fetch"),
        (zstd_header, compress(&format!("{{}}{}", " ".repeat(33 << 20))), "exceeds 32 MiB"),
        (zstd_header, b"{}".into(), "corrupt"),
        ("Content-Encoding: br\r\n", b"{}".into(), "unsupported"),
        ("Content-Type: application/json; charset=utf-7\r\n", b"{}".into(), "UTF-8"),
        ("Content-Type: multipart/form-data; boundary=a\r\n", b"{}".into(), "UTF-8"),
        ("", format!("{}1{}", r#"{"a":"#.repeat(5000), "}".repeat(5000)).into(), "nested"),
    ];
    for (headers, body, expected_reason) in cases {
        let text = post_bytes(&run, headers, &body).to_text();
        assert!(text.starts_with("HTTP/1.1 403") && text.contains(expected_reason), "{text}");
    }
    let overridden = run.fetch_response(
        "GET /v1/messages",
        "X-HTTP-Method-Override: POST\r\n",
        DENIED_REQUESTS[0].1,
    );
    assert_eq!(overridden.target_or_status(), "403");
    assert!(origin.received_requests().is_empty());
}

#[test]
fn oversized_body_is_forwarded_unchanged_if_uninspected_is_allowed() {
    let origin = OriginServer::with_ok_response();
    let run = TestRun::new(&build_model_manifest(&origin, "provider_tools = ['uninspected']"));
    let body = "0123456789".repeat(3_400_000);
    assert_eq!(run.fetch_response("POST /v1/messages/batches", "", &body).body, b"ok");
    assert!(origin.received_requests()[0].body == body.as_bytes());
}

fn encode_bedrock_event(event: &str) -> Vec<u8> {
    let payload = format!(r#"{{"bytes": "{}"}}"#, STANDARD.encode(event));
    [&(payload.len() as u32 + 16).to_be_bytes()[..], &[0; 8], payload.as_bytes(), &[0; 4]].concat()
}

#[test]
fn calls_in_each_response_format_are_recorded() {
    let anthropic_events = [
        r#"{"type": "content_block_start", "content_block": {"type": "server_tool_use", "name": "web_search", "input": {}}}"#,
        r#"{"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": "{\"query\": \"ru"}}"#,
        r#"{"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": "st\"}"}}"#,
        r#"{"type": "content_block_stop"}"#,
    ];
    let openai_events = [
        r#"{"item": {"type": "web_search_call"}}"#,
        r#"{"item": {"type": "web_search_call", "action": {"type": "open_page", "url": "https://a.test"}}}"#,
        r#"{"response": {"output": [{"type": "web_search_call", "action": {"url": "https://a.test"}}, {"type": "shell_call"}, {"type": "mcp_call", "server_label": "s", "name": "t"}]}}"#,
    ];
    let encode_sse = |events: &[&str]| {
        events.iter().flat_map(|event| format!("data: {event}\r\n\r\n").into_bytes()).collect()
    };
    let cases: [(&str, Vec<u8>, &str); 5] = [
        (MESSAGES, encode_sse(&anthropic_events), "called search web_search: rust"),
        ("/model/m/invoke-with-response-stream", anthropic_events.map(encode_bedrock_event).concat(), "called search web_search: rust"),
        (MESSAGES, br#"{"content": [{"type": "server_tool_use", "name": "bash_code_execution", "input": {"command": "ls"}}]}"#.into(), "called code_execution bash_code_execution: ls"),
        (RESPONSES, encode_sse(&openai_events), "called search web_search: https://a.test; called mcp mcp_call: s/t"),
        (GEMINI, br#"[{"candidates": [{"groundingMetadata": {"webSearchQueries": ["rust"]}, "urlContextMetadata": {"urlMetadata": [{"retrievedUrl": "https://a.test"}]}}]}]"#.into(), "called search google_search: rust; called fetch url_context: https://a.test"),
    ];
    for (path, response_body, expected_tools) in cases {
        let expected_body = String::from_utf8_lossy(&response_body).into_owned();
        let origin = OriginServer::new(move |_, stream| write_response(stream, "", &response_body));
        let run = TestRun::new(&build_model_manifest(&origin, ""));
        run.fetch_response(&format!("POST {path}"), "", "{}");
        let recording = run.stop_gateway();
        assert_eq!(format_tools(recording.list_http_events()[0]), expected_tools);
        assert_eq!(recording.bodies, ["{}", &expected_body]);
    }
}
