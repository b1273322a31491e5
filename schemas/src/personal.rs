//! The record of what a user's personal file added to a run.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Personal")]
pub struct PersonalRecord {
    /// The personal file's path on the host.
    #[n(0)]
    pub path: String,
    /// The BLAKE3 hash of the approved content, in hex.
    #[n(1)]
    pub hash: String,
    /// The fingerprint of the trusted key that had approved it.
    #[n(2)]
    pub signer: String,
    /// The `[credentials]` and `[[network]]` tables that were added to the manifest, as TOML.
    #[n(3)]
    pub rules: String,
    /// The environment variables that were added.
    #[n(4)]
    pub env: BTreeMap<String, String>,
    /// The BLAKE3 hash of each added or merged file, by its path in the home directory.
    #[n(5)]
    pub files: BTreeMap<String, String>,
    /// What was omitted or masked, and why.
    #[n(6)]
    pub notices: Vec<String>,
}
