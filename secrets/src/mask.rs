//! Replaces tokens with placeholders of the same length, and restores them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, Read};
use std::ops::Range;

use crate::edit::ByteEdit;
use crate::encoding::ContentEncoding;
use crate::placeholder::{MIN_PLACEHOLDER_LENGTH, create_placeholder, find_placeholders};
use crate::search::{edit_content, visit_edits_in_stream};
use crate::token_match::TokenMatch;
use crate::tokens::find_tokens;

/// Returns the ranges of `token` that get a placeholder in content of this `encoding`.
fn list_masked_ranges(
    token: TokenMatch,
    encoding: ContentEncoding,
) -> impl Iterator<Item = Range<usize>> {
    // Binary formats store a string's length instead of a delimiter, so letters after the token's
    // usual end belong to the next field.
    let is_undelimited = encoding == ContentEncoding::Binary && !token.has_variable_length;
    let end = if is_undelimited { token.head.end } else { token.range.end };
    let ranges = token.secret_ranges.into_iter().map(move |range| range.start..range.end.min(end));
    ranges.filter(|range| range.len() >= MIN_PLACEHOLDER_LENGTH)
}

/// Replaces each token in a file's `content` (text, UTF-16 or binary) with its placeholder.
///
/// The result has the same length, depends only on `content`, and is borrowed if there is no token.
/// Masking it again changes nothing.
pub fn mask_tokens(content: &[u8]) -> Cow<'_, [u8]> {
    edit_content(content, find_masks)
}

/// Visits the edits that [`mask_tokens`] would make to the content of `reader`, in bounded memory.
pub fn visit_masks_in_stream(
    reader: impl Read,
    visit_edit: impl FnMut(ByteEdit) -> io::Result<()>,
) -> io::Result<()> {
    visit_edits_in_stream(reader, find_masks, visit_edit)
}

fn find_masks(text: &[u8], encoding: ContentEncoding) -> Vec<ByteEdit> {
    let ranges = find_tokens(text).flat_map(|token| list_masked_ranges(token, encoding));
    ranges.map(|range| ByteEdit::new(range.start, create_placeholder(&text[range]))).collect()
}

/// Maps placeholders to their original tokens. It does not implement `Debug`, which would leak
/// them.
///
/// The sandbox can copy a placeholder into any file. Add only the tokens that are allowed to
/// appear in the content that will be restored.
#[derive(Clone, Default)]
pub struct TokenMap {
    /// Keyed by the first `MIN_PLACEHOLDER_LENGTH` bytes of the placeholder.
    entries: HashMap<Vec<u8>, Vec<MaskedSecret>>,
}

#[derive(Clone, PartialEq)]
struct MaskedSecret {
    placeholder: Vec<u8>,
    secret: Vec<u8>,
}

impl TokenMap {
    /// Adds the tokens in `content`, which is the unmasked content of a file on the host.
    pub fn add_tokens(&mut self, content: &[u8]) {
        let encoding = ContentEncoding::detect(content);
        let text = encoding.narrow_content(content);
        for range in find_tokens(&text).flat_map(|token| list_masked_ranges(token, encoding)) {
            let secret = text[range].to_vec();
            let entry = MaskedSecret { placeholder: create_placeholder(&secret), secret };
            let key = entry.placeholder[..MIN_PLACEHOLDER_LENGTH].to_vec();
            let entries = self.entries.entry(key).or_default();
            if !entries.contains(&entry) {
                entries.push(entry);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Replaces each known placeholder in `content` with its token. An unknown placeholder is
    /// unchanged, which [`contains_placeholder`](crate::contains_placeholder) detects.
    pub fn restore_tokens<'a>(&self, content: &'a [u8]) -> Cow<'a, [u8]> {
        edit_content(content, |text, _| {
            let restore_placeholder = |start: usize| {
                let remainder = &text[start..];
                let entries = self.entries.get(&remainder[..MIN_PLACEHOLDER_LENGTH])?;
                let entry =
                    entries.iter().find(|entry| remainder.starts_with(&entry.placeholder))?;
                Some(ByteEdit::new(start, entry.secret.clone()))
            };
            find_placeholders(text).filter_map(restore_placeholder).collect()
        })
    }
}
