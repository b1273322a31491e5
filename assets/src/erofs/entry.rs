//! The input of the writer.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::content_index::ContentId;

/// A file, directory or link to write to a drive.
pub struct DriveEntry {
    /// Relative to the root. The parent directory must be an entry too.
    pub path: PathBuf,
    pub content: DriveContent,
    pub permissions: u16,
    /// The user id.
    pub owner: u32,
    /// The group id. `None` means the same number as `owner`.
    pub group: Option<u32>,
    /// The mtime, as Unix seconds and nanoseconds.
    pub modified_time: (i64, u32),
    /// Adds the content to the drive's [`ContentIndex`](super::ContentIndex).
    pub content_id: Option<ContentId>,
}

/// The type of an entry, and the source of its data.
#[derive(Clone)]
pub enum DriveContent {
    Directory,
    Symlink(PathBuf),
    /// The path of a host file and the number of bytes to copy. It is read when the drive is written.
    HostFile(PathBuf, u64),
    /// A byte range of an open file.
    FileRange {
        file: Arc<File>,
        offset: u64,
        size: u64,
    },
    Bytes(Vec<u8>),
    /// A hard link to the entry at this path, which must be neither a directory nor a hard link.
    /// The target's permissions, owner and mtime apply.
    HardLink(PathBuf),
}

impl DriveEntry {
    /// Creates an entry that root owns, with an mtime of zero.
    pub fn new(path: impl Into<PathBuf>, content: DriveContent, permissions: u16) -> Self {
        Self {
            path: path.into(),
            content,
            permissions,
            owner: 0,
            group: None,
            modified_time: (0, 0),
            content_id: None,
        }
    }

    /// Copies the mtime and permissions from `metadata`, without the set-id and sticky bits.
    pub fn from_metadata(
        metadata: &Metadata,
        path: PathBuf,
        content: DriveContent,
        owner: u32,
    ) -> Self {
        let modified_time = (metadata.mtime(), metadata.mtime_nsec() as u32);
        Self { owner, modified_time, ..Self::new(path, content, metadata.mode() as u16 & 0o777) }
    }
}
