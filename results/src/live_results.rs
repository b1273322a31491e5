//! The results of a run that has not ended, or at an earlier point of a run.

use std::io;

use alibi_schemas::{FileChange, FileEvent};
use minicbor::{Decode, Encode};

/// The `change` and `commits` events that a run would have if it ended now. The events are not in
/// its record, but their content is.
#[derive(Debug, Default, Encode, Decode)]
pub struct LiveResults {
    /// The number of events that the run had when its workspace was read.
    #[n(0)]
    pub event_count: u64,
    #[n(1)]
    pub changes: Vec<FileChange>,
    #[n(2)]
    pub commits: Vec<FileEvent>,
    /// The content that `changes` refer to and that the record lacks.
    #[cbor(skip)]
    pub contents: Vec<Vec<u8>>,
    /// The run's final changes, if `changes` are those of an earlier point.
    #[cbor(skip)]
    pub final_changes: Option<Vec<FileChange>>,
}

impl LiveResults {
    pub fn encode(&self) -> Vec<u8> {
        minicbor::to_vec(self).expect("writing to memory cannot fail")
    }

    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        minicbor::decode(bytes).map_err(io::Error::other)
    }
}
