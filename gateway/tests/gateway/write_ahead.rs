//! No traffic reaches a server before the run process has acknowledged its event.

use std::sync::mpsc;
use std::time::Duration;

use alibi_gateway::GatewayEventKind;
use alibi_test_support::gateway::TEST_TIMEOUT;
use alibi_test_support::origin::{send_request, spawn_tcp_server, wait_for_close};

use crate::fixture::{TestRun, build_manifest};

const WEBSOCKET_HEADERS: &str =
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a2V5\r\n";

/// Calls `connect` while the control reader is paused, and asserts that the server is dialled only
/// after the reader resumes. Returns the recorded events.
fn assert_waits_for_commit<T>(
    rule: &str,
    connect: impl FnOnce(&TestRun) -> T,
) -> Vec<GatewayEventKind> {
    let (accept_sender, accept_receiver) = mpsc::channel();
    let server = spawn_tcp_server(move |mut socket| {
        accept_sender.send(()).unwrap();
        wait_for_close(&mut socket);
    });
    let run = TestRun::new(&build_manifest(server, rule));
    let paused_reader = run.controller.reader_lock.lock().unwrap();
    let _client = connect(&run);
    assert!(accept_receiver.recv_timeout(Duration::from_millis(500)).is_err());
    drop(paused_reader);
    accept_receiver.recv_timeout(TEST_TIMEOUT).unwrap();
    run.stop_gateway().events
}

#[test]
fn request_or_upgrade_waits_for_the_commit() {
    for (request_line, headers, body) in
        [("POST /deploy", "", "now"), ("GET /deploy", WEBSOCKET_HEADERS, "")]
    {
        let events = assert_waits_for_commit("allow = ['POST /**', 'GET /**']", |run| {
            let mut stream = run.client.connect_https("api.test");
            send_request(&mut stream, request_line, headers, body);
            stream
        });
        let requests = events.iter().filter_map(|event| match event {
            GatewayEventKind::Request(http) => Some(("request", http)),
            GatewayEventKind::Http(http) => Some(("http", http)),
            _ => None,
        });
        let [("request", request), ("http", response)] = Vec::from_iter(requests)[..] else {
            panic!("{events:?}");
        };
        assert_eq!(format!("{} {}", request.method, request.path), request_line);
        assert_eq!(request.request.size, body.len() as u64);
        assert!(request.id.is_some() && request.id == response.id);
    }
}

#[test]
fn tcp_flow_waits_for_the_commit() {
    assert_waits_for_commit("port = 22\nprotocol = 'tcp'", |run| {
        run.client.connect_tcp("api.test", 22)
    });
}
