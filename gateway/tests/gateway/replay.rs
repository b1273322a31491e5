//! The gateway of a rerun, with the events and bodies that an ordinary gateway has recorded.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use alibi_gateway::{GatewayEventKind, ReplayArchiveWriter};
use alibi_schemas::approval::ApprovalStep;
use alibi_schemas::network::FlowStep;
use alibi_test_support::origin::{
    HttpMessage, OriginServer, send_request, wait_for_close, write_bytes, write_response,
};
use flate2::write::GzEncoder;
use serde_json::json;

use crate::fixture::{CREDENTIAL_TOML, GatewayRecording, TestRun, build_manifest};
use crate::model_sockets::{encode_frame, open_socket, read_frame, start_model_server};

const ALLOW_ALL: &str = "allow = ['GET /**', 'POST /**']";

fn start_recording(manifest: &str, max_bytes: u64) -> TestRun {
    TestRun::with_config(manifest, |config| config.max_stored_response_bytes = max_bytes)
}

fn start_replay(manifest: &str, recording: &GatewayRecording) -> TestRun {
    let archive = tempfile::NamedTempFile::new().unwrap();
    let mut writer = ReplayArchiveWriter::new(File::create(&archive).unwrap(), false);
    let mut exchanges = Vec::new();
    for (seq, event) in (0..).zip(&recording.events) {
        match event {
            GatewayEventKind::Http(http) => exchanges.push((seq, *http.clone())),
            GatewayEventKind::Approval(approval) => writer.add_decision(approval),
            _ => {}
        }
    }
    let read_body = |hash: &str| {
        let has_hash = |body: &&String| blake3::hash(body.as_bytes()).to_string() == hash;
        io::Result::Ok(recording.bodies.iter().find(has_hash).unwrap().clone().into())
    };
    writer.finish(exchanges, read_body).unwrap();
    TestRun::with_config(manifest, |config| config.replay_archive = Some(archive.path().into()))
}

/// Responds with a new id each time.
fn start_counting_server() -> OriginServer {
    let count = AtomicUsize::new(0);
    OriginServer::new(move |_, stream| {
        let body = json!({"id": format!("r{}", count.fetch_add(1, Relaxed))}).to_string();
        write_response(stream, "Content-Type: application/json\r\nSet-Cookie: a=b\r\n", body);
    })
}

fn summarize(response: &HttpMessage) -> String {
    match response.target_or_status() {
        "200" => String::from_utf8_lossy(&response.body).replace(['{', '}', '"'], ""),
        status => status.into(),
    }
}

#[test]
fn model_requests_match_by_position_and_text_in_any_order() {
    let origin = start_counting_server();
    let manifest = build_manifest(origin.address, ALLOW_ALL);
    let ask = |run: &TestRun, session: &str, prompt: &str, previous_id: Option<&str>| {
        let mut messages = vec![json!({"role": "user", "content": prompt})];
        if let Some(id) = previous_id {
            messages.push(json!({"role": "assistant", "content": [{"id": id}]}));
            messages.push(json!({"role": "user", "content": [{"id": session, "text": "done"}]}));
        }
        let body = json!({"metadata": {"user_id": session}, "messages": messages});
        summarize(&run.fetch_response("POST /v1/messages", "", &body.to_string()))
    };
    let run = start_recording(&manifest, 0);
    for (prompt, id) in
        [("left", None), ("right", None), ("left", Some("r0")), ("right", Some("r1"))]
    {
        ask(&run, "first", prompt, id);
    }

    let rerun = start_replay(&manifest, &run.stop_gateway());
    assert_eq!(ask(&rerun, "second", "right", None), "id:r1");
    assert_eq!(ask(&rerun, "second", "right", Some("r1")), "id:r3");
    assert_eq!(ask(&rerun, "second", "left", None), "id:r0");
    assert_eq!(ask(&rerun, "second", "left", None), "id:r0");
    assert_eq!(ask(&rerun, "second", "other", None), "424");
    assert_eq!(ask(&rerun, "second", "left", Some("r3")), "424");
    assert_eq!(ask(&rerun, "second", "left", Some("r0")), "id:r2");
    assert!(rerun.stop_gateway().list_flow_events(FlowStep::Dial).is_empty());
    assert_eq!(origin.received_requests().len(), 4);
}

#[test]
fn other_responses_are_stored_within_the_budget() {
    let origin = start_counting_server();
    let manifest = build_manifest(origin.address, ALLOW_ALL);
    let run = start_recording(&manifest, 4 * 4096);
    let targets = ["/poll", "/poll", "/oauth/token", "/find?q=a", "/time?t=1800000000", "/late"];
    for target in targets {
        run.fetch_response(&format!("GET {target}"), "", "");
    }

    let rerun = start_replay(&manifest, &run.stop_gateway());
    let fetch = |target| rerun.fetch_response(&format!("GET {target}"), "", "");
    let response = fetch("/poll");
    assert_eq!(response.find_header("content-type"), Some("application/json"));
    assert_eq!(
        (summarize(&response).as_str(), response.find_header("set-cookie")),
        ("id:r0", None)
    );
    let targets =
        ["/poll", "/poll", "/oauth/token", "/find?q=b", "/time?t=1800000099", "/late", "/new"];
    let responses = targets.map(|target| summarize(&fetch(target)));
    assert_eq!(responses, ["id:r1", "id:r1", "424", "424", "id:r4", "424", "424"]);
    assert_eq!(origin.received_requests().len(), 6);
}

