//! Runs a search for edits over content in any encoding, in memory or in a stream of any size.

use std::borrow::Cow;
use std::io::{self, Read};

use crate::edit::{ByteEdit, apply_edits};
use crate::encoding::ContentEncoding;

const WINDOW_BYTES: usize = 4 << 20;
/// Exceeds the size of the longest token, a private key in UTF-16.
const CONTEXT_BYTES: usize = 160 << 10;

/// Applies the edits from `find_edits`, which receives `content` with one byte for each code unit
/// and returns edits sorted by offset.
pub fn edit_content(
    content: &[u8],
    find_edits: impl Fn(&[u8], ContentEncoding) -> Vec<ByteEdit>,
) -> Cow<'_, [u8]> {
    let encoding = ContentEncoding::detect(content);
    let mut edited_content = Cow::Borrowed(content);
    for edit in find_edits(&encoding.narrow_content(content), encoding) {
        apply_edits(&[encoding.widen_edit(edit)], 0, edited_content.to_mut());
    }
    edited_content
}

/// Searches overlapping windows. Each edit is taken from the window that has `CONTEXT_BYTES` on
/// both sides of it, so the result equals that of a single search over the entire content.
pub fn visit_edits_in_stream(
    mut reader: impl Read,
    find_edits: impl Fn(&[u8], ContentEncoding) -> Vec<ByteEdit>,
    mut visit_edit: impl FnMut(ByteEdit) -> io::Result<()>,
) -> io::Result<()> {
    let mut window = Vec::new();
    let mut window_offset = 0;
    let mut detected_encoding = None;
    loop {
        let missing_bytes = (WINDOW_BYTES - window.len()) as u64;
        reader.by_ref().take(missing_bytes).read_to_end(&mut window)?;
        let is_last_window = window.len() < WINDOW_BYTES;
        let start = if window_offset == 0 { 0 } else { CONTEXT_BYTES };
        let end = if is_last_window { window.len() } else { WINDOW_BYTES - CONTEXT_BYTES };

        let encoding = *detected_encoding.get_or_insert_with(|| ContentEncoding::detect(&window));
        for edit in find_edits(&encoding.narrow_content(&window), encoding) {
            let edit = encoding.widen_edit(edit);
            if (start as u64..end as u64).contains(&edit.offset) {
                visit_edit(ByteEdit { offset: window_offset + edit.offset, ..edit })?;
            }
        }
        if is_last_window {
            return Ok(());
        }
        window.drain(..end - CONTEXT_BYTES);
        window_offset += (end - CONTEXT_BYTES) as u64;
    }
}
