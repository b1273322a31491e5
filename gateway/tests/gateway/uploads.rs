//! The bodies of requests that are not model traffic: what is stored, and what is searched.

use std::io::{Read, Write};

use alibi_test_support::origin::{
    HttpMessage, OriginServer, fetch_response, read_head, send_request, write_bytes,
};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::fixture::{CREDENTIAL_TOML, PLACEHOLDER, SECRET, TestRun, build_manifest};

const MAX_STORED_BYTES: usize = 1 << 20;
const RULE: &str = "allow = ['POST /open', 'GET /**']\n";

fn start_run(max_upload_bytes: u64) -> (OriginServer, TestRun) {
    let origin = OriginServer::with_ok_response();
    let manifest = build_manifest(origin.address, &format!("{RULE}{CREDENTIAL_TOML}"));
    let run = TestRun::with_config(&manifest, |config| config.max_upload_bytes = max_upload_bytes);
    (origin, run)
}

#[test]
fn stored_body_has_no_credential_even_across_its_end() {
    let token = format!("ghp_{}", "k3Zx9Qw7Rt2Y".repeat(3));
    for path in ["/open", "/closed"] {
        let (origin, run) = start_run(u64::MAX);
        let start = format!("secret={SECRET} placeholder={PLACEHOLDER} token={token} ");
        let padding = ".".repeat(MAX_STORED_BYTES - start.len() - 20);
        let body = format!("{start}{padding}{token} end");
        run.fetch_response(&format!("POST {path}"), "", &body);
        assert!(origin.received_requests().iter().all(|request| request.body == body.as_bytes()));

        let recording = run.stop_gateway();
        let stored_body = recording.find_request_body(0).unwrap();
        assert!(stored_body.starts_with("secret=***") && stored_body.len() == MAX_STORED_BYTES);
        assert!(!stored_body.contains(PLACEHOLDER) && !stored_body.contains(&token[..12]));
        assert!(recording.list_http_events()[0].request.truncated);
        assert!(recording.uploads == [(body.into_bytes(), false)]);
    }
}

#[test]
fn run_limit_ends_the_storage_but_not_the_search() {
    let (_origin, run) = start_run(8192);
    let bodies = ["a".repeat(100), "b".repeat(5000), "c".repeat(100)];
    let mut stream = run.client.connect_https("api.test");
    for (path, body) in bodies.iter().map(|body| ("/open", &**body)).chain([("/closed", "denied")])
    {
        fetch_response(&mut stream, &format!("POST {path}"), "", body);
    }
    let recording = run.stop_gateway();
    let stored_sizes = [0, 1, 2, 3].map(|index| recording.find_request_body(index).map(str::len));
    assert_eq!(stored_sizes, [Some(100), Some(4096), None, Some(6)]);
    let is_truncated = recording.list_http_events().into_iter().map(|http| http.request.truncated);
    assert!(is_truncated.eq([false, true, true, false]));
    assert_eq!(recording.uploads.len(), 4);
}

#[test]
fn run_with_a_mount_stores_no_body_and_a_download_is_not_searched() {
    let (_origin, run) = start_run(0);
    for (request_line, body) in [("POST /open", "one"), ("POST /closed", "two"), ("GET /", "")] {
        run.fetch_response(request_line, "", body);
    }
    let recording = run.stop_gateway();
    assert!(!recording.bodies.iter().any(|body| body == "one" || body == "two"));
    assert_eq!(recording.uploads, [(b"one".into(), false), (b"two".into(), false)]);
}

#[test]
fn compressed_body_is_stored_decoded() {
    let (_origin, run) = start_run(u64::MAX);
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    write!(encoder, "key={PLACEHOLDER}").unwrap();
    let compressed_bytes = encoder.finish().unwrap();
    let mut stream = run.client.connect_https("api.test");
    let headers =
        format!("Content-Encoding: gzip\r\nContent-Length: {}\r\n", compressed_bytes.len());
    send_request(&mut stream, "POST /open", &headers, "");
    write_bytes(&mut stream, &compressed_bytes);
    HttpMessage::read_from(&mut stream).unwrap();
    let recording = run.stop_gateway();
    assert_eq!(
        recording.find_request_body(0).unwrap(),
        format!("key={}", "*".repeat(PLACEHOLDER.len()))
    );
}

#[test]
fn websocket_messages_are_stored_unmasked() {
    const UPGRADE_HEADERS: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    const FRAMES: &[u8] = b"\x01\x82\x01\x02\x03\x04ig\x89\x80\0\0\0\0\x80\x83\x20\x20\x20\x20LLO";
    let origin = OriginServer::new(|_, stream| {
        write_bytes(stream, format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE_HEADERS}\r\n"));
        stream.read_exact(&mut [0; FRAMES.len()]).unwrap();
        write_bytes(stream, b"\x88\0");
    });
    let run = TestRun::new(&build_manifest(origin.address, RULE));
    let mut stream = run.client.connect_https("api.test");
    send_request(&mut stream, "GET /socket", UPGRADE_HEADERS, "");
    assert!(read_head(&mut stream).unwrap().contains("101"));
    write_bytes(&mut stream, FRAMES);
    stream.read_exact(&mut [0; 2]).unwrap();
    let recording = run.stop_gateway();
    assert_eq!(recording.find_request_body(0), Some("hello"));
    assert_eq!(recording.uploads, [(b"hello".into(), false)]);
}
