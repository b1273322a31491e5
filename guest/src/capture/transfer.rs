//! Reads one version in blocks, and skips its holes and the blocks that the host already has.

use std::fs::{File, Metadata};
use std::io;
use std::mem;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use alibi_schemas::VersionAttributes;
use alibi_schemas::wire::{MAX_CHUNK_BYTES, MAX_SINGLE_BLOB_BYTES, VersionStep};
use blake3::Hash;
use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

use super::watcher::BlockedCall;
use crate::file_metadata::{FileId, get_modified_ns, read_range};

pub const BLOCK_BYTES: u64 = MAX_CHUNK_BYTES as u64;

/// The hash of each block, or `None` for a block of zeros. Trailing blocks of zeros are omitted.
pub type BlockHashes = Vec<Option<Hash>>;

/// A version that the host has stored, and that a later transfer can be relative to.
pub struct BaseVersion {
    pub version: u64,
    pub block_hashes: BlockHashes,
}

pub struct VersionTransfer {
    pub file: Rc<File>,
    /// The file's metadata when the transfer was requested.
    pub metadata: Metadata,
    pub attributes: VersionAttributes,
    /// The calls that must wait for the end of the transfer.
    pub blocked_calls: Vec<BlockedCall>,
    pub base: Option<BaseVersion>,
    /// `None` if no later transfer can be relative to this one.
    pub block_hashes: Option<BlockHashes>,
    pub sent_bytes: u64,
    /// Whether `Start` has been sent.
    pub has_started: bool,
    /// Whether the file can change without a new mtime, so that only a second read shows a change.
    pub needs_second_pass: bool,
    is_in_second_pass: bool,
    offset: u64,
}

fn is_zero(block: &[u8]) -> bool {
    static ZERO_BLOCK: [u8; MAX_CHUNK_BYTES] = [0; MAX_CHUNK_BYTES];
    block == &ZERO_BLOCK[..block.len()]
}

fn hash_block(block: &[u8]) -> Option<Hash> {
    (!is_zero(block)).then(|| blake3::hash(block))
}

/// Identifies the content of `size` bytes that has `block_hashes`.
pub fn combine_block_hashes(size: u64, block_hashes: &[Option<Hash>]) -> Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&size.to_le_bytes());
    for (index, hash) in block_hashes.iter().enumerate() {
        if let Some(hash) = hash {
            hasher.update(&index.to_le_bytes()).update(hash.as_bytes());
        }
    }
    hasher.finalize()
}

/// Returns what [`combine_block_hashes`] does for a transfer of `content`.
pub fn hash_content(content: &[u8]) -> Hash {
    let block_hashes = Vec::from_iter(content.chunks(MAX_CHUNK_BYTES).map(hash_block));
    combine_block_hashes(content.len() as u64, &block_hashes)
}

impl VersionTransfer {
    pub fn new(file: Rc<File>, metadata: Metadata, attributes: VersionAttributes) -> Self {
        let may_become_base = attributes.size <= MAX_SINGLE_BLOB_BYTES
            && attributes.version != 0
            && metadata.nlink() > 0;
        Self {
            file,
            metadata,
            attributes,
            blocked_calls: Vec::new(),
            base: None,
            block_hashes: may_become_base.then(Vec::new),
            sent_bytes: 0,
            has_started: false,
            needs_second_pass: false,
            is_in_second_pass: false,
            offset: 0,
        }
    }

    pub fn file_id(&self) -> FileId {
        (self.metadata.dev(), self.metadata.ino())
    }

    /// The number of bytes that are not in holes.
    pub fn allocated_bytes(&self) -> u64 {
        self.metadata.blocks().saturating_mul(512).min(self.attributes.size)
    }

    pub fn is_at_start(&self) -> bool {
        self.offset == 0 && !self.is_in_second_pass
    }

    pub fn is_at_end(&self) -> bool {
        self.offset >= self.attributes.size && !self.needs_second_pass
    }

