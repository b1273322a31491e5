//! Changes that cannot be applied to the target directory's current content.

use std::fmt;

use crate::TargetPath;
use crate::path::format_path_bytes;

/// Why a change cannot be applied.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ConflictReason {
    #[error("it has changed since the run began, and the changes do not merge")]
    Changed,
    #[error("it has been deleted since the run began")]
    Deleted,
    #[error("a different file or directory already exists at this path")]
    Occupied,
    /// Contains the path of the ancestor that is not a directory.
    #[error("{} is a symbolic link or a file, not a directory", format_path_bytes(.0))]
    NotADirectory(Vec<u8>),
    /// Contains the path of the ancestor that is, or would become, a git directory.
    #[error("git would treat ./{} as a git directory and load its config", format_path_bytes(.0))]
    GitDirectory(Vec<u8>),
}

/// A change that cannot be applied. It displays as one line with control characters escaped.
#[derive(Clone, Debug, PartialEq)]
pub struct ApplyConflict {
    pub path: TargetPath,
    pub reason: ConflictReason,
}

impl fmt::Display for ApplyConflict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.path, self.reason)
    }
}
