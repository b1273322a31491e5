//! The errors of the run store.

use std::io;
use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `source` names the operation and the path. The variant is not transparent, so that `source`
    /// stays in the error chain, where callers test its kind.
    #[error("{source}")]
    Io {
        #[from]
        source: io::Error,
    },
    #[error("no run has been recorded yet")]
    NoRuns,
    #[error("no run has the name or id `{0}`")]
    RunNotFound(String),
    #[error("{count} runs match `{prefix}`, such as {}", example_ids.join(", "))]
    Ambiguous { prefix: String, count: usize, example_ids: Vec<String> },
    #[error("a run named `{0}` already exists")]
    DuplicateName(String),
    #[error("`{0}` is not a valid run name")]
    InvalidName(String),
    #[error("run {0} is still running")]
    StillLive(String),
    #[error("cannot sign with {}: {reason}", key.display())]
    CannotSign { key: PathBuf, reason: String },
    #[error("line {line} of {} is not an OpenSSH public key", path.display())]
    InvalidPublicKey { path: PathBuf, line: usize },
    #[error("no key in the trusted list has the fingerprint `{0}`")]
    NotTrusted(String),
    #[error("the run has no stored content with the hash `{0}`")]
    BlobNotFound(String),
    #[error("{} is damaged at byte {offset}: {reason}", path.display())]
    Corrupt { path: PathBuf, offset: u64, reason: &'static str },
    #[error("{} is not a valid bundle: {reason}", path.display())]
    InvalidBundle { path: PathBuf, reason: String },
    #[error("{} is a bundle, which is read-only", .0.display())]
    ReadOnlyBundle(PathBuf),
    #[error("run {0} is already in this store")]
    AlreadyStored(String),
    #[error("run {run} failed verification: {reason}")]
    VerificationFailed { run: String, reason: String },
    #[error("{} has format version {version}, which this alibi does not support", path.display())]
    UnknownFormat { path: PathBuf, version: u32 },
    #[error("the record has no content for {path}: {reason}")]
    NoContent { path: String, reason: &'static str },
    #[error("the record lacks the current content of {path}: {reason}")]
    StaleContent { path: String, reason: String },
}
