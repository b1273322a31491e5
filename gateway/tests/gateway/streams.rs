//! Two-way streams and byte ranges on a host with a credential.

use std::io::{Read, Write};
use std::thread;
use std::time::Duration;

use alibi_test_support::origin::{
    CHUNKED_RESPONSE_HEAD, HttpMessage, OriginServer, read_chunk, read_head, send_request,
    wait_for_close, write_bytes, write_chunk, write_response,
};
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::fixture::{CREDENTIAL_TOML, SECRET, TestRun, build_manifest};

fn start_run(origin: &OriginServer) -> TestRun {
    TestRun::new(&build_manifest(origin.address, &format!("allow = ['* /**']\n{CREDENTIAL_TOML}")))
}

fn build_mask() -> String {
    "*".repeat(SECRET.len())
}

fn encode_envelope(flags: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    [&[flags][..], &(payload.len() as u32).to_be_bytes(), payload].concat()
}

fn build_grpc_head(extra_headers: &str) -> String {
    CHUNKED_RESPONSE_HEAD
        .replace("OK\r\n", &format!("OK\r\nContent-Type: application/grpc\r\n{extra_headers}"))
}

/// Returns the first `byte_count` bytes of a chunked response that stays open.
fn read_open_response(run: &TestRun, request_line: &str, byte_count: usize) -> Vec<u8> {
    let mut stream = run.client.connect_https("api.test");
    send_request(&mut stream, request_line, "", "");
    read_head(&mut stream).unwrap();
    let mut body = Vec::new();
    while body.len() < byte_count {
        body.extend(read_chunk(&mut stream).unwrap().unwrap());
    }
    body
}

#[test]
fn chunk_that_ends_in_a_word_arrives_while_the_stream_is_open() {
    let origin = OriginServer::new(|request, stream| {
        if request.target_or_status() == "/grpc" {
            write_bytes(stream, build_grpc_head(""));
            write_chunk(stream, &encode_envelope(0, "hello"));
        } else {
            write_bytes(stream, CHUNKED_RESPONSE_HEAD);
            write_chunk(stream, b"data: hello");
        }
        wait_for_close(stream);
    });
    let run = start_run(&origin);
    assert_eq!(read_open_response(&run, "POST /grpc", 10), encode_envelope(0, "hello"));
    assert_eq!(read_open_response(&run, "GET /events", 11), b"data: hello");
}

#[test]
fn secret_is_masked_across_a_pause_in_the_stream() {
    let origin = OriginServer::new(|_, stream| {
        write_bytes(stream, CHUNKED_RESPONSE_HEAD);
        for part in [&SECRET[..3], &SECRET[3..12], &SECRET[12..]] {
            write_chunk(stream, part.as_bytes());
            thread::sleep(Duration::from_millis(400));
        }
        write_bytes(stream, "0\r\n\r\n");
    });
    assert_eq!(start_run(&origin).fetch_response("GET /", "", "").body, build_mask().as_bytes());
}

#[test]
fn grpc_messages_are_decompressed_and_masked() {
    let origin = OriginServer::new(|_, stream| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(SECRET.as_bytes()).unwrap();
        let messages = [
            encode_envelope(0, SECRET),
            encode_envelope(0, ""),
            encode_envelope(1, encoder.finish().unwrap()),
            encode_envelope(0, &SECRET[..9]),
            encode_envelope(0, &SECRET[9..]),
        ];
        write_bytes(stream, build_grpc_head("Grpc-Encoding: gzip\r\n"));
        for chunk in messages.concat().chunks(3) {
            write_chunk(stream, chunk);
        }
        write_bytes(stream, "0\r\n\r\n");
    });
    let run = start_run(&origin);
    let mask = build_mask();
    let expected =
        [&mask, "", &mask, &mask[..9], &mask[9..]].map(|payload| encode_envelope(0, payload));
    assert_eq!(
        run.fetch_response("POST /", "Grpc-Accept-Encoding: snappy\r\n", "").body,
        expected.concat()
    );
    assert_eq!(origin.received_requests()[0].find_header("grpc-accept-encoding"), Some("identity"));
    assert!(run.stop_gateway().list_http_events()[0].is_redacted);
}

