//! Requests that are held for the user's decision.

use alibi_schemas::approval::ApprovalStep;
use alibi_schemas::network::FlowStep;
use alibi_test_support::origin::{
    HttpMessage, OriginServer, fetch_response, send_request, write_bytes, write_chunk,
};
use alibi_test_support::stream::BufferedStream;

use crate::fixture::{CREDENTIAL_TOML, PLACEHOLDER, SECRET, TestRun, build_manifest};

const RULE: &str = "allow = ['GET /open']\nask = ['POST /**']\ndeny = ['* /admin']\n";

fn start_run(rule_suffix: &str) -> (OriginServer, TestRun) {
    let origin = OriginServer::with_ok_response();
    let run = TestRun::new(&build_manifest(origin.address, &format!("{RULE}{rule_suffix}")));
    (origin, run)
}

fn start_request(run: &TestRun, host: &str, request_line: &str, body: &str) -> BufferedStream {
    let mut stream = run.client.connect_https(host);
    send_request(&mut stream, request_line, &format!("Host: {host}\r\n"), body);
    stream
}

#[track_caller]
fn assert_response(mut stream: BufferedStream, status: &str, text: &str) {
    let response = HttpMessage::read_from(&mut stream).unwrap();
    assert!(
        response.target_or_status() == status && response.to_text().contains(text),
        "{}",
        response.to_text()
    );
}

#[test]
fn chunked_body_is_held_complete_and_arrives_with_its_credential() {
    let (origin, mut run) = start_run(CREDENTIAL_TOML);
    let mut stream = run.client.connect_https("api.test");
    let headers = format!("Transfer-Encoding: chunked\r\nAuthorization: Bearer {PLACEHOLDER}\r\n");
    send_request(&mut stream, "POST /deploy?to=prod", &headers, "");
    let body = [SECRET.as_bytes(), &vec![b'x'; 3 << 20]].concat();
    body.chunks(1 << 16).for_each(|chunk| write_chunk(&mut stream, chunk));
    write_bytes(&mut stream, "0\r\n\r\n");

    let request = run.wait_for_held_request();
    assert_eq!(request.url, "https://api.test/deploy?to=prod");
    assert_eq!(request.body_hash, Some(blake3::hash(&body).to_string()));
    assert!(request.preview_truncated);
    assert_eq!(request.credentials, ["key"]);
    assert!(origin.received_requests().is_empty());
    assert!(run.resolve_request(&request.id, ApprovalStep::Approved));
    assert_response(stream, "200", "ok");
    let received_request = origin.received_requests().remove(0);
    assert!(received_request.body == body && received_request.head.contains(SECRET));
    assert!(!run.resolve_request(&request.id, ApprovalStep::Approved));
    let recording = run.stop_gateway();
    assert_eq!(recording.list_http_events()[0].request.hash, request.body_hash);
    assert!(recording.bodies[0].len() == 2048 && recording.bodies[0].ends_with("xxx"));
}

#[test]
fn one_approval_releases_one_request() {
    let (origin, mut run) = start_run("");
    let first_stream = start_request(&run, "api.test", "POST /a", "first");
    let first_request = run.wait_for_held_request();
    let second_stream = start_request(&run, "api.test", "POST /a", "second");
    let second_request = run.wait_for_held_request();
    run.resolve_request(&second_request.id, ApprovalStep::Approved);
    assert_response(second_stream, "200", "ok");
    run.resolve_request(&first_request.id, ApprovalStep::Denied);
    assert_response(first_stream, "403", "the user denied");
    let _third_stream = start_request(&run, "api.test", "POST /a", "second");
    run.wait_for_held_request();
    assert_eq!(
        Vec::from_iter(origin.received_requests().iter().map(|request| &request.body)),
        [b"second"]
    );
    let recording = run.stop_gateway();
    assert_eq!(
        recording.list_approval_steps(),
        ["held", "held", "approved", "denied", "held", "cancelled"]
    );
    assert_eq!(recording.bodies, ["first", "second", "second", "first", "second"]);
}

