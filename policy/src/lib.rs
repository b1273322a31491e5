//! Parses and validates a manifest, and evaluates what it allows. Enforcement and explanations use
//! the same [`Policy`], so they cannot disagree.
//!
//! This crate does no network I/O, and only [`resolve_source`] accesses the filesystem.

mod access_map;
mod accounts;
mod check;
mod decision;
mod diagnostics;
mod document;
mod files;
mod import;
mod live_update;
mod network;
mod policy;
pub mod presets;
mod query;
mod registries;
mod setup;
mod snippet;
mod source;
mod summary;

pub use accounts::{SandboxGroup, SandboxUser};
pub use check::{LimitRangeError, check_limits};
pub use decision::PolicyDecision;
pub use document::{Error, MAX_MANIFEST_BYTES};
pub use files::{DEFAULT_PATH, FileOperation, PolicyMount};
pub use import::{ImportError, ImportedManifest, import_openai};
pub use live_update::ImmutableKeyError;
pub use network::{
    AddressKind, AllowedRequest, AllowedRoute, ApprovalRequirement, ConnectionAttempt,
    NetworkPolicy,
};
pub use policy::Policy;
pub use query::{QueryExplanation, QueryParseError};
pub use registries::{Mirror, format_mirror_tables, get_mirror_setting};
pub use setup::{DependencyPaths, TOOLCHAIN_DIRECTORY, build_setup_command};
pub use snippet::{format_list as format_toml_list, format_string as format_toml_string};
pub use source::{SourceError, resolve_source};
pub use summary::{PermissionSummary, SummarySection};

pub const MANIFEST_FILE_NAME: &str = "alibi.toml";

/// The manifest that `alibi init` writes.
pub const STARTER_MANIFEST: &str = include_str!("starter.toml");
