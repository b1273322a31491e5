//! The part of the [`wire`](crate::wire) protocol that inspects and edits a live workspace.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::FileMode;

/// Each request gets one [`WorkspaceResponse`], in order. No path follows a symbolic link.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum WorkspaceRequest {
    /// Freezes or thaws the workload, independently of a user's pause. Freezing is asynchronous, so
    /// the host repeats the request until the response is `Frozen(true)`.
    SetFrozen(bool),
    Inspect {
        path: ByteBuf,
    },
    /// Applies `edit` to `path` with the permissions of `uid`.
    Edit {
        path: ByteBuf,
        uid: u32,
        edit: LiveEdit,
    },
}

/// An edit that fails leaves the file unchanged. Missing parent directories are created.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum LiveEdit {
    /// A chunk of the new content. The file changes when the chunk that ends at `size` arrives.
    Write {
        offset: u64,
        bytes: ByteBuf,
        size: u64,
        permissions: u32,
    },
    CreateSymlink {
        target: ByteBuf,
    },
    SetPermissions(u32),
    Remove,
    CreateDirectory,
    /// Fails unless the directory is empty.
    RemoveDirectory,
}

/// Each error is an errno.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum WorkspaceResponse {
    Frozen(bool),
    Inspected(Result<InspectedEntry, i32>),
    Edited(Result<(), i32>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum InspectedEntry {
    /// The path does not exist, or one of its ancestors is not a directory.
    Absent,
    /// A directory, a device, a socket or a FIFO.
    Other,
    File(InspectedFile),
}

/// A regular file or a symbolic link.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct InspectedFile {
    pub mode: FileMode,
    pub size: u64,
    /// The BLAKE3 hash of the content or the link target. `None` above [`MAX_HASHED_BYTES`].
    pub hash: Option<[u8; 32]>,
    /// Whether a process has the file open for writing.
    pub has_writer: bool,
}

/// Hashing blocks the supervisor, so the host reads a larger file instead.
pub const MAX_HASHED_BYTES: u64 = 1 << 20;