    /// Reads the next block that is not in a hole. Returns `None` if the host does not need it.
    pub fn read_block(&mut self) -> io::Result<Option<VersionStep>> {
        if self.offset >= self.attributes.size && mem::take(&mut self.needs_second_pass) {
            self.is_in_second_pass = true;
            self.offset = 0;
        }
        if self.is_in_second_pass {
            return self.verify_block().map(|()| None);
        }
        let base_hashes = self.base.as_ref().map_or(&[][..], |base| &base.block_hashes);
        // A hole must still replace the data that the base has at its offset.
        if self.offset >= base_hashes.len() as u64 * BLOCK_BYTES {
            self.offset = match lseek(&*self.file, self.offset.cast_signed(), Whence::SeekData) {
                Ok(offset) => offset.cast_unsigned() / BLOCK_BYTES * BLOCK_BYTES,
                Err(Errno::ENXIO) => self.attributes.size,
                Err(errno) => return Err(errno.into()),
            };
        }
        let offset = self.offset;
        let length = self.attributes.size.saturating_sub(offset).min(BLOCK_BYTES);
        if length == 0 {
            return Ok(None);
        }
        let block = read_range(&self.file, offset, length)?;
        if block.len() as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.offset += length;
        let index = (offset / BLOCK_BYTES) as usize;
        let is_needed = match &mut self.block_hashes {
            Some(block_hashes) => {
                let hash = hash_block(&block);
                if hash.is_some() {
                    block_hashes.resize(index, None);
                    block_hashes.push(hash);
                }
                hash != base_hashes.get(index).copied().flatten()
            }
            None => !is_zero(&block),
        };
        self.sent_bytes += if is_needed { length } else { 0 };
        Ok(is_needed.then(|| VersionStep::Block { offset, bytes: block.into() }))
    }

    /// Fails if the next block differs from that of the first pass.
    fn verify_block(&mut self) -> io::Result<()> {
        let block = read_range(&self.file, self.offset, BLOCK_BYTES)?;
        let index = (self.offset / BLOCK_BYTES) as usize;
        let first_hash = self.block_hashes.as_ref().and_then(|hashes| *hashes.get(index)?);
        self.offset += BLOCK_BYTES;
        (hash_block(&block) == first_hash).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// Returns whether the blocks are all of one version. Growth fails too, because a database that
    /// has grown is invalid at its earlier size.
    pub fn is_consistent(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| {
            metadata.size() == self.metadata.size()
                && get_modified_ns(&metadata) == get_modified_ns(&self.metadata)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    /// Applies a transfer of `file` to `content`, as the host does. Returns the bytes that were sent.
    fn apply_transfer(
        file: &Rc<File>,
        base: &mut Option<BaseVersion>,
        content: &mut Vec<u8>,
    ) -> u64 {
        let metadata = file.metadata().unwrap();
        let attributes =
            VersionAttributes { size: metadata.size(), version: 1, ..Default::default() };
        let mut transfer = VersionTransfer::new(file.clone(), metadata, attributes);
        transfer.base = base.take();
        transfer.needs_second_pass = true;
        content.resize(attributes.size as usize, 0);
        while !transfer.is_at_end() {
            if let Some(VersionStep::Block { offset, bytes }) = transfer.read_block().unwrap() {
                content[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
            }
        }
        assert!(*content == read_range(file, 0, attributes.size).unwrap());
        let block_hashes = transfer.block_hashes.unwrap();
        assert_eq!(combine_block_hashes(attributes.size, &block_hashes), hash_content(content));
        *base = Some(BaseVersion { version: 1, block_hashes });
        transfer.sent_bytes
    }

    #[test]
    fn transfer_sends_only_changed_blocks_outside_holes() {
        let path = std::env::temp_dir().join(format!("alibi-transfer-{}", std::process::id()));
        let file = Rc::new(File::create_new(&path).unwrap());
        let mut base = None;
        let mut content = Vec::new();
        let mut count_sent_bytes = || apply_transfer(&file, &mut base, &mut content);
        file.write_all_at(b"first", 0).unwrap();
        file.write_all_at(b"last", 5 * BLOCK_BYTES).unwrap();
        assert_eq!([count_sent_bytes(), count_sent_bytes()], [BLOCK_BYTES + 4, 0]);
        file.write_all_at(b"!", 5 * BLOCK_BYTES + 4).unwrap();
        assert_eq!(count_sent_bytes(), 5);
        file.set_len(0).unwrap();
        file.set_len(9 * BLOCK_BYTES).unwrap();
        assert_eq!(count_sent_bytes(), 2 * BLOCK_BYTES);
        std::fs::remove_file(path).unwrap();
    }
}
