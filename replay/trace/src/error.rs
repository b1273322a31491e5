use std::io;
use std::path::Path;

use alibi_schemas::text::format_count;

use crate::limits::{MAX_RECORD_BYTES, TraceLimit};

/// A line of a trace that is not valid JSON.
#[derive(Clone, Debug, thiserror::Error)]
#[error("line {line} is not a JSON record ({reason})")]
pub struct MalformedLine {
    /// The line number, starting at 1.
    pub line: usize,
    pub reason: String,
}

impl MalformedLine {
    /// Converts an `error` from parsing text that starts at line `first_line` of its file.
    pub(crate) fn from_json_error(error: &serde_json::Error, first_line: usize) -> Self {
        let relative_position = format!("at line {} column", error.line());
        Self {
            line: first_line + error.line().saturating_sub(1),
            reason: error.to_string().replace(&relative_position, "at column"),
        }
    }
}

/// Why the content of a trace cannot be parsed.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error(transparent)]
    Io(io::Error),
    #[error(transparent)]
    Malformed(#[from] MalformedLine),
    #[error("the file is empty")]
    Empty,
    #[error("the file is truncated in its first record")]
    Truncated,
    #[error("no record has a supported trace format")]
    UnknownFormat,
    #[error("the file has {} in an unsupported format", format_count(*call_count, "tool call"))]
    UnreadCalls { call_count: usize },
    #[error("line {0} is longer than {max} MiB", max = MAX_RECORD_BYTES >> 20)]
    LineTooLong(usize),
    #[error(transparent)]
    TooLarge(#[from] TraceLimit),
    #[error("the file is not a valid OpenCode or Goose database")]
    Database(#[from] rusqlite::Error),
}

impl From<io::Error> for TraceError {
    /// Unwraps a [`TraceLimit`], which a `Read` implementation can only return as an I/O error.
    fn from(error: io::Error) -> Self {
        error.downcast().map_or_else(Self::Io, Self::TooLarge)
    }
}

/// A trace file on the host cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the trace {name}")]
pub struct Error {
    /// The path of the file.
    pub name: String,
    pub source: TraceError,
}

impl Error {
    pub(crate) fn new(path: &Path, source: impl Into<TraceError>) -> Self {
        Self { name: path.display().to_string(), source: source.into() }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
