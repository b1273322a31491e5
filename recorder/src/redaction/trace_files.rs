//! Redacts a trace file so that it keeps its length and can still be read: as text, as a zstd
//! frame, or as a SQLite write-ahead log.

use std::io::{self, Read};

use alibi_secrets::{ByteEdit, apply_edits, find_redactions_in_stream};

use crate::MAX_CONTENT_BYTES;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const ZSTD_SKIPPABLE_MAGIC: [u8; 4] = [0x50, 0x2a, 0x4d, 0x18];
const WAL_HEADER_BYTES: usize = 32;
const WAL_FRAME_HEADER_BYTES: usize = 24;

pub fn find_trace_redactions(mut file: impl Read) -> io::Result<Vec<ByteEdit>> {
    let mut content = Vec::new();
    file.by_ref().take(4).read_to_end(&mut content)?;
    let is_wal = matches!(content[..], [0x37, 0x7f, 0x06, 0x82 | 0x83]);
    if !is_wal && content != ZSTD_MAGIC {
        return find_redactions_in_stream(content.chain(file));
    }
    file.read_to_end(&mut content)?;
    if is_wal { find_wal_redactions(content) } else { find_zstd_redactions(&content) }
}

/// A redacted frame is padded to the original's length. A frame that does not fit, or that expands
/// past `MAX_CONTENT_BYTES`, is zeroed, and the diff then reports a trace that cannot be read.
fn find_zstd_redactions(compressed_bytes: &[u8]) -> io::Result<Vec<ByteEdit>> {
    let mut text = Vec::new();
    // A truncated frame still yields a prefix of its content, so the error is ignored.
    let _ = zstd::Decoder::new(compressed_bytes)?.take(MAX_CONTENT_BYTES).read_to_end(&mut text);
    let edits = find_redactions_in_stream(&text[..])?;
    let is_complete = (text.len() as u64) < MAX_CONTENT_BYTES;
    if edits.is_empty() && is_complete {
        return Ok(Vec::new());
    }
    let mut frames = Vec::new();
    if is_complete {
        apply_edits(&edits, 0, &mut text);
        frames = zstd::bulk::compress(&text, 15)?;
        match compressed_bytes.len().checked_sub(frames.len() + 8).map(u32::try_from) {
            Some(Ok(padding)) => {
                frames.extend([ZSTD_SKIPPABLE_MAGIC, padding.to_le_bytes()].concat())
            }
            _ => frames.clear(),
        }
    }
    frames.resize(compressed_bytes.len(), 0);
    Ok(vec![ByteEdit { offset: 0, bytes: frames }])
}

/// SQLite ignores a frame whose checksum is wrong, and all later ones. So each frame that was valid
/// gets the checksum of its redacted page. See <https://www.sqlite.org/fileformat.html#walformat>.
fn find_wal_redactions(mut log: Vec<u8>) -> io::Result<Vec<ByteEdit>> {
    let mut edits = find_redactions_in_stream(&log[..])?;
    if edits.is_empty() {
        return Ok(edits);
    }
    let is_valid =
        |checksum: &ByteEdit| log[checksum.offset as usize..].starts_with(&checksum.bytes);
    let valid_count = compute_wal_checksums(&log).into_iter().take_while(is_valid).count();
    apply_edits(&edits, 0, &mut log);
    edits.extend(compute_wal_checksums(&log).into_iter().take(valid_count));
    edits.sort_by_key(|edit| edit.offset);
    Ok(edits)
}

fn read_frame_length(log: &[u8]) -> usize {
    let page_size =
        log.get(8..).and_then(<[u8]>::first_chunk).copied().map_or(0, u32::from_be_bytes);
    WAL_FRAME_HEADER_BYTES + page_size as usize
}

/// Returns an edit for each frame that sets its checksum field to the correct value.
fn compute_wal_checksums(log: &[u8]) -> Vec<ByteEdit> {
    let Some((header, frames)) = log.split_at_checked(WAL_HEADER_BYTES) else { return Vec::new() };
    let read_word = if header[3] & 1 == 1 { u32::from_be_bytes } else { u32::from_le_bytes };
    let mut sums = [0u32; 2];
    let mut add_bytes = |bytes: &[u8]| {
        for [first, second] in bytes.as_chunks::<4>().0.as_chunks::<2>().0 {
            sums[0] = sums[0].wrapping_add(read_word(*first)).wrapping_add(sums[1]);
            sums[1] = sums[1].wrapping_add(read_word(*second)).wrapping_add(sums[0]);
        }
        sums.map(u32::to_be_bytes).concat()
    };
    add_bytes(&header[..24]);
    let mut checksums = Vec::new();
    for (index, frame) in frames.chunks_exact(read_frame_length(log)).enumerate() {
        add_bytes(&frame[..8]);
        let offset = (WAL_HEADER_BYTES + index * frame.len() + 16) as u64;
        checksums.push(ByteEdit { offset, bytes: add_bytes(&frame[WAL_FRAME_HEADER_BYTES..]) });
    }
    checksums
}
