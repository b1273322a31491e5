//! Types that link a clone to the checkpoint from which it was restored.

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The checkpoint from which a run was restored. For a retest or a continuation it is the final disk
/// of `run`, and has that run's id and last event. Hashes are BLAKE3, in hex.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Parent")]
pub struct ParentCheckpoint {
    /// The checkpoint's id.
    #[n(0)]
    pub checkpoint: String,
    /// The checkpoint's name.
    #[n(1)]
    pub name: Option<String>,
    /// The hash of the checkpoint's memory, device state and disk writes. Empty for a continuation.
    #[n(2)]
    pub digest: String,
    /// The id of the run that was checkpointed.
    #[n(3)]
    pub run: String,
    /// That run's event count at the checkpoint, including the `checkpoint` event.
    #[n(4)]
    #[serde(rename = "events")]
    pub event_count: u64,
    /// The head of that run's hash chain after the `checkpoint` event.
    #[n(5)]
    #[serde(rename = "head")]
    pub chain_head: String,
}

impl ParentCheckpoint {
    /// The checkpoint's name, or its id if it has no name.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.checkpoint)
    }
}

/// A process that was running at a checkpoint, and therefore exists in each clone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Inherited")]
pub struct InheritedProcess {
    #[n(0)]
    pub ppid: u32,
    #[n(1)]
    pub exe: String,
    /// The arguments, with each value that matches a token pattern masked.
    #[n(2)]
    pub argv: Vec<String>,
    #[n(3)]
    pub cwd: String,
    /// The random number generators whose state the program or its libraries keep in memory. A
    /// generator that is already seeded produces the same sequence in each clone.
    #[n(4)]
    pub random_state: Vec<String>,
}
