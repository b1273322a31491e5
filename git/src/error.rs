//! The errors of copying a repository and importing commits.

use std::io;
use std::path::PathBuf;

use gix::ObjectId;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A message can quote a sandbox's bytes, so it must be escaped before it is printed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The I/O error names the operation and the path.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("invalid git data: {0}")]
    Library(#[from] gix::Error),
    #[error("{} is not a git repository", .0.display())]
    NotRepository(PathBuf),
    #[error("its history is borrowed from another repository, {}", .0.display())]
    ForeignRepository(PathBuf),
    #[error("{} is not a valid reftable", .0.display())]
    InvalidReftable(PathBuf),
    #[error("object {id} is invalid: {reason}")]
    InvalidObject { id: ObjectId, reason: String },
    #[error("the repository lacks object {0}, on which the commits depend")]
    MissingObject(ObjectId),
    #[error("the record of the commits is invalid: {0}")]
    InvalidRecord(String),
    #[error("the commits exceed the limit of {limit} {unit}")]
    LimitExceeded { limit: usize, unit: &'static str },
    #[error("a merge commit's parents conflict in `{0}`, which the sandbox could not see")]
    HiddenConflict(String),
    #[error("cannot create branch {name}: it conflicts with the existing branch {existing}")]
    BranchConflict { name: String, existing: String },
}

impl Error {
    /// The kind of the I/O error, if this is one.
    pub fn io_error_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io(cause) => Some(cause.kind()),
            _ => None,
        }
    }

    /// Converts to an I/O error with the same message, which keeps any
    /// [`io_error_kind`](Self::io_error_kind).
    pub fn into_io_error(self) -> io::Error {
        io::Error::new(self.io_error_kind().unwrap_or(io::ErrorKind::Other), self.to_string())
    }
}
