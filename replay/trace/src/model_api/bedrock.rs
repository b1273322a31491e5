//! Amazon Bedrock: the content blocks of the Converse API, and the binary framing of all streams.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_list, as_str, check_value_count, extract_text, parse_json};

/// The total length, the length of the headers, and a checksum of both.
const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
/// A Converse block has no `type`: its only key is its type.
const IGNORED_BLOCK_KEYS: [&str; 9] = [
    "audio",
    "cachePoint",
    "citationsContent",
    "document",
    "guardContent",
    "image",
    "reasoningContent",
    "searchResult",
    "video",
];

/// Parses a Converse `block` other than text. Returns `None` if its type is unknown.
pub fn parse_converse_block(block: &Value, builder: &mut TraceBuilder) -> Option<()> {
    if let Some(call) = block.get("toolUse") {
        builder.add_call(call["toolUseId"].as_str()?, call["name"].as_str()?, &call["input"]);
    } else if let Some(result) = block.get("toolResult") {
        let success = result["status"].as_str().map(|status| status == "success");
        let texts = as_list(&result["content"]).iter().map(|part| match part.get("json") {
            Some(value) => value.to_string(),
            None => extract_text(part),
        });
        let output = texts.collect::<Vec<_>>().join("\n");
        let status = CallStatus { exit_code: None, success };
        builder.add_result(result["toolUseId"].as_str()?, status, output);
    } else {
        return IGNORED_BLOCK_KEYS.iter().any(|key| block.get(key).is_some()).then_some(());
    }
    Some(())
}

/// Returns whether `body` is `application/vnd.amazon.eventstream`. It starts with the big-endian
/// length of a frame, which is less than 16 MiB, and no text format starts with a zero byte.
pub fn is_event_stream(body: &[u8]) -> bool {
    body.first() == Some(&0)
}

/// Yields the event of each complete frame in `body`, or `None` for a malformed frame.
///
/// The checksums are not verified, because masking a secret changes the stored bytes.
pub fn decode_event_stream(mut body: &[u8]) -> impl Iterator<Item = Option<Value>> {
    std::iter::from_fn(move || {
        let frame_length = u32::from_be_bytes(*body.first_chunk()?) as usize;
        if frame_length < PRELUDE_BYTES + CHECKSUM_BYTES {
            body = &[];
            return Some(None);
        }
        body.split_off(..frame_length).map(decode_frame)
    })
}

/// Returns the model's own event for a `chunk` frame, and otherwise `{EVENT_TYPE: PAYLOAD}`.
fn decode_frame(frame: &[u8]) -> Option<Value> {
    let headers_length = u32::from_be_bytes(*frame[4..].first_chunk()?) as usize;
    let content = &frame[PRELUDE_BYTES..frame.len() - CHECKSUM_BYTES];
    let (headers, payload) = content.split_at_checked(headers_length)?;
    if find_header(headers, ":message-type").is_some_and(|message_type| message_type != "event") {
        return Some(json!({"type": "error"}));
    }
    let payload = parse_payload(payload)?;
    match find_header(headers, ":event-type")? {
        "chunk" => parse_payload(&BASE64_STANDARD.decode(as_str(&payload["bytes"])).ok()?),
        event_type => Some(json!({event_type: payload})),
    }
}

fn parse_payload(payload: &[u8]) -> Option<Value> {
    let text = String::from_utf8_lossy(payload);
    check_value_count(&text).ok()?;
    parse_json(&text).ok()
}

/// Each header is a length-prefixed name, a byte for the value's type, and the value.
fn find_header<'a>(mut headers: &'a [u8], expected_name: &str) -> Option<&'a str> {
    loop {
        let name_length = usize::from(*headers.split_off_first()?);
        let name = headers.split_off(..name_length)?;
        let value_length = match headers.split_off_first()? {
            // True, false, and integers of four sizes.
            0 | 1 => 0,
            2 => 1,
            3 => 2,
            4 => 4,
            // A 64-bit integer or a timestamp.
            5 | 8 => 8,
            // Bytes or a string.
            6 | 7 => usize::from(u16::from_be_bytes(*headers.split_off(..2)?.first_chunk()?)),
            // A UUID.
            9 => 16,
            _ => return None,
        };
        let value = headers.split_off(..value_length)?;
        if name == expected_name.as_bytes() {
            return str::from_utf8(value).ok();
        }
    }
}
