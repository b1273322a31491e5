//! Enforcement of the manifest's network rules and the built-in rules.

use std::io::BufReader;

use alibi_policy::Policy;
use alibi_schemas::network::FlowStep;
use alibi_test_support::gateway::CLIENT_PROGRAM;
use alibi_test_support::origin::{
    CHUNKED_RESPONSE_HEAD, HttpMessage, OriginServer, fetch_response, read_head, send_request,
    wait_for_close, write_bytes, write_response,
};
use hickory_proto::rr::RecordType;

use crate::fixture::{TRUST_STORE_FILE_NAME, TestRun, build_manifest};

#[test]
fn allowed_get_is_forwarded_and_denied_post_is_not() {
    let origin = OriginServer::with_ok_response();
    let run = TestRun::new(&build_manifest(origin.address, "allow = ['GET /repos/**']"));
    assert_eq!(run.fetch_response("GET /repos/%61?x=1", "", "").body, b"ok");
    assert_eq!(run.fetch_response("GET /repos/b", "", "").body, b"ok");
    let denied_response = run.fetch_response("POST /repos/a", "", "payload");
    assert_eq!(denied_response.target_or_status(), "403");
    assert!(denied_response.to_text().contains("refused by network.api.test (line 3)"));
    assert!(denied_response.to_text().contains(r#"allow = ["POST /repos/a"]"#));
    assert_eq!(
        Vec::from_iter(origin.received_requests().iter().map(HttpMessage::target_or_status)),
        ["/repos/a?x=1", "/repos/b"]
    );

    let recording = run.stop_gateway();
    let [get, _, post] = recording.list_http_events()[..] else { panic!("{recording:?}") };
    assert_eq!(
        (&*get.path, get.status, get.allowed, &get.error),
        ("/repos/a", Some(200), true, &None)
    );
    assert_eq!(get.response.hash, Some(blake3::hash(b"ok").to_string()));
    assert_eq!(get.program.as_deref(), Some(CLIENT_PROGRAM));
    assert_eq!(
        (post.allowed, &post.request.stored_hash),
        (false, &Some(blake3::hash(b"payload").to_string()))
    );
    assert_eq!(recording.bodies, ["payload"]);
    assert_eq!(recording.list_denying_rules("http"), ["network.api.test"]);
    let [dial] = recording.list_flow_events(FlowStep::Dial)[..] else {
        panic!("expected exactly one dial: {recording:?}")
    };
    assert_eq!(dial.address, Some(origin.address.to_string()));
}

#[test]
fn connection_is_not_reused_after_a_get_with_a_body() {
    let origin = OriginServer::with_ok_response();
    let run = TestRun::new(&build_manifest(origin.address, "allow = ['GET /']"));
    run.fetch_response("GET /", "", "DELETE /x HTTP/1.1\r\nX: ");
    run.fetch_response("GET /", "", "");
    assert_eq!(origin.received_requests()[0].find_header("connection"), Some("close"));
    assert_eq!(run.stop_gateway().list_flow_events(FlowStep::Dial).len(), 2);
}

#[test]
fn ambiguous_requests_are_denied_without_a_dial() {
    let origin = OriginServer::with_ok_response();
    let run = TestRun::new(&build_manifest(origin.address, "allow = ['GET /a/**', 'POST /a/**']"));
    let cases = [
        ("GET /a/../b", ""),
        ("GET /a/%2e%2e/b", ""),
        ("GET /a/..%2fb", ""),
        ("GET /a/x%2fy", ""),
        ("GET /a//b", ""),
        ("GET /a/x", "Host: other.test\r\n"),
        ("GET /a/x", "Host: api.test:8443\r\n"),
        ("GET /a/x", "Host: api.test\r\nHost: other.test\r\n"),
        ("GET https://other.test/a/x", ""),
        ("CONNECT other.test:443", ""),
        ("POST /a/x", "X-HTTP-Method-Override: delete\r\n"),
        ("POST /a/x?_method=DELETE", ""),
        ("GET /a/x", "X_Original_URL: /b\r\n"),
        ("POST /a/x", "Content-Length: 5\r\nContent-Length: 6\r\n\r\n0\r\n"),
        ("POST /a/x", "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"),
        ("POST /a/x", "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n"),
        ("POST /a/x", "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n"),
        ("GET /a/x", &format!("X-Long: {}\r\n", "x".repeat(70_000))),
    ];
    for (request_line, headers) in cases {
        assert!(
            run.fetch_response(request_line, headers, "").target_or_status().starts_with('4'),
            "{request_line} {headers}"
        );
    }
    let mut mismatched_sni_stream =
        run.client.start_tls(run.client.connect_tcp("api.test", 443), "other.test");
    assert_eq!(
        fetch_response(&mut mismatched_sni_stream, "GET /a/x", "", "").target_or_status(),
        "403"
    );
    assert!(origin.received_requests().is_empty());
    let recording = run.stop_gateway();
    assert_eq!(recording.list_denying_rules("http").len(), cases.len() + 1);
    assert!(recording.list_flow_events(FlowStep::Dial).is_empty());
}

#[test]
fn chunked_and_sized_requests_share_a_connection() {
    let origin = OriginServer::with_ok_response();
    let run = TestRun::new(&build_manifest(origin.address, "allow = ['POST /a']"));
    let mut stream = run.client.connect_https("api.test");
    for _ in 0..2 {
        fetch_response(&mut stream, "POST /a", "", "sized");
        fetch_response(
            &mut stream,
            "POST /a",
            "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n",
            "",
        );
    }
    let bodies: Vec<_> =
        origin.received_requests().into_iter().flat_map(|request| request.body).collect();
    assert_eq!(bodies, b"sizedhisizedhi");
}

#[test]
fn unlisted_hosts_and_ip_addresses_are_denied_and_rules_are_suggested() {
    let origin = OriginServer::with_ok_response();
    let manifest = build_manifest(origin.address, "allow = ['GET /a']");
    let run = TestRun::new(&manifest);
    for request_line in ["GET /x", "PUT /y", "GET /x"] {
        let response = fetch_response(
            &mut run.client.connect_https("other.test"),
            request_line,
            "Host: other.test\r\n",
            "",
        );
        assert!(response.to_text().contains("refused by network:"), "{response:?}");
    }
    let socket = run.client.connect_tcp("127.0.0.1", origin.address.port());
    let response = fetch_response(&mut BufReader::new(Box::new(socket)), "GET /a", "", "");
    assert!(response.to_text().contains("bare address"), "{response:?}");
    run.client.resolve_name("only-named.test", RecordType::AAAA).unwrap();
    assert!(origin.received_requests().is_empty());

    let recording = run.stop_gateway();
    assert_eq!(
        (recording.list_denying_rules("dns").len(), recording.list_denying_rules("connect").len()),
        (4, 4)
    );
    let parse_policy = |text: &str| Policy::parse("alibi.toml", text.as_bytes()).unwrap();
    let tables = alibi_gateway::suggest_network_rules(&parse_policy(&manifest), &recording.events);
    let expected_first_table =
        "[[network]]\nhost = \"other.test\"\nallow = [\n    \"GET /x\",\n    \"PUT /y\",\n]";
    assert_eq!((tables.len(), &*tables[0]), (2, expected_first_table));
    let extended_policy = parse_policy(&(manifest + &tables.join("\n")));
    assert!(alibi_gateway::suggest_network_rules(&extended_policy, &recording.events).is_empty());
}

#[test]
fn rule_applies_only_to_its_listed_programs() {
    let origin = OriginServer::with_ok_response();
    for (program, expected_status) in [(CLIENT_PROGRAM, "200"), ("/usr/bin/git", "403")] {
        let rule = format!("allow = ['GET /']\nprograms = ['{program}']");
        assert_eq!(
            TestRun::new(&build_manifest(origin.address, &rule))
                .fetch_response("GET /", "", "")
                .target_or_status(),
            expected_status
        );
    }
}

#[test]
fn server_with_an_invalid_certificate_receives_no_request() {
    let origin = OriginServer::with_ok_response();
    let manifest = build_manifest(origin.address, "allow = ['GET /']");
    let run = TestRun::new(&manifest);
    let unrelated_identity = rcgen::generate_simple_self_signed(["api.test".into()]).unwrap();
    std::fs::write(run.directory.path().join(TRUST_STORE_FILE_NAME), unrelated_identity.cert.pem())
        .unwrap();
    assert!(run.fetch_response("GET /", "", "").to_text().contains("invalid peer certificate"));

    let run = TestRun::new(&manifest.replace("api.test", "misnamed.test"));
    let response = fetch_response(
        &mut run.client.connect_https("misnamed.test"),
        "GET /",
        "Host: misnamed.test\r\n",
        "",
    );
    assert!(response.to_text().contains("not valid for name"), "{response:?}");
    assert!(origin.received_requests().is_empty());
}

#[test]
fn policy_update_applies_to_open_connections_and_cannot_change_immutable_keys() {
    let origin = OriginServer::new(|request, stream| match request.target_or_status() {
        "/stream" => {
            write_bytes(stream, CHUNKED_RESPONSE_HEAD);
            wait_for_close(stream);
        }
        _ => write_response(stream, "", "ok"),
    });
    let mut run =
        TestRun::new(&build_manifest(origin.address, "allow = ['GET /a', 'GET /stream']"));
    let mut idle_stream = run.client.connect_https("api.test");
    let mut active_stream = run.client.connect_https("api.test");
    assert_eq!(fetch_response(&mut idle_stream, "GET /a", "", "").target_or_status(), "200");
    send_request(&mut active_stream, "GET /stream", "", "");
    read_head(&mut active_stream).unwrap();

    assert!(run.set_policy(&build_manifest(origin.address, "allow = ['GET /b']")));
    assert!(
        !run.set_policy(&build_manifest(origin.address, "allow = ['GET /a']\n[limits]\ncpus = 2"))
    );
    assert_eq!(fetch_response(&mut idle_stream, "GET /a", "", "").target_or_status(), "403");
    assert_eq!(fetch_response(&mut idle_stream, "GET /b", "", "").target_or_status(), "200");
    assert_eq!(
        read_head(&mut active_stream).unwrap_err().kind(),
        std::io::ErrorKind::ConnectionReset
    );

    let recording = run.stop_gateway();
    assert_eq!(recording.list_denying_rules("policy"), ["fixed"]);
    assert_eq!(recording.list_denying_rules("connect"), ["network.api.test"]);
    let interrupted_request =
        recording.list_http_events().into_iter().find(|request| request.path == "/stream").unwrap();
    assert_eq!(interrupted_request.error.as_deref(), Some("interrupted by a policy change"));
}
