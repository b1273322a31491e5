//! Changes that a patch or an apply omits without failing.

use std::fmt;

use alibi_schemas::text;

use crate::MissingReason;
use crate::path::format_path_bytes;

/// Longer paths are truncated for display.
const MAX_DISPLAYED_PATH_LENGTH: usize = 400;

/// Why a change is omitted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SkipReason {
    /// Contains the error that the run recorded.
    #[error("{}", text::escape_control_characters(.0))]
    NotCollected(String),
    #[error(transparent)]
    NoContent(MissingReason),
    #[error("its name or path is too long for the host")]
    NameTooLong,
    #[error("your file at that path may contain credentials, so it is never overwritten")]
    SecretFile,
    #[error("the run removes a secret that the sandbox never had; `--remove-secrets` allows that")]
    RemovesSecret,
    #[error("the run replaces your token with a placeholder")]
    PlaceholderOverToken,
    #[error("it was moved to a skipped file, or its path conflicts with a skipped file")]
    Dependent,
}

/// An omitted change. It displays as one line with control characters escaped.
#[derive(Clone, Debug, PartialEq)]
pub struct SkippedFile {
    /// The path relative to the source directory. It may be too long to be a valid path.
    pub path: Vec<u8>,
    pub reason: SkipReason,
}

impl fmt::Display for SkippedFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}: {}",
            text::truncate_text(&format_path_bytes(&self.path), MAX_DISPLAYED_PATH_LENGTH),
            self.reason
        )
    }
}
