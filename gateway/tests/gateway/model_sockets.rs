//! WebSockets to model APIs.

use std::io::Read;
use std::sync::mpsc;

use alibi_test_support::origin::{OriginServer, read_head, send_request, write_bytes};
use alibi_test_support::stream::BufferedStream;

use crate::fixture::{CREDENTIAL_TOML, SECRET, TestRun, build_manifest};
use crate::provider_tools::{build_model_manifest, format_tools};

const COMPLETED: &str = r#"{"type":"response.completed"}"#;

pub fn encode_frame(first_byte: u8, payload: &str, is_client: bool) -> Vec<u8> {
    let masking_key: &[u8] = if is_client { &[1, 2, 3, 4] } else { &[] };
    let header = [first_byte, u8::from(is_client) << 7 | u8::try_from(payload.len()).unwrap()];
    let payload = payload
        .bytes()
        .enumerate()
        .map(|(index, byte)| byte ^ masking_key.get(index % 4).unwrap_or(&0));
    header.into_iter().chain(masking_key.iter().copied()).chain(payload).collect()
}

/// Returns a frame's first byte and its unmasked payload.
pub fn read_frame(stream: &mut BufferedStream) -> Option<(u8, String)> {
    let mut read_bytes = |byte_count| {
        let mut bytes = vec![0; byte_count];
        stream.read_exact(&mut bytes).ok().map(|()| bytes)
    };
    let header = read_bytes(2)?;
    let length = match header[1] & 0x7f {
        126 => u16::from_be_bytes(read_bytes(2)?.try_into().unwrap()),
        length => length.into(),
    };
    let masking_key = if header[1] & 0x80 == 0 { vec![0] } else { read_bytes(4)? };
    let payload = read_bytes(length.into())?.into_iter().zip(masking_key.iter().cycle());
    Some((
        header[0],
        String::from_utf8_lossy_owned(payload.map(|(byte, key)| byte ^ key).collect()),
    ))
}

/// Responds to each text message with an echo of the secret and [`COMPLETED`].
pub fn start_model_server() -> (OriginServer, mpsc::Receiver<(u8, String)>) {
    let (sender, receiver) = mpsc::channel();
    let origin = OriginServer::new(move |_, stream| {
        write_bytes(stream, "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n");
        while let Some(frame) = read_frame(stream) {
            let is_text = frame.0 == 0x81;
            sender.send(frame).unwrap();
            if is_text {
                write_bytes(
                    stream,
                    encode_frame(0x81, &format!("{{\n\"key\":\"{SECRET}\"}}"), false),
                );
                write_bytes(stream, encode_frame(0x81, COMPLETED, false));
            }
        }
    });
    (origin, receiver)
}

pub fn open_socket(run: &TestRun, path: &str) -> BufferedStream {
    let mut stream = run.client.connect_https("api.test");
    let headers = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n";
    send_request(&mut stream, &format!("GET {path}"), headers, "");
    assert!(read_head(&mut stream).unwrap().starts_with("HTTP/1.1 101"));
    stream
}

#[test]
fn each_message_is_recorded_with_its_masked_response() {
    let (origin, received_frames) = start_model_server();
    let run = TestRun::new(&build_manifest(
        origin.address,
        &format!("allow = ['GET /**']\n{CREDENTIAL_TOML}"),
    ));
    let mut stream = open_socket(&run, "/v1/responses");
    let request = r#"{"type":"response.create","tools":[{"type":"web_search"}]}"#;
    for _ in 0..2 {
        let fragments = [(0x01, &request[..20]), (0x89, "ping"), (0x80, &request[20..])];
        write_bytes(
            &mut stream,
            fragments.map(|(first_byte, text)| encode_frame(first_byte, text, true)).concat(),
        );
        assert!(read_frame(&mut stream).unwrap().1.contains("****"));
        assert_eq!(read_frame(&mut stream).unwrap().1, COMPLETED);
        assert_eq!(
            Vec::from_iter(received_frames.try_iter()),
            [(0x89, "ping".into()), (0x81, request.into())]
        );
    }
    assert_eq!(origin.received_requests()[0].find_header("sec-websocket-extensions"), None);

    let recording = run.stop_gateway();
    let response =
        format!("data: {{ \"key\":\"{}\"}}\n\ndata: {COMPLETED}\n\n", "*".repeat(SECRET.len()));
    assert_eq!(recording.bodies, [request, &response].repeat(2));
    let events = recording.list_http_events();
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| event.websocket_message)),
        [Some(1), Some(2), None]
    );
    assert_eq!(
        (events[0].status, &events[0].error, events[0].is_redacted),
        (Some(101), &None, true)
    );
    assert_eq!(
        (&*events[0].path, &*format_tools(events[0])),
        ("/v1/responses", "offered search web_search")
    );
}

#[test]
fn denied_message_is_not_sent_and_the_client_gets_the_reason() {
    let (origin, received_frames) = start_model_server();
    let run = TestRun::new(&build_model_manifest(&origin, "").replace("'compaction'", ""));
    let gemini_path =
        "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent";
    let cases = [
        (
            "/v1/responses",
            r#"{"type":"response.create","tools":[{"type":"mcp"}]}"#,
            "provider_tools",
        ),
        ("/v1/realtime", r#"{"session":{"tools":[{"type":"mcp"}]}}"#, "provider_tools"),
        (gemini_path, r#"{"setup":{"tools":[{"urlContext":{}}]}}"#, "provider_tools"),
        ("/v1/responses", "not JSON", "uninspected"),
        ("/v1/responses", r#"{"input":[{"type":"compaction_trigger"}]}"#, "capabilities"),
    ];
    for (path, message, expected_setting) in cases {
        let mut stream = open_socket(&run, path);
        write_bytes(
            &mut stream,
            [encode_frame(0x02, &message[..4], true), encode_frame(0x80, &message[4..], true)]
                .concat(),
        );
        let (_, error) = read_frame(&mut stream).unwrap();
        assert!(error.contains(expected_setting) && error.contains("To allow it"), "{error}");
        assert_eq!(read_frame(&mut stream).unwrap().0, 0x88);
    }
    assert_eq!(run.stop_gateway().list_denying_rules("http").len(), cases.len());
    assert_eq!(received_frames.try_iter().count(), 0);
}
