//! Deduplicated storage of large HTTP request and response bodies.
//!
//! Each request to a model repeats the conversation so far. A large body is split at
//! content-defined boundaries, so an edit or an insertion changes only the chunks around it, and
//! each distinct chunk is stored once as `chunks/HASH`. `bodies/HASH` is the body's index: one byte
//! for the depth, then the hashes of its chunks. A long hash list is chunked recursively, which
//! adds one to the depth.

use std::collections::BTreeSet;

use blake3::{Hash, OUT_LEN};
use fastcdc::v2020::FastCDC;

use crate::files::RunFiles;
use crate::layout::{BODY_INDEX_DIRECTORY, CHUNK_DIRECTORY, CONTENT_DIRECTORY};
use crate::{Error, Result};

/// A body up to this size is stored as one file, like a file version.
const MAX_UNCHUNKED_BYTES: usize = 64 << 10;
/// Each chunk is a file, so smaller chunks would mostly add unused space in disk blocks.
const MIN_CHUNK_BYTES: usize = 4 << 10;
const AVERAGE_CHUNK_BYTES: usize = 8 << 10;
const MAX_CHUNK_BYTES: usize = 32 << 10;
const MAX_INDEX_BYTES: usize = 16 << 10;
/// Bounds the allocation for an untrusted index in a bundle. The gateway's own limit is lower.
const MAX_BODY_BYTES: usize = 64 << 20;
/// A hash list is 128 times smaller than its chunks, so this depth covers `MAX_BODY_BYTES`.
const MAX_INDEX_DEPTH: u8 = 2;

pub fn should_chunk_body(body: &[u8]) -> bool {
    (MAX_UNCHUNKED_BYTES + 1..=MAX_BODY_BYTES).contains(&body.len())
}

/// Calls `write_file(directory, name, content)` for each chunk of `body`, then for its index.
/// Returns the hash of `body`.
pub fn write_chunked_body(
    body: &[u8],
    mut write_file: impl FnMut(&str, &str, &[u8]) -> Result<()>,
) -> Result<String> {
    let mut depth = 1;
    let mut hash_list = write_chunks(body, &mut write_file)?;
    while hash_list.len() >= MAX_INDEX_BYTES {
        hash_list = write_chunks(&hash_list, &mut write_file)?;
        depth += 1;
    }
    let body_hash = blake3::hash(body).to_string();
    write_file(BODY_INDEX_DIRECTORY, &body_hash, &[&[depth], &hash_list[..]].concat())?;
    Ok(body_hash)
}

/// Returns the concatenated hashes of the chunks of `bytes`.
fn write_chunks(
    bytes: &[u8],
    write_file: &mut impl FnMut(&str, &str, &[u8]) -> Result<()>,
) -> Result<Vec<u8>> {
    let mut hash_list = Vec::new();
    for chunk in FastCDC::new(bytes, MIN_CHUNK_BYTES, AVERAGE_CHUNK_BYTES, MAX_CHUNK_BYTES) {
        let chunk = &bytes[chunk.offset..][..chunk.length];
        let hash = blake3::hash(chunk);
        write_file(CHUNK_DIRECTORY, &hash.to_hex(), chunk)?;
        hash_list.extend(hash.as_bytes());
    }
    Ok(hash_list)
}

/// Reassembles a chunked body. Returns `None` if its index or one of its chunks has been deleted.
pub fn read_chunked_body(files: &RunFiles, body_hash: Hash) -> Result<Option<Vec<u8>>> {
    let reader = ChunkReader { files, body_hash };
    let Some(hash_list) = reader.read_leaf_hashes(&mut |_| {})? else { return Ok(None) };
    match reader.join_chunks(&hash_list)? {
        Some(body) if blake3::hash(&body) != body_hash => Err(reader.create_corruption_error()),
        body => Ok(body),
    }
}

/// Returns the names, relative to the run directory, of the files that can contain the blobs with
/// these `hashes`. It reads indexes but no bodies.
pub fn list_blob_files<'a>(
    files: &RunFiles,
    hashes: impl IntoIterator<Item = &'a String>,
) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    let mut chunk_hashes = BTreeSet::<[u8; OUT_LEN]>::new();
    for hash in hashes.into_iter().filter_map(|hash| Hash::from_hex(hash).ok()) {
        names.insert(format!("{CONTENT_DIRECTORY}/{hash}"));
        let mut add_chunks =
            |hash_list: &[u8]| chunk_hashes.extend(hash_list.as_chunks::<OUT_LEN>().0);
        let reader = ChunkReader { files, body_hash: hash };
        if let Some(hash_list) = reader.read_leaf_hashes(&mut add_chunks)? {
            add_chunks(&hash_list);
            names.insert(reader.format_index_name());
        }
    }
    names.extend(chunk_hashes.into_iter().map(format_chunk_name));
    Ok(names)
}

/// Reads the index and chunks of one body. Each method returns `None` if a file has been deleted.
struct ChunkReader<'a> {
    files: &'a RunFiles,
    body_hash: Hash,
}

impl ChunkReader<'_> {
    /// Returns the hashes of the body's own chunks, and passes each higher-level hash list to
    /// `visit_hash_list`.
    fn read_leaf_hashes(&self, visit_hash_list: &mut dyn FnMut(&[u8])) -> Result<Option<Vec<u8>>> {
        let Some(index) = self.read_file(&self.format_index_name(), MAX_INDEX_BYTES)? else {
            return Ok(None);
        };
        let Some((&depth @ 1..=MAX_INDEX_DEPTH, hash_list)) = index.split_first() else {
            return Err(self.create_corruption_error());
        };
        let mut hash_list = hash_list.to_vec();
        for _ in 1..depth {
            visit_hash_list(&hash_list);
            let Some(child_list) = self.join_chunks(&hash_list)? else { return Ok(None) };
            hash_list = child_list;
        }
        Ok(Some(hash_list))
    }

    fn join_chunks(&self, hash_list: &[u8]) -> Result<Option<Vec<u8>>> {
        let (hashes, remainder) = hash_list.as_chunks::<OUT_LEN>();
        if !remainder.is_empty() || hashes.len() > MAX_BODY_BYTES / MIN_CHUNK_BYTES {
            return Err(self.create_corruption_error());
        }
        let mut joined_chunks = Vec::with_capacity(hashes.len() * AVERAGE_CHUNK_BYTES);
        for hash in hashes {
            let max_bytes = MAX_CHUNK_BYTES.min(MAX_BODY_BYTES - joined_chunks.len());
            let Some(chunk) = self.read_file(&format_chunk_name(*hash), max_bytes)? else {
                return Ok(None);
            };
            joined_chunks.extend_from_slice(&chunk);
        }
        Ok(Some(joined_chunks))
    }

    fn read_file(&self, name: &str, max_bytes: usize) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.files.open_if_exists(name)? else { return Ok(None) };
        let bytes = file.read_with_limit(max_bytes as u64)?;
        bytes.map(Some).ok_or_else(|| self.create_corruption_error())
    }

    fn format_index_name(&self) -> String {
        format!("{BODY_INDEX_DIRECTORY}/{}", self.body_hash)
    }

    fn create_corruption_error(&self) -> Error {
        let path = self.files.resolve_path(&self.format_index_name());
        Error::Corrupt { path, offset: 0, reason: "a body's chunks do not match its hash" }
    }
}

fn format_chunk_name(hash: [u8; OUT_LEN]) -> String {
    format!("{CHUNK_DIRECTORY}/{}", Hash::from(hash))
}