#[test]
fn a_compressed_response_is_stored_decoded() {
    let origin = OriginServer::new(|_, stream| {
        let mut encoder = GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(b"plain text").unwrap();
        write_response(stream, "Content-Encoding: gzip\r\n", encoder.finish().unwrap());
    });
    let manifest = build_manifest(origin.address, ALLOW_ALL);
    let run = start_recording(&manifest, 1 << 20);
    run.fetch_response("GET /a", "Accept-Encoding: gzip\r\n", "");
    let rerun = start_replay(&manifest, &run.stop_gateway());
    let response = rerun.fetch_response("GET /a", "Accept-Encoding: gzip\r\n", "");
    assert_eq!(
        (response.find_header("content-encoding"), &response.body[..]),
        (None, &b"plain text"[..])
    );
}

#[test]
fn a_get_response_that_issues_a_credential_is_delivered_but_not_stored() {
    const CREDENTIAL_BODY: &str = r#"{"token":"dummy-registry-token","expires_in":300}"#;
    const PACKAGE_BODY: &str = r#"{"dependencies":{"registry-auth-token":"^5.0.1"}}"#;
    let origin = OriginServer::new(|request, stream| match request.target_or_status() {
        "/v2/auth" => write_response(stream, "", CREDENTIAL_BODY),
        "/gzip" => {
            let mut encoder = GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(CREDENTIAL_BODY.as_bytes()).unwrap();
            write_response(stream, "Content-Encoding: gzip\r\n", encoder.finish().unwrap());
        }
        "/brotli" => write_response(stream, "Content-Encoding: br\r\n", "opaque"),
        _ => write_response(stream, "", PACKAGE_BODY),
    });
    let manifest = build_manifest(origin.address, ALLOW_ALL);
    let run = start_recording(&manifest, 1 << 20);
    assert_eq!(run.fetch_response("GET /v2/auth", "", "").body, CREDENTIAL_BODY.as_bytes());
    run.fetch_response("GET /gzip", "", "");
    for target in ["/gzip", "/brotli", "/package"] {
        run.fetch_response(&format!("GET {target}"), "Accept-Encoding: br, gzip;q=0.5\r\n", "");
    }
    assert_eq!(origin.received_requests()[4].find_header("accept-encoding"), Some("gzip;q=0.5"));

    let recording = run.stop_gateway();
    assert_eq!(recording.bodies, [PACKAGE_BODY]);
    let rerun = start_replay(&manifest, &recording);
    assert_eq!(rerun.fetch_response("GET /v2/auth", "", "").target_or_status(), "424");
    assert_eq!(rerun.fetch_response("GET /package", "", "").body, PACKAGE_BODY.as_bytes());
}

#[test]
fn held_requests_get_their_recorded_decisions() {
    let origin = start_counting_server();
    let manifest = build_manifest(origin.address, "ask = ['POST /**']");
    let mut run = start_recording(&manifest, 1 << 20);
    for (body, outcome) in [("no", ApprovalStep::Denied), ("yes", ApprovalStep::Approved)] {
        let mut stream = run.client.connect_https("api.test");
        send_request(&mut stream, "POST /a", "", body);
        let id = run.wait_for_held_request().id;
        run.resolve_request(&id, outcome);
        HttpMessage::read_from(&mut stream).unwrap();
    }
    let rerun = start_replay(&manifest, &run.stop_gateway());
    let responses =
        ["yes", "no", "yes"].map(|body| summarize(&rerun.fetch_response("POST /a", "", body)));
    assert_eq!(responses, ["id:r0", "403", "403"]);
}

#[test]
fn a_tcp_rule_opens_no_connection() {
    let origin = OriginServer::with_ok_response();
    let manifest = build_manifest(origin.address, "port = 7000\nprotocol = 'tcp'");
    let rerun = start_replay(&manifest, &GatewayRecording::default());
    let mut stream: alibi_test_support::stream::BufferedStream =
        io::BufReader::new(Box::new(rerun.client.connect_tcp("api.test", 7000)));
    write_bytes(&mut stream, "GET / HTTP/1.1\r\n\r\n");
    wait_for_close(&mut stream);
    assert!(rerun.stop_gateway().list_flow_events(FlowStep::Dial).is_empty());
    assert!(origin.received_requests().is_empty());
}

#[test]
fn a_model_websocket_is_replayed_by_message() {
    let (origin, _received_frames) = start_model_server();
    let manifest = build_manifest(origin.address, &format!("{ALLOW_ALL}\n{CREDENTIAL_TOML}"));
    let exchange_messages = |run: &TestRun| {
        let mut stream = open_socket(run, "/v1/responses");
        write_bytes(
            &mut stream,
            encode_frame(0x81, r#"{"type":"response.create","input":"hi"}"#, true),
        );
        let messages = [(); 2].map(|()| read_frame(&mut stream).unwrap().1.replace('\n', " "));
        (stream, messages)
    };
    let run = start_recording(&manifest, 0);
    let (_, recorded_messages) = exchange_messages(&run);

    let rerun = start_replay(&manifest, &run.stop_gateway());
    let (mut stream, messages) = exchange_messages(&rerun);
    assert_eq!(messages, recorded_messages);
    write_bytes(&mut stream, encode_frame(0x89, "ping", true));
    assert_eq!(read_frame(&mut stream), Some((0x8a, "ping".into())));
    write_bytes(
        &mut stream,
        encode_frame(0x81, r#"{"type":"response.create","input":"more"}"#, true),
    );
    assert!(read_frame(&mut stream).unwrap().1.contains("no recorded response"));
    assert_eq!(origin.received_requests().len(), 1);
}
