use std::io;

use crate::error::TraceError;

/// Why a conversation cannot be cut. Each path is an escaped sandbox path.
#[derive(Debug, thiserror::Error)]
pub enum CutError {
    #[error(transparent)]
    Record(#[from] alibi_recorder::Error),
    #[error("cannot cut the conversation: the run's traces were deleted")]
    TracesDeleted,
    #[error("cannot read the session file {path:?} from the run's drive")]
    ReadFile { path: String, source: io::Error },
    #[error("cannot cut the session file {path:?}")]
    InvalidFile { path: String, source: TraceError },
    #[error("cannot cut the session file {path:?}: it has more than {max_line_count} lines")]
    TooManyLines { path: String, max_line_count: usize },
}

impl CutError {
    pub(super) fn from_file_error(path: &str, source: impl Into<TraceError>) -> Self {
        Self::InvalidFile { path: path.into(), source: source.into() }
    }
}