#[test]
fn unanswered_request_is_denied_without_a_lookup_or_dial() {
    let run = TestRun::new(
        "version = 1\n[[network]]\nhost = 'api.test'\nask = ['POST /**']\nask_timeout = '50ms'",
    );
    assert_response(start_request(&run, "api.test", "POST /a", "x"), "403", "timeout");
    assert!(run.controller.resolver.requested_names().is_empty());
    let recording = run.stop_gateway();
    assert_eq!(recording.list_approval_steps(), ["held", "expired"]);
    assert_eq!(recording.list_denying_rules("http"), ["network.api.test.ask"]);
    assert!(recording.list_flow_events(FlowStep::Dial).is_empty());
}

#[test]
fn always_covers_only_the_same_method_and_path() {
    let (_origin, mut run) = start_run("");
    let first_stream = start_request(&run, "api.test", "POST /a", "1");
    let request = run.wait_for_held_request();
    let second_stream = start_request(&run, "api.test", "POST /a", "2");
    run.wait_for_held_request();
    run.resolve_request(&request.id, ApprovalStep::ApprovedAlways);
    assert_response(first_stream, "200", "ok");
    assert_response(second_stream, "200", "ok");
    assert_response(start_request(&run, "api.test", "POST /a?b", "3"), "200", "ok");
    let _other_stream = start_request(&run, "api.test", "POST /a/b", "4");
    assert_eq!(run.wait_for_held_request().path, "/a/b");
    let _override_stream = start_request(&run, "api.test", "GET /open?_method=post", "");
    assert_eq!(run.wait_for_held_request().method_overrides, ["POST"]);
}

#[test]
fn approval_does_not_outlast_its_rule() {
    let (origin, mut run) = start_run("");
    let stream = start_request(&run, "api.test", "POST /a", "x");
    let request = run.wait_for_held_request();
    assert!(run.set_policy(&build_manifest(origin.address, &RULE.replace("POST /**", "PUT /**"))));
    run.resolve_request(&request.id, ApprovalStep::Approved);
    assert_response(stream, "403", "was removed");
    assert!(origin.received_requests().is_empty());
}

#[test]
fn git_probe_and_oversized_body_are_answered_without_a_prompt() {
    let (origin, run) = start_run("");
    assert_response(
        start_request(&run, "api.test", "POST /a.git/git-receive-pack", "0000"),
        "200",
        "",
    );
    let mut stream = run.client.connect_https("api.test");
    let response = fetch_response(&mut stream, "POST /a", "Content-Length: 2000000000\r\n", "");
    assert!(response.to_text().contains("exceed 1 GiB"));
    assert!(origin.received_requests().is_empty());
    assert!(run.stop_gateway().list_approval_steps().is_empty());
}

#[test]
fn unlisted_request_is_held_only_while_a_user_is_attached() {
    let (origin, mut run) = start_run(CREDENTIAL_TOML);
    assert_response(start_request(&run, "api.test", "GET /docs", ""), "403", "To allow it");
    run.attach_user();
    assert_response(start_request(&run, "api.test", "GET /admin", ""), "403", "`deny` lists");
    let mut stream = run.client.connect_https("api.test");
    run.attach_user();
    send_request(&mut stream, "GET /docs", &format!("Authorization: {PLACEHOLDER}\r\n"), "");
    let request = run.wait_for_held_request();
    assert!(request.unlisted && request.always_scope == "GET https://api.test/**");
    let queued_stream = start_request(&run, "api.test", "GET /docs/2", "");
    run.resolve_request(&request.id, ApprovalStep::ApprovedAlways);
    assert_response(stream, "200", "ok");
    assert_response(queued_stream, "200", "ok");
    assert!(origin.received_requests().iter().all(|request| !request.head.contains(SECRET)));
    assert_eq!(run.stop_gateway().list_approval_steps(), ["held", "approved_always"]);
}

#[test]
fn unlisted_prompts_are_grouped_by_host_and_rate_limited() {
    let (_origin, mut run) = start_run("");
    for host_number in 0..6 {
        let host = format!("host{host_number}.test");
        run.attach_user();
        let streams = ["GET /1", "GET /2"].map(|line| start_request(&run, &host, line, ""));
        let request = run.wait_for_held_request();
        run.resolve_request(&request.id, ApprovalStep::Denied);
        streams.into_iter().for_each(|stream| assert_response(stream, "403", ""));
    }
    run.attach_user();
    assert_response(start_request(&run, "last.test", "GET /", ""), "403", "no rule names");
    assert!(run.controller.resolver.requested_names().is_empty());
    assert_eq!(run.stop_gateway().list_approval_steps(), ["held", "denied"].repeat(6));
}