#[test]
fn body_that_is_mislabeled_as_grpc_reveals_no_secret() {
    let origin = OriginServer::new(|request, stream| {
        let zero_count =
            request.target_or_status()[1..].split('/').next().unwrap().parse().unwrap();
        let body = [vec![0; zero_count], SECRET.into(), vec![b' '; 200]].concat();
        write_response(stream, "Content-Type: application/grpc\r\n", body);
    });
    let run = start_run(&origin);
    for zero_count in 0..5 {
        let mut stream = run.client.connect_https("api.test");
        send_request(
            &mut stream,
            &format!("GET /{zero_count}/hang-up"),
            "Connection: close\r\n",
            "",
        );
        let mut response = Vec::new();
        let _ = stream.read_to_end(&mut response);
        let response = String::from_utf8_lossy(&response);
        assert!(!response.contains("Secret") && !response.contains("dum"), "{response}");
    }
}

/// Serves `content`, or the single range of it that a request names.
fn serve_ranges(content: String) -> OriginServer {
    OriginServer::new(move |request, stream| {
        let Some(range) = request.find_header("range") else {
            return write_response(stream, "", &content);
        };
        let total = content.len();
        let (first, last) = match range["bytes=".len()..].split_once('-').unwrap() {
            ("", length) => (total.saturating_sub(length.parse().unwrap()), total - 1),
            (first, last) => (first.parse().unwrap(), last.parse().unwrap_or(total).min(total - 1)),
        };
        let body = &content[first..=last];
        write_bytes(
            stream,
            format!(
                "HTTP/1.1 206 Partial\r\nContent-Range: bytes {first}-{last}/{total}\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            ),
        );
    })
}

fn describe_range(response: &HttpMessage) -> String {
    let range = response.find_header("content-range").unwrap_or("none");
    format!("{} {range} {}", response.target_or_status(), String::from_utf8_lossy(&response.body))
}

#[test]
fn each_form_of_range_is_served() {
    let content = "abcdefghij".repeat(100);
    let run = start_run(&serve_ranges(content.clone()));
    for (range, expected) in [
        ("0-0", "206 bytes 0-0/1000 a"),
        ("503-505", "206 bytes 503-505/1000 def"),
        ("997-", "206 bytes 997-999/1000 hij"),
        ("998-18446744073709551615", "206 bytes 998-999/1000 ij"),
        ("-2", "206 bytes 998-999/1000 ij"),
        ("-5000", &format!("206 bytes 0-999/1000 {content}")),
        ("1000-", "416 bytes */1000 "),
        ("1-2,5-6", &format!("200 none {content}")),
    ] {
        let response = run.fetch_response("GET /", &format!("Range: bytes={range}\r\n"), "");
        assert_eq!(describe_range(&response), expected);
    }
    assert!(run.stop_gateway().list_http_events().iter().all(|event| event.error.is_none()));
}

#[test]
fn ranges_of_any_size_reassemble_to_the_masked_body() {
    let content = format!("{0}{SECRET}{0}", "a".repeat(150));
    let run = start_run(&serve_ranges(content.clone()));
    let mut stream = run.client.connect_https("api.test");
    for range_length in [1, 7] {
        let mut reassembled = Vec::new();
        for first in (140..182).step_by(range_length) {
            send_request(
                &mut stream,
                "GET /",
                &format!("Range: bytes={first}-{}\r\n", first + range_length - 1),
                "",
            );
            reassembled.extend(HttpMessage::read_from(&mut stream).unwrap().body);
        }
        assert_eq!(reassembled, content.replace(SECRET, &build_mask()).as_bytes()[140..182]);
    }
}

#[test]
fn range_without_its_leading_margin_is_not_forwarded() {
    let origin = OriginServer::new(|_, stream| {
        write_bytes(
            stream,
            "HTTP/1.1 206 Partial\r\nContent-Range: bytes 6-11/24\r\nContent-Length: 6\r\n\r\nSecret",
        );
    });
    let run = start_run(&origin);
    for headers in ["Range: bytes=6-11\r\n", ""] {
        assert_eq!(run.fetch_response("GET /?offset=6", headers, "").target_or_status(), "502");
    }
}

#[test]
fn range_of_items_or_of_a_write_is_forwarded_unchanged() {
    let origin = OriginServer::new(|_, stream| {
        write_bytes(
            stream,
            "HTTP/1.1 206 Partial\r\nContent-Range: 10-19/*\r\nContent-Length: 2\r\n\r\n[]",
        );
    });
    let run = start_run(&origin);
    assert_eq!(
        describe_range(&run.fetch_response("GET /", "Range: 10-19\r\n", "")),
        "206 10-19/* []"
    );
    run.fetch_response("PUT /", "X-Ms-Range: bytes=512-1023\r\n", "");
    let requests = origin.received_requests();
    assert_eq!(requests[0].find_header("range"), Some("10-19"));
    assert_eq!(requests[1].find_header("x-ms-range"), Some("bytes=512-1023"));
}
