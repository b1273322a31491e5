use std::io;
use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The message names the operation and its path.
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the personal file {} is invalid: {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },
    #[error("cannot parse {}, which the personal file names: {reason}", path.display())]
    InvalidSettings { path: PathBuf, reason: String },
    #[error("the personal file's sources exceed the limit of {limit} at {}", path.display())]
    LimitExceeded { path: PathBuf, limit: &'static str },
    #[error("the personal file {} is inside the project, which could modify it", .0.display())]
    InsideProject(PathBuf),
}
