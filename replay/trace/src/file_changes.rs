//! Records on a [`ToolCall`] the files that it writes and their expected content.

use alibi_schemas::{ToolCall, WrittenText};

/// Each fragment stores a copy of its path. This bounds the total size of the copies for one edit.
const MAX_TOTAL_PATH_BYTES: usize = 64 << 10;
/// A shorter path counts as this length, which limits one edit to 1024 fragments.
const MIN_COUNTED_PATH_BYTES: usize = 64;

/// Records that `call` replaces the file at `path` with `content`.
pub fn record_write(call: &mut ToolCall, path: &str, content: Option<&str>) {
    call.edits.push(path.into());
    if let Some(content) = content {
        call.written.push(WrittenText::from_full_content(path, content));
    }
}

/// Records that `call` inserts `fragments` into the file at `path`.
pub fn record_edit(call: &mut ToolCall, path: &str, fragments: impl Iterator<Item: AsRef<str>>) {
    call.edits.push(path.into());
    let max_fragment_count = MAX_TOTAL_PATH_BYTES / path.len().max(MIN_COUNTED_PATH_BYTES);
    for fragment in fragments.take(max_fragment_count) {
        call.written.push(WrittenText::from_fragment(path, fragment.as_ref()));
    }
}
