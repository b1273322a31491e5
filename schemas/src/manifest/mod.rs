//! The syntax of `alibi.toml`. These types validate each value in isolation; the `policy` crate
//! validates combinations of values and evaluates the rules.
//!
//! The doc comments on keys become the JSON Schema's descriptions, which editors display.

mod database;
mod entry;
mod expected;
mod host;
mod login;
mod mcp_config;
mod network;
mod path;
mod quantity;
mod root;
mod setup;
mod value;

pub use database::{DatabaseConfig, StatementKind, StatementLimits};
pub use entry::{AccessMode, EntrySource, HomeEntry, WorkspaceEntry};
pub use expected::{CommandPattern, ExpectedConfig, RequestPattern};
pub use host::{CredentialConfig, CredentialSource, EnvValue};
pub use login::LoginAgent;
pub use mcp_config::is_mcp_config_path;
pub use network::{ApplicationProtocol, NetworkRule, UpstreamAddress};
pub use path::{AnchoredPath, RelativePath};
pub use quantity::{HumanDuration, HumanSize};
pub use root::{
    Capability, EvidenceConfig, LimitsConfig, MANIFEST_VERSION, Manifest, MemoryConfig,
    ProbeRequirement, SkillsConfig, UserConfig,
};
pub use setup::{DependenciesConfig, MirrorConfig, MirrorLogin, Registry, SetupConfig, SetupStage};
pub use value::InvalidValue;
use value::impl_string_format;
