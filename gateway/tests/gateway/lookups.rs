//! Name resolution on the host. The gateway has a mock resolver, so no DNS query is sent.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::sync::mpsc;

use alibi_schemas::network::FlowStep;
use alibi_test_support::origin::{
    OriginServer, fetch_response, read_head, spawn_tcp_server, splice_sockets,
};

use crate::fixture::{TestRun, build_manifest};

fn build_manifest_without_upstream(host: &str) -> String {
    format!("version = 1\n[[network]]\nhost = '{host}'\nallow = ['GET /']")
}

#[test]
fn name_that_resolves_to_loopback_is_not_dialled() {
    let origin = OriginServer::with_ok_response();
    let port = origin.address.port();
    let rule = format!("host = '*'\nport = {port}\nprotocol = 'http'\nallow = ['GET /']");
    let run = TestRun::new(&format!("version = 1\n[[network]]\n{rule}"));
    let socket = run.client.connect_tcp("localhost", port);
    let response =
        fetch_response(&mut BufReader::new(Box::new(socket)), "GET /", "Host: localhost\r\n", "");
    assert_eq!(response.target_or_status(), "403");
    assert!(origin.received_requests().is_empty());
    assert_eq!(run.controller.resolver.requested_names(), ["localhost"]);
    assert_eq!(run.stop_gateway().list_denying_rules("http"), ["network.upstream"]);
}

#[test]
fn name_is_resolved_only_for_an_allowed_request_and_is_absolute_under_a_wildcard() {
    for (rule_host, expected_name) in [("api.test", "api.test"), ("*", "api.test.")] {
        let run = TestRun::new(&build_manifest_without_upstream(rule_host));
        assert_eq!(run.fetch_response("POST /", "", "").target_or_status(), "403");
        assert!(run.controller.resolver.requested_names().is_empty());
        assert_eq!(run.fetch_response("GET /", "", "").target_or_status(), "502");
        assert_eq!(run.controller.resolver.requested_names(), [expected_name]);
    }
}

#[test]
fn proxy_receives_only_names_that_have_an_exact_rule() {
    let origin_address = OriginServer::with_ok_response().address;
    let (head_sender, head_receiver) = mpsc::channel();
    let proxy_address = spawn_tcp_server(move |mut socket| {
        head_sender.send(read_head(&mut BufReader::new(&socket)).unwrap()).unwrap();
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        splice_sockets(socket, TcpStream::connect(origin_address).unwrap());
    });
    let start_run = |rule_host: &str, no_proxy: &str| {
        TestRun::with_config(&build_manifest_without_upstream(rule_host), |config| {
            config.host_settings.https_proxy = format!("http://me:dummy@{proxy_address}");
            config.host_settings.no_proxy = no_proxy.into();
        })
    };
    for (rule_host, no_proxy) in [("*", ""), ("api.test", "api.test")] {
        let response = start_run(rule_host, no_proxy).fetch_response("GET /", "", "");
        assert_eq!(response.target_or_status(), "502");
    }
    assert!(head_receiver.try_recv().is_err());

    let run = start_run("api.test", "");
    assert_eq!(run.fetch_response("GET /", "", "").body, b"ok");
    let head = head_receiver.recv().unwrap();
    assert!(head.starts_with("CONNECT api.test:443 ") && head.contains("Basic bWU6ZHVtbXk="));
    let recording = run.stop_gateway();
    let dial = recording.list_flow_events(FlowStep::Dial)[0];
    assert_eq!((dial.proxied, &dial.address), (true, &Some(proxy_address.to_string())));
}

#[test]
fn address_from_an_earlier_release_still_reaches_its_name() {
    let origin = OriginServer::with_ok_response();
    let manifest = build_manifest(origin.address, "allow = ['GET /']");
    let run = TestRun::with_config(&manifest, |config| {
        config.resolved_names = vec!["a.test".into(), "api.test".into()]
    });
    for address in ["28.18.1.1", "3a1b:1b1::1:1", "198.18.1.1", "fda1:1b1::1:1"] {
        let mut stream = run.client.start_tls(run.client.connect_tcp(address, 443), "api.test");
        assert_eq!(fetch_response(&mut stream, "GET /", "", "").body, b"ok", "{address}");
    }
}
