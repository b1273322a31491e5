//! The subset of the SDK's JSON that the importer reads.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

pub type JsonFields = BTreeMap<String, Value>;

#[derive(Deserialize)]
pub struct SdkManifest {
    pub version: Option<u64>,
    pub root: Option<String>,
    pub entries: Option<BTreeMap<String, SdkEntry>>,
    pub environment: Option<SdkEnvironment>,
    #[serde(default)]
    pub users: Vec<SdkAccount>,
    #[serde(default)]
    pub groups: Vec<SdkAccount>,
    #[serde(default)]
    pub extra_path_grants: Vec<SdkPathGrant>,
    #[serde(flatten)]
    pub other_fields: JsonFields,
}

#[derive(Deserialize)]
pub struct SdkEntry {
    #[serde(rename = "type")]
    pub kind: String,
    pub description: Option<String>,
    #[serde(default)]
    pub ephemeral: bool,
    pub group: Option<SdkAccount>,
    #[serde(default)]
    pub permissions: SdkPermissions,
    pub children: Option<BTreeMap<String, SdkEntry>>,
    pub content: Option<String>,
    pub src: Option<String>,
    pub repo: Option<String>,
    pub read_only: Option<bool>,
    pub mount_path: Option<String>,
    #[serde(flatten)]
    pub other_fields: JsonFields,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SdkEnvironment {
    #[serde(default)]
    pub value: JsonFields,
}

/// A user, or a group with its members.
#[derive(Deserialize)]
pub struct SdkAccount {
    pub name: String,
    #[serde(default)]
    pub users: Vec<SdkAccount>,
}

#[derive(Deserialize)]
pub struct SdkPathGrant {
    pub path: String,
}

#[derive(Clone, Copy, Deserialize)]
pub struct SdkPermissions {
    #[serde(default = "SdkPermissions::default_owner_bits")]
    pub owner: u8,
    #[serde(default)]
    pub group: u8,
    #[serde(default)]
    pub other: u8,
}

pub const READ: u8 = 4;
pub const WRITE: u8 = 2;
pub const EXECUTE: u8 = 1;

impl SdkPermissions {
    fn default_owner_bits() -> u8 {
        READ | WRITE | EXECUTE
    }
}

/// The SDK's permissions for an entry that specifies none.
impl Default for SdkPermissions {
    fn default() -> Self {
        Self { owner: Self::default_owner_bits(), group: READ | EXECUTE, other: READ | EXECUTE }
    }
}
