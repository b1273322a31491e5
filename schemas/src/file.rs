//! Payloads of the `file` and `change` events.

use std::ops::Not;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::named_enum;

/// A successful or failed file operation, or a stored version of a file.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "File")]
pub struct FileEvent {
    #[n(0)]
    pub op: FileOp,
    /// The path that the kernel resolved. If the lookup failed, the requested path, made absolute.
    #[n(1)]
    pub path: String,
    /// The new path for `rename` and `link`, or the link target for `symlink`.
    #[n(2)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// The errno's name, if the operation failed.
    #[n(3)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether `path` exceeded the length limit, in which case only its suffix is recorded.
    #[n(4)]
    #[serde(default, skip_serializing_if = "Not::not")]
    pub truncated: bool,
    /// The absolute path that was requested, if a symbolic link resolved it to `path`.
    #[n(5)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    /// For `content`, `original`, `artifact` and `commits`: the content's BLAKE3 hash, in hex.
    /// Absent if the content exceeded the size limits and was not stored.
    #[n(6)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
    /// For `content`, `original` and `preserved`: the attributes of that version.
    #[n(7)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes: Option<Box<VersionAttributes>>,
    /// For `chmod`, `chown`, `mkdir` and `mknod`: the resulting `st_mode`.
    #[n(8)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<u32>,
    /// For `chown`, `mkdir`, `mknod` and `symlink`: the resulting uid and gid in the sandbox.
    #[n(9)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<[u32; 2]>,
    /// Whether this `rename` is one of the two events of a `RENAME_EXCHANGE`.
    #[cbor(n(10), default)]
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_exchange: bool,
    /// For `preserved`: `hash` is only the part at this offset. Bytes that no part covers are zero.
    #[n(11)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

/// The attributes of a regular file at the time that a version of it was captured.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Encode, Decode,
)]
pub struct VersionAttributes {
    /// The `st_mode`.
    #[n(0)]
    pub mode: u32,
    /// The uid and gid in the sandbox.
    #[n(1)]
    pub owner: [u32; 2],
    #[n(2)]
    pub size: u64,
    /// The modification time by the sandbox's clock, in nanoseconds since the Unix epoch.
    #[n(3)]
    pub modified_ns: i64,
    /// Identifies the version within its run. A `preserved` event has that of its `content` event.
    #[n(4)]
    pub version: u64,
    /// Whether a process still had the file open for writing, or mapped.
    #[n(5)]
    pub is_open: bool,
    /// Whether the version was read from an open file at a boundary between tool calls.
    #[cbor(n(6), default)]
    pub is_sample: bool,
    /// Whether the file had no name left.
    #[cbor(n(7), default)]
    pub is_deleted: bool,
}

impl FileEvent {
    /// Creates the event for a successful `op` on `path`.
    pub fn new(op: FileOp, path: String) -> Self {
        Self {
            op,
            path,
            to: None,
            error: None,
            truncated: false,
            via: None,
            hash: None,
            attributes: None,
            mode: None,
            owner: None,
            is_exchange: false,
            offset: None,
        }
    }

    /// Returns whether the event is a sample, or a preserved or merged version. Only a rewind needs those, and
    /// their position among the other events depends on timing.
    pub fn is_supplementary_version(&self) -> bool {
        matches!(self.op, FileOp::Preserved | FileOp::Merged)
            || self.attributes.as_ref().is_some_and(|attributes| attributes.is_sample)
    }
}

named_enum! {
    /// The operation of a `file` event.
    FileOp {
        /// Opened for reading.
        0 Read = "read",
        /// Opened for writing, or truncated on opening.
        1 Write = "write",
        2 Create = "create",
        3 Delete = "delete",
        4 Rename = "rename",
        5 Mkdir = "mkdir",
        6 Rmdir = "rmdir",
        /// A directory was opened.
        7 List = "list",
        /// Opened with no access to its content (`O_PATH`).
        8 Locate = "locate",
        9 Truncate = "truncate",
        10 Link = "link",
        11 Symlink = "symlink",
        12 Chmod = "chmod",
        13 Chown = "chown",
        /// Mapped shared and writable, so that writes to memory modify the file.
        14 Map = "map",
        /// An exec failed to open the program.
        15 Execute = "execute",
        /// The file's content after a write.
        16 Content = "content",
        /// The file's content before the run first modified it.
        17 Original = "original",
        /// The final content of a file that the manifest lists in `artifacts`.
        18 Artifact = "artifact",
        /// A change of timestamps or extended attributes. Recorded only if a mount denied it.
        19 Attributes = "attributes",
        /// The commits that were created in the repository at `path`, which was copied from `to`.
        20 Commits = "commits",
        /// The content of an earlier version that exceeded the limits, stored before it was destroyed.
        21 Preserved = "preserved",
        /// A named pipe or a socket file was created.
        22 Mknod = "mknod",
        /// The state that a continuation gave the path before its command: new content with `hash`,
        /// a link to `to`, the host's entry with only `mode`, or else no entry.
        23 Merged = "merged",
    }
}

impl FileOp {
    /// Returns whether the operation can modify the filesystem.
    pub fn is_mutation(self) -> bool {
        !matches!(self, Self::Read | Self::List | Self::Locate | Self::Execute)
            && !self.is_version()
    }

    /// Returns whether the event records a file's content rather than an operation.
    pub fn is_version(self) -> bool {
        matches!(
            self,
            Self::Content
                | Self::Original
                | Self::Artifact
                | Self::Commits
                | Self::Preserved
                | Self::Merged
        )
    }
}

/// The difference between a workspace file's initial and final state.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Change")]
pub struct FileChange {
    /// The path in the sandbox.
    #[n(0)]
    pub path: String,
    /// The path on the host, relative to the workspace's `source`.
    #[n(1)]
    pub target: String,
    /// The initial state. Absent for a new file.
    #[n(2)]
    pub before: Option<FileState>,
    /// The final state. Absent for a deleted file.
    #[n(3)]
    pub after: Option<FileState>,
    /// Why the file or directory at `path` could not be collected. The host's version is unchanged.
    #[n(4)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether the run is a continuation that started with an unapplied change of this file.
    /// `before` is then the host's version, and equals `after` if the run reverted that change.
    #[cbor(n(5), default)]
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_inherited: bool,
}

/// A file's mode and content before or after a change.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Side")]
pub struct FileState {
    #[n(0)]
    pub mode: FileMode,
    /// The BLAKE3 hash of the content or the link target. Absent if that exceeded the size limit.
    #[n(1)]
    pub hash: Option<String>,
}

named_enum! {
    /// The part of a file's mode that git tracks.
    #[schemars(rename = "Mode")]
    FileMode {
        0 File = "file",
        1 Executable = "executable",
        2 Link = "link",
    }
}
