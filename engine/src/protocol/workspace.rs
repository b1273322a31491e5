//! The operations that read or edit the workspace of a live run.

use alibi_schemas::SyncOutcome;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

#[derive(Serialize, Deserialize)]
pub enum WorkspaceOperation {
    /// Collects the changes and commits so far.
    Collect,
    Sync(SyncOptions),
}

/// The options of [`sync_workspace`](crate::sync_workspace).
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SyncOptions {
    /// Whether the host's version replaces a conflicting one, which is first stored in the record.
    pub overwrites_conflicts: bool,
}

/// The result of a sync for one path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SyncReportEntry {
    /// Relative to the workspace. Control characters are not escaped.
    pub path: String,
    /// `None` if the file was excluded, as it would be at the start of a run.
    pub outcome: Option<SyncOutcome>,
    /// The cause of a conflict or an exclusion, or what was masked.
    pub note: Option<String>,
}

/// `Completed` and `Failed` end an operation.
#[derive(Serialize, Deserialize)]
pub enum WorkspaceProgress {
    /// Part of an encoded `LiveResults`.
    ResultsChunk(ByteBuf),
    Synced(SyncReportEntry),
    Completed,
    Failed(String),
}
