//! Files whose content is not in the run's record.

use std::fmt;

use crate::TargetPath;

/// Why the record lacks a file's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MissingReason {
    #[error("too large to store, or a copy of a mounted file")]
    NotStored,
    #[error("it could not be read in the sandbox, or its path is too long")]
    Unreadable,
    #[error("never created")]
    Absent,
    #[error("deleted, or omitted from the bundle")]
    Deleted,
}

/// A file whose content is missing. It displays as one line with control characters escaped.
#[derive(Clone, Debug, PartialEq)]
pub struct MissingFile {
    pub path: TargetPath,
    pub reason: MissingReason,
}

impl fmt::Display for MissingFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.path, self.reason)
    }
}
