//! Assembles and stores the samples and preserved versions that the supervisor sends in blocks.

use std::collections::HashMap;
use std::mem;

use alibi_recorder::RunWriter;
use alibi_schemas::wire::{MAX_SINGLE_BLOB_BYTES, MAX_STREAMED_BYTES};
use nix::sys::statvfs::statvfs;
use tracing::warn;

use crate::error::Result;

/// The maximum size of a part of a version that exceeds `MAX_SINGLE_BLOB_BYTES`.
const MAX_PART_BYTES: usize = 16 << 20;
/// These two bound the memory that an untrusted guest can make the host use.
const MAX_PART_COUNT: usize = 1 << 16;
const MAX_BASE_COUNT: usize = 1 << 20;
/// Nothing is stored if the store's filesystem would have less free space, since that ends the run.
const MIN_FREE_BYTES: u64 = 1 << 30;

/// The content hash of a version or, with an offset, of one of its parts.
pub struct StoredPart {
    pub offset: Option<u64>,
    pub hash: String,
}

#[derive(Default)]
pub struct StreamedVersions {
    /// The foreground and the background transfer. `None` after a failure.
    assemblies: [Option<Assembly>; 2],
    /// The versions that a later transfer can be relative to.
    hashes_by_version: HashMap<u64, String>,
    /// These bytes do not count towards the run's evidence limit.
    pub stored_bytes: u64,
}

struct Assembly {
    size: u64,
    base_version: Option<u64>,
    /// The complete content or, for a version in parts, the part that is not stored yet.
    buffer: Vec<u8>,
    buffer_offset: u64,
    parts: Vec<StoredPart>,
}

impl Assembly {
    fn has_parts(&self) -> bool {
        self.size > MAX_SINGLE_BLOB_BYTES
    }
}

impl StreamedVersions {
    pub fn start_version(
        &mut self,
        is_background: bool,
        size: u64,
        base_version: Option<u64>,
        writer: &RunWriter,
    ) {
        let mut assembly = Assembly {
            size,
            base_version,
            buffer: Vec::new(),
            buffer_offset: 0,
            parts: Vec::new(),
        };
        let buffer = match base_version {
            _ if assembly.has_parts() => Some(Vec::new()),
            None => Some(vec![0; size as usize]),
            Some(version) => self.read_base(version, size, writer),
        };
        self.assemblies[usize::from(is_background)] = buffer.map(|buffer| {
            assembly.buffer = buffer;
            assembly
        });
    }

    fn read_base(&self, version: u64, size: u64, writer: &RunWriter) -> Option<Vec<u8>> {
        let mut content = writer.read_content(self.hashes_by_version.get(&version)?).ok()?;
        content.resize(size as usize, 0);
        Some(content)
    }

    /// A block that is outside its version, or out of order, discards the version.
    pub fn add_block(
        &mut self,
        is_background: bool,
        offset: u64,
        bytes: &[u8],
        writer: &mut RunWriter,
    ) -> Result<()> {
        let assembly = self.assemblies[usize::from(is_background)].take();
        let end_offset = offset.saturating_add(bytes.len() as u64);
        let Some(mut assembly) = assembly.filter(|assembly| end_offset <= assembly.size) else {
            return Ok(());
        };
        if assembly.has_parts() {
            let buffer_end_offset = assembly.buffer_offset + assembly.buffer.len() as u64;
            let continues_part = offset == buffer_end_offset
                && assembly.buffer.len() + bytes.len() <= MAX_PART_BYTES;
            if offset < buffer_end_offset || end_offset == u64::MAX {
                return Ok(());
            } else if !continues_part {
                if !assembly.buffer.is_empty()
                    && !self.store_buffer(&mut assembly, false, writer)?
                {
                    return Ok(());
                }
                assembly.buffer_offset = offset;
            }
            assembly.buffer.extend_from_slice(bytes);
        } else {
            assembly.buffer[offset as usize..end_offset as usize].copy_from_slice(bytes);
        }
        self.assemblies[usize::from(is_background)] = Some(assembly);
        Ok(())
    }

    /// Returns no parts if the version could not be stored completely.
    pub fn finish_version(
        &mut self,
        is_background: bool,
        version: u64,
        is_compact: bool,
        writer: &mut RunWriter,
    ) -> Result<Vec<StoredPart>> {
        let Some(mut assembly) = self.assemblies[usize::from(is_background)].take() else {
            return Ok(Vec::new());
        };
        let is_chunked = is_compact && !assembly.has_parts();
        if !self.store_buffer(&mut assembly, is_chunked, writer)? {
            return Ok(Vec::new());
        }
        if let Some(base_version) = assembly.base_version {
            self.hashes_by_version.remove(&base_version);
        }
        if let [StoredPart { offset: None, hash }] = &assembly.parts[..]
            && self.hashes_by_version.len() < MAX_BASE_COUNT
        {
            self.hashes_by_version.insert(version, hash.clone());
        }
        Ok(assembly.parts)
    }

    /// Stores the buffer as the next part, in deduplicated chunks if `is_chunked`. Returns false if
    /// that would exceed a limit.
    fn store_buffer(
        &mut self,
        assembly: &mut Assembly,
        is_chunked: bool,
        writer: &mut RunWriter,
    ) -> Result<bool> {
        let content = mem::take(&mut assembly.buffer);
        let free_bytes = statvfs(writer.directory())
            .map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()));
        if self.stored_bytes >= MAX_STREAMED_BYTES
            || free_bytes < MIN_FREE_BYTES + content.len() as u64
            || assembly.parts.len() >= MAX_PART_COUNT
        {
            warn!(free_bytes, stored_bytes = self.stored_bytes, "a streamed version is not stored");
            return Ok(false);
        }
        let initial_bytes = writer.size();
        let hash = if is_chunked {
            writer.store_body(&content)?
        } else {
            writer.store_content(&content)?
        };
        self.stored_bytes += writer.size() - initial_bytes;
        let offset = assembly.has_parts().then_some(assembly.buffer_offset);
        assembly.parts.push(StoredPart { offset, hash });
        Ok(true)
    }
}
