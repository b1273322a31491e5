//! Bounds the size of the text that is parsed.

/// The part of a message beyond this size is returned as one `ClaimKind::Unparsed`.
pub const MAX_TEXT_BYTES: usize = 128 * 1024;

pub fn truncate_text(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}
