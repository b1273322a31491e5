//! TCP flows, backpressure, and the gateway's shutdown.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use alibi_gateway::{FromGateway, GatewayConfig, HostSettings, ToGateway};
use alibi_schemas::network::FlowStep;
use alibi_schemas::wire;
use alibi_test_support::gateway::encode_control_message;
use alibi_test_support::origin::{
    CHUNKED_RESPONSE_HEAD, HttpMessage, OriginServer, fetch_response, read_chunk, read_head,
    send_request, spawn_tcp_server, wait_for_close, write_bytes, write_chunk,
};
use alibi_test_support::stream::BufferedStream;
use hickory_proto::op::{Message as DnsMessage, Query};
use hickory_proto::rr::RecordType;

use crate::fixture::{CREDENTIAL_TOML, TestRun, build_manifest};

const TCP_RULE: &str = "port = 5432\nprotocol = 'tcp'";

fn assert_reset(mut socket: impl Read) {
    assert_eq!(socket.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn tcp_flow_to_an_ipv6_address_supports_half_close() {
    let server = spawn_tcp_server(|mut socket| {
        let byte_count = io::copy(&mut socket, &mut io::sink()).unwrap();
        socket.write_all(&vec![7; byte_count as usize * 2]).unwrap();
    });
    let run = TestRun::new(&build_manifest(server, TCP_RULE));
    let address = run.client.resolve_name("API.test", RecordType::AAAA).unwrap();
    let mut socket = run.client.connect_tcp(&address.to_string(), 5432);
    let mut response = Vec::new();
    socket.write_all(&vec![0; 1_000_000]).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    assert_eq!(socket.read_to_end(&mut response).unwrap(), 2_000_000);
    let recording = run.stop_gateway();
    let close_event = recording.list_flow_events(FlowStep::Close)[0];
    assert_eq!(
        (&*close_event.host, close_event.sent, close_event.received),
        ("api.test", Some(1_000_000), Some(2_000_000))
    );
}

#[test]
fn flow_is_reset_on_denial_server_reset_policy_change_or_idle_timeout() {
    let server = spawn_tcp_server(|mut socket| {
        socket.write_all(b"!").unwrap();
        // Closing a socket that has unread bytes sends RST.
        let _ = socket.peek(&mut [0]);
    });
    let connect_and_read_banner = |run: &TestRun| {
        let mut socket = run.client.connect_tcp("api.test", 5432);
        socket.read_exact(&mut [0]).unwrap();
        socket
    };
    let mut run = TestRun::new(&build_manifest(server, TCP_RULE));
    assert_reset(run.client.connect_tcp("api.test", 22));
    let mut aborted_socket = connect_and_read_banner(&run);
    aborted_socket.write_all(b"x").unwrap();
    assert_reset(aborted_socket);
    let open_socket = connect_and_read_banner(&run);
    assert!(run.set_policy("version = 1"));
    assert_reset(open_socket);
    assert_eq!(run.stop_gateway().list_denying_rules("connect"), ["network", "network"]);

    let run = TestRun::with_config(&build_manifest(server, TCP_RULE), |config| {
        config.idle_timeout = Duration::from_secs(1)
    });
    assert_reset(connect_and_read_banner(&run));
}

#[test]
fn stalled_flow_applies_backpressure_only_to_its_own_server() {
    let (count_sender, count_receiver) = std::sync::mpsc::channel();
    let server = spawn_tcp_server(move |mut socket| {
        socket.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
        let written_chunks = (0..1024).take_while(|_| socket.write_all(&[0; 1 << 16]).is_ok());
        let _ = count_sender.send(written_chunks.count());
        wait_for_close(&mut socket);
    });
    let run = TestRun::new(&build_manifest(server, TCP_RULE));
    let _stalled_socket = run.client.connect_tcp("api.test", 5432);
    assert!(count_receiver.recv().unwrap() < 1024);
    run.client.connect_tcp("api.test", 5432).read_exact(&mut [0; 1 << 16]).unwrap();
}

#[test]
fn dns_works_over_tcp() {
    let run = TestRun::new("");
    let mut query = DnsMessage::query();
    query.add_query(Query::query("a.test".parse().unwrap(), RecordType::A));
    let query = query.to_vec().unwrap();
    let mut response = Vec::new();
    let mut socket = run.client.connect_tcp("198.18.0.1", 53);
    socket.write_all(&[&[0, query.len() as u8], &query[..]].concat()).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    socket.read_to_end(&mut response).unwrap();
    let address = DnsMessage::from_vec(&response[2..]).unwrap().answers[0].data.ip_addr();
    assert_eq!(address, run.client.resolve_name("a.test", RecordType::A));
}

#[test]
fn streaming_response_is_not_buffered_and_is_recorded_at_shutdown() {
    let origin = OriginServer::new(|_, stream| {
        write_bytes(stream, CHUNKED_RESPONSE_HEAD);
        write_chunk(stream, b"data: one\n\n");
        wait_for_close(stream);
    });
    let run = TestRun::new(&build_manifest(
        origin.address,
        &format!("allow = ['POST /**']\n{CREDENTIAL_TOML}"),
    ));
    let mut stream = run.client.connect_https("api.test");
    send_request(&mut stream, "POST /v1/messages", "", "{}");
    read_head(&mut stream).unwrap();
    assert_eq!(read_chunk(&mut stream).unwrap().unwrap(), b"data: one\n\n");
    let recording = run.stop_gateway();
    assert_eq!(
        recording.list_http_events()[0].error.as_deref(),
        Some("interrupted before completion")
    );
    assert_eq!(recording.bodies, ["{}", "data: one\n\n"]);
}

#[test]
fn truncated_response_is_an_error_for_the_client_and_in_the_event() {
    let origin = OriginServer::new(|_, stream| {
        write_bytes(stream, format!("{CHUNKED_RESPONSE_HEAD}4\r\nhalf\r\n"))
    });
    let run = TestRun::new(&build_manifest(origin.address, "allow = ['GET /**']"));
    let mut stream = run.client.connect_https("api.test");
    send_request(&mut stream, "GET /hang-up", "", "");
    HttpMessage::read_from(&mut stream).unwrap_err();
    assert!(run.stop_gateway().list_http_events()[0].error.is_some());
}

#[test]
fn one_thousand_concurrent_flows_are_all_recorded() {
    const FLOW_COUNT: usize = 1000;
    let origin = OriginServer::with_ok_response();
    let run = TestRun::new(&build_manifest(origin.address, "port = 80\nallow = ['GET /']"));
    let address = run.client.resolve_name("api.test", RecordType::A).unwrap().to_string();
    let open_flow = |_| {
        let mut stream: BufferedStream =
            BufReader::new(Box::new(run.client.connect_tcp(&address, 80)));
        assert_eq!(fetch_response(&mut stream, "GET /", "", "").body, b"ok");
        stream
    };
    let _streams: Vec<_> = (0..FLOW_COUNT).map(open_flow).collect();
    let recording = run.stop_gateway();
    assert_eq!(
        (recording.list_http_events().len(), recording.list_flow_events(FlowStep::Close).len()),
        (FLOW_COUNT, FLOW_COUNT)
    );
}

#[test]
fn requests_block_while_the_event_backlog_is_full() {
    let origin = OriginServer::with_ok_response();
    let run = TestRun::new(&build_manifest(origin.address, "port = 80"));
    let socket = run.client.connect_tcp("api.test", 80);
    let paused_reader = run.controller.reader_lock.lock().unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    let mut stream: BufferedStream = BufReader::new(Box::new(socket));
    let successful_requests = (0..200).take_while(|_| {
        send_request(&mut stream, "POST /", "", &"x".repeat(60_000));
        HttpMessage::read_from(&mut stream).is_ok()
    });
    let response_count = successful_requests.count();
    drop(paused_reader);
    assert!(response_count < 200);
    assert!(run.stop_gateway().bodies.len() >= response_count);
}

#[test]
fn gateway_stops_when_the_control_socket_closes() {
    let connected_barrier = Arc::new(Barrier::new(2));
    let server_barrier = connected_barrier.clone();
    let server = spawn_tcp_server(move |mut socket| {
        server_barrier.wait();
        wait_for_close(&mut socket);
    });
    let run = TestRun::new(&build_manifest(server, TCP_RULE));
    let socket = run.client.connect_tcp("api.test", 5432);
    connected_barrier.wait();
    run.controller.control_socket.shutdown(Shutdown::Both).unwrap();
    run.controller.gateway_thread.join().unwrap().unwrap_err();
    assert_reset(socket);
}

#[test]
fn invalid_relay_handshake_is_reported_as_a_failure() {
    let (mut control_socket, gateway_control_socket) = UnixStream::pair().unwrap();
    let (mut relay, gateway_relay_stream) = UnixStream::pair().unwrap();
    let config = GatewayConfig::new(b"", Vec::new(), HostSettings::default());
    control_socket.write_all(&encode_control_message(&ToGateway::Start(config.into()))).unwrap();
    relay.write_all(&[0xff; 100]).unwrap();
    thread::spawn(|| alibi_gateway::serve(gateway_control_socket, gateway_relay_stream.into()))
        .join()
        .unwrap()
        .unwrap_err();
    let mut output = Vec::new();
    control_socket.read_to_end(&mut output).unwrap();
    let mut decoder = wire::FrameDecoder::default();
    decoder.push_bytes(&output);
    let last_message = std::iter::from_fn(|| decoder.next_message().unwrap()).last();
    assert!(matches!(last_message, Some(FromGateway::Failed(_))));
}
