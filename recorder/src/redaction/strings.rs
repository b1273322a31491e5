//! Rewrites the strings of an event through its CBOR form, so that no field can be missed.

use std::borrow::Cow;

use alibi_schemas::EventKind;
use minicbor::Encoder;

use crate::cbor::{MAJOR_TYPE_BYTES, MAJOR_TYPE_TEXT, read_item_head};

pub fn redact_event(kind: &mut EventKind) {
    replace_strings(kind, alibi_secrets::redact_bytes);
}

/// Replaces each string for which `replace` returns an owned value. Returns whether any was
/// replaced.
pub fn replace_strings(kind: &mut EventKind, replace: impl Fn(&[u8]) -> Cow<'_, [u8]>) -> bool {
    const ROUND_TRIP_INVARIANT: &str = "an event's CBOR encoding is valid for any string values";
    let mut encoded_bytes = Vec::with_capacity(256);
    minicbor::encode(&*kind, &mut encoded_bytes).expect(ROUND_TRIP_INVARIANT);
    let mut replaced_bytes = Vec::new();
    let mut copied_length = 0;
    let mut position = 0;
    // Arrays and maps encode an item count, not a byte length, so a string can change its length.
    while position < encoded_bytes.len() {
        let item_start = position;
        let (major_type, length) =
            read_item_head(&encoded_bytes, &mut position).expect(ROUND_TRIP_INVARIANT);
        let content_start = position;
        if matches!(major_type, MAJOR_TYPE_BYTES | MAJOR_TYPE_TEXT) {
            position += length;
        }
        if major_type == MAJOR_TYPE_TEXT
            && let Cow::Owned(text) = replace(&encoded_bytes[content_start..position])
        {
            replaced_bytes.extend(&encoded_bytes[copied_length..item_start]);
            Encoder::new(&mut replaced_bytes)
                .str(&String::from_utf8_lossy(&text))
                .expect(ROUND_TRIP_INVARIANT);
            copied_length = position;
        }
    }
    if copied_length > 0 {
        replaced_bytes.extend(&encoded_bytes[copied_length..]);
        *kind = minicbor::decode(&replaced_bytes).expect(ROUND_TRIP_INVARIANT);
    }
    copied_length > 0
}
