//! Resolution, injection, redaction and expiry of credentials.

use std::io::{Read, Write};
use std::time::Duration;
use std::{fs, thread};

use alibi_gateway::resolve_credentials;
use alibi_policy::Policy;
use alibi_test_support::origin::{
    CHUNKED_RESPONSE_HEAD, OriginServer, fetch_response, read_head, send_request, write_bytes,
    write_chunk, write_response,
};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

use crate::fixture::{CREDENTIAL_TOML, PLACEHOLDER, SECRET, TestRun, build_manifest};

fn start_run_with_credential(origin: &OriginServer, manifest_suffix: &str) -> TestRun {
    TestRun::new(&build_manifest(
        origin.address,
        &format!("allow = ['GET /**']\n{CREDENTIAL_TOML}{manifest_suffix}"),
    ))
}

fn build_mask() -> String {
    "*".repeat(SECRET.len())
}

#[test]
fn secret_is_injected_upstream_and_masked_in_the_response() {
    let origin = OriginServer::new(|request, stream| write_response(stream, "", &request.head));
    let run = start_run_with_credential(&origin, "");
    let encode_basic_auth = |password| STANDARD.encode(format!("me:{password}"));
    let headers = format!(
        "X-Key: {PLACEHOLDER}\r\nAuthorization: Basic {}\r\n",
        encode_basic_auth(PLACEHOLDER)
    );
    let echo =
        run.fetch_response(&format!("GET /{PLACEHOLDER}?k={PLACEHOLDER}"), &headers, "").to_text();

    let received_request = &origin.received_requests()[0];
    let encoded_secret = "dummy%2FSecret%2B0123456789%3D";
    assert_eq!(received_request.find_header("x-key"), Some(SECRET));
    assert_eq!(
        received_request.find_header("authorization"),
        Some(&*format!("Basic {}", encode_basic_auth(SECRET)))
    );
    assert_eq!(received_request.target_or_status(), format!("/{PLACEHOLDER}?k={encoded_secret}"));
    assert!(
        echo.contains(&build_mask())
            && !echo.contains("0123")
            && !echo.contains(&encode_basic_auth(SECRET)[8..16])
    );
    let recording = run.stop_gateway();
    let request = recording.list_http_events()[0];
    assert_eq!((&request.credentials[..], request.is_redacted), (&["key".to_owned()][..], true));
    assert_eq!((&request.query, &request.error), (&Some(format!("k={PLACEHOLDER}")), &None));
}

#[test]
fn echoed_secret_is_masked_under_each_framing_and_encoding() {
    let origin = OriginServer::new(|request, stream| match &request.target_or_status()[1..] {
        "head" => write_bytes(
            stream,
            format!("HTTP/1.1 200 {SECRET}\r\nX: {SECRET}\r\nContent-Length: 0\r\n\r\n"),
        ),
        "split" => {
            write_bytes(stream, CHUNKED_RESPONSE_HEAD);
            for byte in SECRET.as_bytes().chunks(1) {
                write_chunk(stream, byte);
            }
            write_bytes(stream, "0\r\n\r\n");
        }
        "trailer" => {
            write_bytes(stream, CHUNKED_RESPONSE_HEAD.replace("OK", "OK\r\nTrailer: x"));
            write_bytes(stream, format!("0\r\nX: {SECRET}\r\n\r\n"));
        }
        "hang-up" => write_bytes(stream, format!("HTTP/1.0 200 OK\r\n\r\n{SECRET}")),
        "range" => write_bytes(stream, "HTTP/1.1 206 Partial\r\nContent-Length: 5\r\n\r\ndummy"),
        encoding => {
            let mut body = Vec::new();
            let mut encoder: Box<dyn Write> = match encoding {
                "gzip" => Box::new(GzEncoder::new(&mut body, Compression::best())),
                "deflate" => Box::new(ZlibEncoder::new(&mut body, Compression::best())),
                _ => Box::new(zstd::Encoder::new(&mut body, 3).unwrap().auto_finish()),
            };
            encoder.write_all(SECRET.as_bytes()).unwrap();
            drop(encoder);
            write_response(stream, &format!("Content-Encoding: {encoding}\r\n"), body);
        }
    });
    let run = start_run_with_credential(&origin, "");
    let headers = "TE: trailers\r\nRange: bytes=0-4\r\nAccept-Encoding: br\r\n";
    for variant in ["head", "split", "trailer", "hang-up", "gzip", "deflate", "zstd"] {
        let echo = run.fetch_response(&format!("GET /{variant}"), headers, "").to_text();
        assert!(echo.contains(&build_mask()) && !echo.contains("dummy"), "{variant}: {echo}");
    }
    for variant in ["br", "range"] {
        assert_eq!(
            run.fetch_response(&format!("GET /{variant}"), headers, "").target_or_status(),
            "502"
        );
    }
    assert_eq!(origin.received_requests()[0].find_header("accept-encoding"), Some("identity"));
    run.stop_gateway();
}

