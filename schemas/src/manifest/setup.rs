//! The manifest's registries, mirrors and setup stages.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{AnchoredPath, NetworkRule, RelativePath};
use crate::named_enum;

named_enum! {
    /// A package registry, from which the sandbox may only download.
    Registry {
        /// Python packages, for pip and uv.
        0 Pypi = "pypi",
        /// Node.js packages, for npm, pnpm and Yarn.
        1 Npm = "npm",
        /// Rust crates.
        2 Crates = "crates",
        /// Go modules.
        3 Go = "go",
        /// Maven Central.
        4 Maven = "maven",
        /// Debian and Ubuntu packages, for apt.
        5 Debian = "debian",
        /// The conda-forge channel.
        6 Conda = "conda",
        /// Gradle's distributions and plugins, and the repositories that Gradle predefines.
        7 Gradle = "gradle",
    }
}

named_enum! {
    /// A recorded run whose result becomes part of the image. Stages run in this order.
    SetupStage {
        0 Toolchain = "toolchain",
        1 Setup = "setup",
        2 Dependencies = "dependencies",
    }
}

/// A server that replaces or extends a registry.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Mirror")]
pub struct MirrorConfig {
    pub registry: Registry,
    /// The URL that the registry's client is configured with, without a login.
    pub url: String,
    /// If set, the mirror is used in addition to the registry: for an npm scope, a cargo registry,
    /// a Maven repository or an extra Python index of this name.
    pub name: Option<String>,
    /// The kind of login that the host's settings have for `url`. The sandbox gets a placeholder.
    pub login: Option<MirrorLogin>,
    /// The user name of a `basic` login. Without it, the secret is the user name.
    pub username: Option<String>,
    /// The host's variable or file that has this mirror, for messages.
    pub source: Option<String>,
}

named_enum! {
    MirrorLogin {
        /// HTTP Basic authentication.
        0 Basic = "basic",
        /// npm's `_authToken`, or a cargo token.
        1 Token = "token",
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Setup")]
pub struct SetupConfig {
    /// Shell commands, run in a sandbox without the run's files, variables or credentials. The
    /// files that they write to `/usr/local` and `/opt` are added to the image.
    pub commands: Vec<String>,
    /// The registries that `commands` may download from.
    #[serde(default)]
    pub registries: Vec<Registry>,
    /// The hosts that `commands` may connect to. These rules do not apply to the run itself.
    #[serde(default)]
    pub network: Vec<NetworkRule>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Dependencies")]
pub struct DependenciesConfig {
    /// The only workspace files that `commands` can read, with `*` and `**`. The commands run again
    /// when one changes.
    pub files: Vec<RelativePath>,
    /// Shell commands that install the dependencies from the manifest's `registries`.
    pub commands: Vec<String>,
    /// The files and directories to keep, with `*`: in the workspace, or under `~/`.
    #[serde(default)]
    pub outputs: Vec<AnchoredPath>,
    /// Directories to prepend to `PATH`: in the workspace, or under `~/`.
    #[serde(default)]
    pub path: Vec<AnchoredPath>,
    /// Other hosts that `commands` may connect to. These rules do not apply to the run itself.
    #[serde(default)]
    pub network: Vec<NetworkRule>,
}
