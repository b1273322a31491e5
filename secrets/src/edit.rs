//! Length-preserving replacements in a byte sequence.

use std::ops::Range;

/// Overwrites the content at `offset` with `bytes`.
#[derive(Clone, Debug, PartialEq)]
pub struct ByteEdit {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl ByteEdit {
    pub(crate) fn new(offset: usize, bytes: Vec<u8>) -> Self {
        Self { offset: offset as u64, bytes }
    }

    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

/// Applies `edits`, which are sorted and do not overlap, to the `chunk` of content that starts at
/// `chunk_offset`.
pub fn apply_edits(edits: &[ByteEdit], chunk_offset: u64, chunk: &mut [u8]) {
    let chunk_end = chunk_offset + chunk.len() as u64;
    for (offset, bytes) in clip_edits(edits, chunk_offset..chunk_end) {
        chunk[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// Returns the part of each of the sorted `edits` that is in `range`, with its offset from
/// `range.start`.
pub fn clip_edits(edits: &[ByteEdit], range: Range<u64>) -> impl Iterator<Item = (u64, &[u8])> {
    let remaining_edits = &edits[edits.partition_point(|edit| edit.end() <= range.start)..];
    remaining_edits.iter().take_while(move |edit| edit.offset < range.end).filter_map(move |edit| {
        let skipped_bytes = range.start.saturating_sub(edit.offset);
        let end = edit.end().min(range.end) - edit.offset;
        let bytes = edit.bytes.get(skipped_bytes as usize..end as usize)?;
        Some((edit.offset + skipped_bytes - range.start, bytes))
    })
}
