//! Finds the base64 lines of a PEM or OpenPGP private key, however it is quoted or indented.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::Regex;

use crate::pattern::compile_regex;
use crate::token_match::TokenMatch;

const MAX_KEY_BYTES: usize = 64 << 10;
/// Longer than the identifiers in source code that only mentions a key's header.
const MIN_FIRST_LINE_LENGTH: usize = 32;
const MIN_LINE_LENGTH: usize = 16;
/// Runs up to this length are syntax between lines, such as `+`, `//` or the `b` of `b"…"`.
const MAX_SYNTAX_LENGTH: usize = 3;
const MAX_GAP_BYTES: usize = 256;
/// The length of [`TokenMatch::head`]. It includes bytes that differ between two keys of one
/// algorithm.
const HEAD_BYTES: usize = 176;

/// `label` is the position of `PRIVATE KEY`. Each line is a secret range of its own, so the quotes,
/// escapes and indentation between lines are preserved.
pub fn parse_private_key(bytes: &[u8], label: Range<usize>) -> Option<TokenMatch> {
    static FRAGMENT_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r"(?x-u) (Proc-Type|DEK-Info|Version|Comment):[^\n\\]{0,80}
            | ([[:alnum:]+/=] | \\/ | %2[BF] | %3D | \\u002[BbFf])+
            | \\+(u[[:xdigit:]]{4}|[a-z])? | %0[AD] | &\#\w+;",
        )
    });
    let suffix = [&b"-----"[..], b" BLOCK-----"]
        .into_iter()
        .find(|suffix| bytes[label.end..].starts_with(suffix))?;
    if memmem::find(&bytes[label.start.saturating_sub(16)..label.start], b"--END ").is_some() {
        return None;
    }
    let start = label.end + suffix.len();
    let remainder = &bytes[start..bytes.len().min(start + MAX_KEY_BYTES)];
    let body = &remainder[..memmem::find(remainder, b"-----").unwrap_or(remainder.len())];
    let is_terminated = remainder[body.len()..].starts_with(b"-----END");

    let mut lines: Vec<Range<usize>> = Vec::new();
    let mut previous_end = 0;
    for fragment in FRAGMENT_PATTERN.find_iter(body) {
        let text = fragment.as_bytes();
        let min_length = if lines.is_empty() { MIN_FIRST_LINE_LENGTH } else { MIN_LINE_LENGTH };
        let is_syntax = text.len() <= MAX_SYNTAX_LENGTH || matches!(text[0], b'\\' | b'&');
        if fragment.start() - previous_end > MAX_GAP_BYTES {
            break;
        } else if text.contains(&b':') {
            previous_end = fragment.end();
        } else if text.len() >= min_length {
            lines.push(start + fragment.start()..start + fragment.end());
            previous_end = fragment.end();
        } else if !is_syntax && (lines.is_empty() || !is_terminated) {
            break;
        }
    }
    let head_end = lines.last()?.end.min(label.start + HEAD_BYTES);
    Some(TokenMatch::new(label.start..head_end, lines))
}
