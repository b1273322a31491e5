//! An append-only file of compressed, content-defined chunks.

use std::collections::HashMap;
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::path::Path;

use fastcdc::v2020::StreamCDC;
use fs_err::File;
use fs_err::os::unix::fs::{FileExt, OpenOptionsExt};
use serde::{Deserialize, Serialize};

pub const PACK_FILE: &str = "database.pack";
const MIN_CHUNK_BYTES: usize = 4 << 10;
const AVERAGE_CHUNK_BYTES: usize = 16 << 10;
const MAX_CHUNK_BYTES: usize = 64 << 10;
/// A longer line is hashed in parts.
const MAX_LINE_PART_BYTES: u64 = 64 << 10;
const COMPRESSION_LEVEL: i32 = 1;

/// The offset and the length of consecutive compressed chunks in the pack.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PackRange(u64, u64);

pub struct PackWriter {
    file: File,
    size: u64,
    max_bytes: u64,
    ranges_by_hash: HashMap<blake3::Hash, PackRange>,
}

pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

impl PackWriter {
    pub fn create(directory: &Path, max_bytes: u64) -> io::Result<Self> {
        let file = create_private_file(&directory.join(PACK_FILE))?;
        Ok(Self { file, size: 0, max_bytes, ranges_by_hash: HashMap::new() })
    }

    /// Stores the new chunks of `content`, and returns the ranges whose concatenation it is.
    pub fn append_content(&mut self, content: impl Read) -> io::Result<Vec<PackRange>> {
        let mut ranges = Vec::<PackRange>::new();
        for chunk in StreamCDC::new(content, MIN_CHUNK_BYTES, AVERAGE_CHUNK_BYTES, MAX_CHUNK_BYTES)
        {
            let range = self.append_chunk(&chunk?.data)?;
            match ranges.last_mut() {
                Some(PackRange(offset, length)) if *offset + *length == range.0 => {
                    *length += range.1
                }
                _ => ranges.push(range),
            }
        }
        Ok(ranges)
    }

    fn append_chunk(&mut self, chunk: &[u8]) -> io::Result<PackRange> {
        let hash = blake3::hash(chunk);
        if let Some(range) = self.ranges_by_hash.get(&hash) {
            return Ok(*range);
        }
        let frame = zstd::bulk::compress(chunk, COMPRESSION_LEVEL)?;
        let range = PackRange(self.size, frame.len() as u64);
        if self.size + range.1 > self.max_bytes {
            return Err(io::Error::other("the saved states would exceed the database's `size`"));
        }
        self.file.write_all_at(&frame, self.size)?;
        self.size += range.1;
        self.ranges_by_hash.insert(hash, range);
        Ok(range)
    }
}

/// Decompresses `ranges` of the pack in `directory` to `output`.
pub fn copy_ranges(
    directory: &Path,
    ranges: &[PackRange],
    mut output: impl Write,
) -> io::Result<()> {
    let mut file = File::open(directory.join(PACK_FILE))?;
    for &PackRange(offset, length) in ranges {
        file.seek(SeekFrom::Start(offset))?;
        zstd::stream::copy_decode((&mut file).take(length), &mut output)?;
    }
    Ok(())
}

/// Hashes a pg_dump `script` without its `\restrict` lines, whose key differs in each dump.
pub fn hash_script(script: impl Read) -> io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    let mut reader = io::BufReader::new(script);
    let mut part = Vec::new();
    let mut is_line_start = true;
    while reader.by_ref().take(MAX_LINE_PART_BYTES).read_until(b'\n', &mut part)? > 0 {
        let has_key = part.starts_with(b"\\restrict ") || part.starts_with(b"\\unrestrict ");
        if !(is_line_start && has_key) {
            hasher.update(&part);
        }
        is_line_start = part.ends_with(b"\n");
        part.clear();
    }
    Ok(hasher.finalize().to_string())
}
