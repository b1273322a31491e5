//! Describes how a run continues the task of an earlier one.

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The result of merging the host's edits into the workspace of the run in `parent`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
pub struct Continuation {
    /// The number of files that had changed on the host since the parent started.
    #[n(0)]
    pub host_edit_count: u64,
    /// The first 1,000 conflicts.
    #[n(1)]
    pub conflicts: Vec<MergeConflict>,
    #[n(2)]
    pub conflict_count: u64,
    /// The settings that differ from the manifest's, and the state that was not restored.
    #[n(3)]
    pub warnings: Vec<String>,
    /// Present if the run starts from an earlier point of the parent, instead of from its end.
    #[n(4)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewind: Option<RewindPoint>,
}

/// A point in a run's timeline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
pub struct RewindPoint {
    /// The number of events before the point.
    #[n(0)]
    pub event_count: u64,
    /// The id of the tool call that starts at the point.
    #[n(1)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
}

/// A path that the host and the parent run changed in incompatible ways.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
pub struct MergeConflict {
    /// The path in the sandbox.
    #[n(0)]
    pub path: String,
    /// The cause, and where each version is now.
    #[n(1)]
    pub detail: String,
}
