//! Redacts an HTTP body. A model streams its response in deltas of a few characters, so a token can
//! span several of them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use alibi_secrets::redact_keeping_length;
use regex::bytes::Regex;

pub fn redact_body(body: &[u8]) -> Vec<u8> {
    let mut redacted_body = body.to_vec();
    for deltas in group_deltas(body).into_iter().filter(|deltas| deltas.len() > 1) {
        let joined_deltas: Vec<_> =
            deltas.iter().flat_map(|delta| &body[delta.clone()]).copied().collect();
        if let Cow::Owned(joined_deltas) = redact_keeping_length(&joined_deltas) {
            let mut remaining_bytes = &joined_deltas[..];
            for delta in deltas {
                let (bytes, rest) = remaining_bytes.split_at(delta.len());
                redacted_body[delta].copy_from_slice(bytes);
                remaining_bytes = rest;
            }
        }
    }
    redact_keeping_length(&redacted_body).into_owned()
}

/// Returns groups of byte ranges whose text is contiguous: the values of one JSON field in
/// consecutive server-sent events. The fields are those of the Anthropic, OpenAI and Gemini APIs.
fn group_deltas(body: &[u8]) -> Vec<Vec<Range<usize>>> {
    static DELTA_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r#"(?-u)"(text|thinking|partial_json|delta|content|arguments)": ?"((?:[^"\\]|\\.)*)""#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let mut groups: Vec<Vec<Range<usize>>> = Vec::new();
    let mut previous_field = None;
    let mut line_start = 0;
    for line in body.split_inclusive(|byte| *byte == b'\n') {
        let is_ping = line.len() < 32 && line.windows(6).any(|window| window == br#""ping""#);
        if line.starts_with(b"data:") && !is_ping {
            let delta = DELTA_PATTERN
                .captures(line)
                .and_then(|captures| captures.get(1).zip(captures.get(2)));
            let field = delta.map(|(field, _)| field.as_bytes());
            if std::mem::replace(&mut previous_field, field) != field {
                groups.push(Vec::new());
            }
            if let (Some((_, value)), Some(group)) = (delta, groups.last_mut()) {
                group.push(line_start + value.start()..line_start + value.end());
            }
        }
        line_start += line.len();
    }
    groups
}
