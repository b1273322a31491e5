//! The payload of the `sync` event.

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{FileState, named_enum};

/// One of the user's edits on the host, which `alibi sync` brought into the live workspace.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
pub struct SyncedFile {
    /// The path in the sandbox.
    #[n(0)]
    pub path: String,
    #[n(1)]
    pub outcome: SyncOutcome,
    /// The host's version, with its secrets masked. Absent for a deletion and for a conflict. Unless
    /// `outcome` is `conflict`, the run's `change` for `path` starts from this version.
    #[n(2)]
    pub host: Option<FileState>,
    /// The cause of a conflict.
    #[n(3)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

named_enum! {
    /// The effect of a sync on one file of the sandbox.
    SyncOutcome {
        0 Created = "created",
        1 Updated = "updated",
        2 Deleted = "deleted",
        /// The host's edits were combined with the sandbox's.
        3 Merged = "merged",
        /// The sandbox's file was left unchanged.
        4 Conflict = "conflict",
        /// The host's version replaced a conflicting one, at the user's request.
        5 Overwritten = "overwritten",
    }
}