#[test]
fn websocket_is_forwarded_and_its_frames_are_masked() {
    let origin = OriginServer::new(|_, stream| {
        write_bytes(stream, "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n");
        stream.read_exact(&mut [0; 6]).unwrap();
        let (start, end) = SECRET.as_bytes().split_at(10);
        write_bytes(
            stream,
            [&[0x01, 10], start, &[0x89, 0], &[0x80, end.len() as u8], end].concat(),
        );
    });
    let run = start_run_with_credential(&origin, "");
    let mut stream = run.client.connect_https("api.test");
    let headers = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n";
    send_request(&mut stream, "GET /hang-up", headers, "");
    assert!(read_head(&mut stream).unwrap().starts_with("HTTP/1.1 101"));
    write_bytes(&mut stream, [0x81, 0x80, 0, 0, 0, 0]);
    let mut frames = Vec::new();
    stream.read_to_end(&mut frames).unwrap();
    assert_eq!(
        frames,
        [&[0x01, 0, 0x89, 0, 0x80, SECRET.len() as u8], build_mask().as_bytes()].concat()
    );
    assert_eq!(origin.received_requests()[0].find_header("sec-websocket-extensions"), None);
    let recording = run.stop_gateway();
    let request = recording.list_http_events()[0];
    assert_eq!((request.status, request.request.size, request.is_redacted), (Some(101), 6, true));
}

#[test]
fn host_without_the_credential_receives_the_placeholder() {
    let origin = OriginServer::with_ok_response();
    let other_origin = OriginServer::with_ok_response();
    let rule = format!(
        "[[network]]\nhost = 'other.test'\nupstream = '{}'\nallow = ['GET /']",
        other_origin.address
    );
    let run = start_run_with_credential(&origin, &rule);
    let headers = format!("Host: other.test\r\nX-Key: {PLACEHOLDER}\r\n");
    assert_eq!(
        fetch_response(&mut run.client.connect_https("other.test"), "GET /", &headers, "").body,
        b"ok"
    );
    assert_eq!(other_origin.received_requests()[0].find_header("x-key"), Some(PLACEHOLDER));
}

#[test]
fn request_with_an_expired_credential_is_denied() {
    let origin = OriginServer::with_ok_response();
    let run = start_run_with_credential(&origin, "expires = '1ms'");
    thread::sleep(Duration::from_millis(5));
    assert_eq!(
        run.fetch_response("GET /", &format!("X-Key: {PLACEHOLDER}\r\n"), "").target_or_status(),
        "403"
    );
    assert!(origin.received_requests().is_empty());
    assert_eq!(run.fetch_response("GET /", "", "").target_or_status(), "200");
    assert_eq!(run.stop_gateway().list_denying_rules("http"), ["credentials.key.expires"]);
}

#[test]
fn credentials_resolve_from_a_variable_a_file_or_a_command() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("token"), "sk-ant-api03-dummy-value\n").unwrap();
    let resolve_source = |source: &str| {
        let manifest = format!(
            "version = 1\n[workspace]\nout.dir = true\n[credentials.key]\nenv = 'KEY'\n{source}"
        );
        let secrets =
            resolve_credentials(&Policy::parse("", manifest.as_bytes()).unwrap(), directory.path());
        secrets
            .map(|mut credentials| credentials.remove(0))
            .map_err(|error| format!("{error:?} {}", error.hint()))
    };
    let [from_file, from_command] = ["file = 'token'", "command = ['cat', 'token']"]
        .map(|source| resolve_source(source).unwrap());
    assert_eq!([from_file.value, from_command.value], ["sk-ant-api03-dummy-value"; 2]);
    assert!(
        from_file.placeholder.starts_with("sk-ant-api03-alibi")
            && from_file.placeholder != from_command.placeholder
    );
    assert_eq!(resolve_source("from_env = 'CARGO_PKG_NAME'").unwrap().value, "alibi-gateway");
    for (source, expected_error) in [
        ("from_env = 'NO_SUCH_VARIABLE'", "set NO_SUCH_VARIABLE"),
        ("file = 'missing'", "check `file`"),
        ("command = ['false']", "CommandFailed"),
        ("command = ['yes']", "InvalidValue"),
        ("command = ['echo', 'short']", "InvalidValue"),
    ] {
        assert!(resolve_source(source).err().unwrap().contains(expected_error), "{source}");
    }
}
