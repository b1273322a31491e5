//! Identifies the content of each program that runs. For an unmodified file from a drive it
//! sends only the path, because the host hashes it much faster than an emulated guest could.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::mem;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use alibi_schemas::wire::{ProgramContent, ToHost};
use nix::fcntl::OFlag;

use crate::file_metadata::{FileId, FileStamp, has_writable_mapping, read_file_path};
use crate::files::open_beneath;
use crate::sys;

const MAX_PROGRAM_BYTES: u64 = 2 << 30;
/// The number of bytes hashed between two reads of the probes' ring buffer.
const CHUNK_BYTES: u64 = 256 << 10;

pub struct ProgramHasher {
    lower_layers: [File; 2],
    upper_layer: File,
    /// The stamp that each program had when it was last reported to the host.
    reported_stamps: HashMap<FileId, FileStamp>,
    /// The state of the program that is being hashed.
    hasher: blake3::Hasher,
}

pub enum HashProgress {
    /// The caller must call again with the same file.
    Incomplete,
    Done {
        /// `None` if the host already has this version of the program.
        message: Option<ToHost>,
        /// Whether the program is an unmodified file of a lower layer.
        is_base_file: bool,
    },
}

/// The incomplete hash of a program that has been allowed to start.
pub struct DetachedHash {
    file: Rc<File>,
    metadata: Metadata,
    /// The hash applies to the execs from this time on.
    guest_ns: u64,
    hasher: blake3::Hasher,
}

impl DetachedHash {
    pub fn file_id(&self) -> FileId {
        (self.metadata.dev(), self.metadata.ino())
    }
}

impl ProgramHasher {
    pub fn new(lower_layers: [File; 2], upper_layer: File) -> Self {
        let hasher = blake3::Hasher::new();
        Self { lower_layers, upper_layer, reported_stamps: HashMap::new(), hasher }
    }

    /// Invalidates a file's cached hash. Must be called for each written file, since a write
    /// through a mapping may not change its `FileStamp`.
    pub fn invalidate_file(&mut self, metadata: &Metadata) {
        self.reported_stamps.remove(&(metadata.dev(), metadata.ino()));
    }

    pub fn hash_next_chunk(&mut self, file: &File, metadata: &Metadata) -> HashProgress {
        let device = metadata.dev();
        let inode = metadata.ino();
        let metadata_snapshot = FileStamp::from_metadata(metadata);
        // exec denies writers only after the permission event, so a lease covers the hashing.
        let has_lease = sys::acquire_read_lease(file);
        if has_lease && self.reported_stamps.get(&(device, inode)) == Some(&metadata_snapshot) {
            return HashProgress::Done { message: None, is_base_file: false };
        }
        // The checks by path are made only for the first chunk.
        let path = read_file_path(file).filter(|_| self.hasher.count() == 0);
        let is_base_file = path.as_ref().is_some_and(|path| self.is_base_file(path, metadata));
        let has_no_writer = has_lease
            && (is_base_file
                || !path
                    .as_ref()
                    .is_some_and(|path| has_writable_mapping(&self.upper_layer, path)));
        let content = match path.filter(|_| is_base_file) {
            Some(path) => {
                ProgramContent::BaseFile(path.into_os_string().into_encoded_bytes().into())
            }
            None if !has_no_writer || metadata.size() > MAX_PROGRAM_BYTES => {
                ProgramContent::Unknown
            }
            None => match io::copy(&mut file.take(CHUNK_BYTES), &mut self.hasher) {
                Ok(CHUNK_BYTES) => return HashProgress::Incomplete,
                Ok(_) => ProgramContent::Hashed(self.hasher.finalize().into()),
                Err(_) => ProgramContent::Unknown,
            },
        };
        self.hasher.reset();
        // An unlinked file cannot be checked for mappings, so it is hashed again for each exec.
        if has_no_writer && metadata.nlink() > 0 {
            self.reported_stamps.insert((device, inode), metadata_snapshot);
        } else {
            self.reported_stamps.remove(&(device, inode));
        }
        let guest_ns = sys::read_monotonic_ns();
        let message = Some(ToHost::Program { device, inode, guest_ns, content });
        HashProgress::Done { message, is_base_file }
    }

    /// Takes over the hash of `file` after `HashProgress::Incomplete`. The caller must keep writers
    /// from `file` until [`continue_hash`](Self::continue_hash) has returned a message.
    pub fn detach_hash(&mut self, file: Rc<File>, metadata: Metadata) -> DetachedHash {
        let hasher = mem::take(&mut self.hasher);
        DetachedHash { file, metadata, guest_ns: sys::read_monotonic_ns(), hasher }
    }

    /// Hashes one chunk. Returns the `Program` message once the hash is complete.
    pub fn continue_hash(&mut self, hash: &mut DetachedHash) -> Option<ToHost> {
        let (device, inode) = hash.file_id();
        let content = match io::copy(&mut (&*hash.file).take(CHUNK_BYTES), &mut hash.hasher) {
            Ok(CHUNK_BYTES) => return None,
            // An open with `O_RDONLY | O_TRUNC` can shorten the file without being a writer.
            Ok(_) if hash.hasher.count() == hash.metadata.size() => {
                ProgramContent::Hashed(hash.hasher.finalize().into())
            }
            _ => ProgramContent::Unknown,
        };
        if hash.metadata.nlink() > 0 {
            self.reported_stamps.insert((device, inode), FileStamp::from_metadata(&hash.metadata));
        }
        Some(ToHost::Program { device, inode, guest_ns: hash.guest_ns, content })
    }

    /// Returns whether `metadata` is that of a lower layer's file at `path`. Copy-up changes ctime.
    fn is_base_file(&self, path: &Path, metadata: &Metadata) -> bool {
        let mut layers = self.lower_layers.iter();
        let lower_file = layers.find_map(|layer| open_beneath(layer, path, OFlag::O_PATH).ok());
        let Some(Ok(lower_metadata)) = lower_file.map(|file| file.metadata()) else { return false };
        // With `xino`, overlayfs puts the layer's index in the high bits of the inode number.
        lower_metadata.ino() << 8 == metadata.ino() << 8
            && FileStamp::from_metadata(&lower_metadata) == FileStamp::from_metadata(metadata)
    }
}
