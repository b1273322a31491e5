//! Masks credentials in text that is displayed or exported. Redacting JSON text keeps it valid.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::credentials::find_credentials;
use crate::edit::ByteEdit;
use crate::encoding::ContentEncoding;
use crate::obscured::find_obscured_tokens;
use crate::placeholder::{MIN_PLACEHOLDER_LENGTH, create_placeholder};
use crate::search::{edit_content, visit_edits_in_stream};
use crate::tokens::search_tokens;

/// No shorter text can contain a credential: `://:a@` is the shortest.
const MIN_TEXT_LENGTH: usize = 6;
const REDACTION_MARKER: &[u8] = b"***";
/// Unlike `*`, it has no meaning in a shell command.
const FILL_BYTE: u8 = b'x';

struct SecretMatch {
    range: Range<usize>,
    /// True for a complete token, which has enough entropy for its hash to be safe to publish.
    is_token: bool,
}

/// Returns the secrets in `text`, sorted and without overlaps.
fn find_secrets(text: &[u8]) -> Vec<SecretMatch> {
    if text.len() < MIN_TEXT_LENGTH {
        return Vec::new();
    }
    let mut secrets = Vec::new();
    for token in search_tokens(text, true) {
        secrets.extend(token.secret_ranges.into_iter().map(|range| SecretMatch {
            is_token: !token.is_truncated && range.len() >= MIN_PLACEHOLDER_LENGTH,
            range,
        }));
    }
    let mut other_ranges = find_obscured_tokens(text);
    // A credential with the same end offset as a token is that token, and keeps its prefix and
    // placeholder.
    other_ranges.extend(find_credentials(text).into_iter().filter(|range| {
        let search_result = secrets.binary_search_by_key(&range.end, |secret| secret.range.end);
        !search_result.is_ok_and(|index| secrets[index].is_token)
    }));
    secrets.extend(other_ranges.into_iter().map(|range| SecretMatch { range, is_token: false }));

    secrets.sort_by_key(|secret| secret.range.start);
    secrets.dedup_by(|next, previous| {
        let is_overlapping = next.range.start < previous.range.end;
        if is_overlapping && next.range.end > previous.range.end {
            *previous =
                SecretMatch { range: previous.range.start..next.range.end, is_token: false };
        }
        is_overlapping
    });
    secrets
}

/// Masks tokens, also truncated, wrapped or escaped ones, logins in URLs, and the values of
/// authorization headers.
///
/// A complete token gets the placeholder that [`mask_tokens`](crate::mask_tokens) gives it.
/// Anything else becomes `***`, which depends on neither its content nor its length.
pub fn redact(text: &str) -> Cow<'_, str> {
    match redact_bytes(text.as_bytes()) {
        Cow::Borrowed(_) => Cow::Borrowed(text),
        Cow::Owned(bytes) => Cow::Owned(String::from_utf8_lossy(&bytes).into_owned()),
    }
}

/// [`redact`] for bytes that need not be UTF-8.
pub fn redact_bytes(text: &[u8]) -> Cow<'_, [u8]> {
    let secrets = find_secrets(text);
    if secrets.is_empty() {
        return Cow::Borrowed(text);
    }
    let mut redacted_text = Vec::with_capacity(text.len());
    let mut position = 0;
    for SecretMatch { range, is_token } in secrets {
        redacted_text.extend(&text[position..range.start]);
        position = range.end;
        redacted_text.extend(if is_token {
            create_placeholder(&text[range])
        } else {
            REDACTION_MARKER.into()
        });
    }
    redacted_text.extend(&text[position..]);
    Cow::Owned(redacted_text)
}

/// Like [`redact_bytes`], but each byte of a secret that is not a token is overwritten with `x`.
/// The result is borrowed if nothing changes.
pub fn redact_keeping_length(content: &[u8]) -> Cow<'_, [u8]> {
    edit_content(content, find_redactions)
}

/// Returns the edits that [`redact_keeping_length`] would make to the content of `reader`.
pub fn find_redactions_in_stream(reader: impl Read) -> io::Result<Vec<ByteEdit>> {
    let mut edits = Vec::new();
    visit_edits_in_stream(reader, find_redactions, |edit| {
        edits.push(edit);
        Ok(())
    })?;
    Ok(edits)
}

fn find_redactions(text: &[u8], _: ContentEncoding) -> Vec<ByteEdit> {
    let create_edit = |SecretMatch { range, is_token }| {
        let secret: &[u8] = &text[Range::clone(&range)];
        let bytes = if is_token { create_placeholder(secret) } else { fill_secret(secret) };
        (bytes != secret).then(|| ByteEdit::new(range.start, bytes))
    };
    find_secrets(text).into_iter().filter_map(create_edit).collect()
}

/// Keeps the shell's quotes and backslashes, so that a command still yields a word of the same
/// length.
fn fill_secret(secret: &[u8]) -> Vec<u8> {
    let fill_byte = |index: usize| match secret[index..] {
        // JSON escapes, which would be invalid with another letter.
        [b'\\', b'u' | b'/', ..] => FILL_BYTE,
        [quoting @ (b'\'' | b'\\'), ..] => quoting,
        _ => FILL_BYTE,
    };
    (0..secret.len()).map(fill_byte).collect()
}

/// Redacts `text`, then truncates it to `max_length` characters. Truncating first could split a
/// credential so that it is no longer recognised.
pub fn redact_and_truncate(text: &str, max_length: usize) -> Cow<'_, str> {
    match redact(text) {
        Cow::Borrowed(text) => alibi_schemas::text::truncate_text(text, max_length),
        Cow::Owned(text) => {
            alibi_schemas::text::truncate_text(&text, max_length).into_owned().into()
        }
    }
}

/// Redacts each string in `value`, whatever its field. Fails if `T` does not round-trip through
/// JSON.
pub fn redact_fields<T: Serialize + DeserializeOwned>(value: &mut T) -> serde_json::Result<()> {
    let mut json = serde_json::to_value(&*value)?;
    if redact_json_strings(&mut json) {
        *value = serde_json::from_value(json)?;
    }
    Ok(())
}

/// Returns whether anything was redacted.
fn redact_json_strings(json: &mut Value) -> bool {
    let visit_child = |is_redacted: bool, child| redact_json_strings(child) | is_redacted;
    match json {
        Value::String(text) => {
            let Cow::Owned(redacted) = redact(text) else { return false };
            *text = redacted;
            true
        }
        Value::Array(items) => items.iter_mut().fold(false, visit_child),
        Value::Object(fields) => fields.values_mut().fold(false, visit_child),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}
