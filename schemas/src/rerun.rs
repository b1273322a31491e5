//! Describes a rerun, and the recorded responses that its gateway served.

use std::collections::BTreeMap;
use std::ops::Not;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{ParentCheckpoint, named_enum};

/// Identifies the run that a rerun repeats.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
pub struct RerunPlan {
    /// The end of the original run's chain. It equals `parent`, unless that run is a continuation.
    #[n(0)]
    pub original: ParentCheckpoint,
    /// Whether `--manifest` replaced the original run's manifest.
    #[n(1)]
    #[serde(skip_serializing_if = "Not::not")]
    pub has_other_manifest: bool,
    /// Whether the inputs came from a bundle.
    #[n(2)]
    #[serde(skip_serializing_if = "Not::not")]
    pub is_imported: bool,
    /// The known differences from the original run's starting conditions.
    #[n(3)]
    pub warnings: Vec<String>,
}

/// How the gateway of a rerun responded to an allowed request.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
pub struct ReplayInfo {
    #[n(0)]
    pub outcome: ReplayOutcome,
    /// The `seq` of the matching `http` event in the original run.
    #[n(1)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original_seq: Option<u64>,
    /// The original run's identifiers that were replaced in the response, with the rerun's values.
    #[n(2)]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub substitutions: BTreeMap<String, String>,
}

named_enum! {
    ReplayOutcome {
        /// The recorded response was served for the first time.
        0 Recorded = "recorded",
        /// The recorded response had been served before.
        1 Repeated = "repeated",
        /// The original run made no such request.
        2 Unmatched = "unmatched",
        /// The original run made the request, but its response's body was not stored.
        3 NotStored = "not_stored",
        /// The original run was stopped before this model request, which gets no response.
        4 AfterEnd = "after_end",
    }
}
