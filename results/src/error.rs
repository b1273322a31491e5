//! The errors of reading, formatting and applying results, with a hint for each.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use alibi_schemas::text::{escape_control_characters, format_count};

use crate::path::{InvalidPath, JOURNAL_NAME, format_path_bytes};
use crate::{ApplyConflict, MissingFile, TargetPath};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message escapes the control characters in text from the run, so it is safe to print.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] alibi_recorder::Error),
    #[error("the run is still running, so it has no results yet")]
    StillLive,
    #[error("the run stopped before its results were collected")]
    NoResults,
    #[error("the run's seal is not intact: {}", escape_control_characters(.0))]
    NotSealed(String),
    #[error("cannot read the whole chain: {}", escape_control_characters(&.0.to_string()))]
    BrokenChain(alibi_recorder::ChainBreak),
    #[error("the run contains the path `{}`, which {reason}", format_path_bytes(path))]
    Malformed { path: Vec<u8>, reason: &'static str },
    #[error("the record lacks the content of {}:{}", format_count(.0.len(), "file"), format_list(.0))]
    MissingContent(Vec<MissingFile>),
    #[error("the excluded path `{}` matches no file in the run's results", format_path(.0))]
    UnmatchedExclude(PathBuf),
    #[error("the run does not record the source directory of its workspace")]
    NoSource,
    #[error("the run's source directory is {}, but no trusted key signed it", format_path(.0))]
    UntrustedSource(PathBuf),
    #[error(
        "no run belongs to {}; the newest run, {}, is from {}",
        format_path(directory),
        escape_control_characters(newest_label),
        format_path(newest_source)
    )]
    NoProjectRun { directory: PathBuf, newest_label: String, newest_source: PathBuf },
    #[error("cannot open the directory {}", format_path(directory))]
    OpenDirectory { directory: PathBuf, source: io::Error },
    #[error("{} is inside a .git directory", format_path(.0))]
    InsideGit(PathBuf),
    #[error("nothing was written, because of {}:{}", format_count(.0.len(), "conflict"), format_list(.0))]
    Conflicts(Vec<ApplyConflict>),
    /// `source` names the operation and the path in the target directory.
    #[error("nothing was changed: {source}")]
    Io {
        #[from]
        source: io::Error,
    },
    #[error("interrupted, so nothing was changed")]
    Cancelled,
    #[error("cannot write the journal {JOURNAL_NAME}, so nothing was changed")]
    WriteJournal(#[source] io::Error),
    #[error("cannot use {JOURNAL_NAME}, the journal of an interrupted apply")]
    InvalidJournal(#[source] io::Error),
    #[error("the changes were applied, but the run cannot record that for a later apply")]
    RecordApply(#[source] io::Error),
    #[error("cannot roll back or clean up {path}, so an apply is unfinished")]
    Unfinished { path: TargetPath, source: io::Error },
    #[error("cannot write the patch")]
    Output(#[source] io::Error),
}

impl From<InvalidPath> for Error {
    fn from(InvalidPath { path, reason }: InvalidPath) -> Self {
        Self::Malformed { path, reason }
    }
}

fn format_path(path: &Path) -> String {
    format_path_bytes(path.as_os_str().as_encoded_bytes())
}

fn format_list(items: &[impl Display]) -> String {
    items.iter().map(|item| format!("\n  {item}")).collect()
}
