//! The manifest's top-level table, and its small subtables.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::setup::{DependenciesConfig, MirrorConfig, Registry, SetupConfig};
use super::{
    AccessMode, AnchoredPath, CredentialConfig, DatabaseConfig, EntrySource, EnvValue,
    ExpectedConfig, HomeEntry, HumanDuration, HumanSize, NetworkRule, RelativePath, WorkspaceEntry,
};
use crate::{RunLimits, named_enum};

pub const MANIFEST_VERSION: u32 = 1;

/// A sandbox's contents and permissions. Anything that the manifest does not allow is denied.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Manifest {
    /// The version of this format.
    #[schemars(extend("const" = MANIFEST_VERSION))]
    pub version: u32,
    /// The root filesystem: a name, a registry reference, `archive:PATH`, `dir:PATH` or
    /// `debian:PACKAGE,PACKAGE`.
    #[serde(default = "default_image")]
    pub image: String,
    /// conda-forge packages to add to the image, each with its version.
    #[serde(default)]
    pub toolchain: IndexMap<String, String>,
    /// Commands that extend the image. They run when it is first used.
    pub setup: Option<SetupConfig>,
    /// Commands that install the project's dependencies, once for each version of its lock files.
    pub dependencies: Option<DependenciesConfig>,
    /// The package registries that the sandbox may download from.
    #[serde(default)]
    pub registries: Vec<Registry>,
    /// The servers to use for registries. The default is those in the host's settings.
    #[serde(default)]
    pub mirrors: Vec<MirrorConfig>,
    /// The program and its arguments, unless the command line specifies them.
    #[serde(default)]
    pub command: Vec<String>,
    /// The capabilities to grant. The default is none.
    #[serde(default)]
    pub capabilities: Vec<Capability>,
    /// Workspace paths to store when the run ends.
    #[serde(default)]
    pub artifacts: Vec<RelativePath>,
    /// Trace files to follow besides those of known agents: in the workspace, or under `~/`.
    #[serde(default)]
    pub traces: Vec<AnchoredPath>,
    /// Files to copy unmodified, even if they match a credential path or contain a token: in the
    /// workspace, or under `~/`.
    #[serde(default)]
    pub allow_secrets: Vec<AnchoredPath>,
    /// The run's resource limits.
    #[serde(default)]
    pub limits: LimitsConfig,
    /// The entries of `/workspace`, by path; "." is its root. The default is a writable copy
    /// of the manifest's directory.
    #[serde(default = "default_workspace")]
    pub workspace: IndexMap<String, WorkspaceEntry>,
    /// The entries in the home directory of the user who runs the command, by path.
    #[serde(default)]
    pub home: IndexMap<String, HomeEntry>,
    /// The sandbox's users, by name. The first runs the command; without any, `agent` does.
    #[serde(default)]
    pub users: IndexMap<String, UserConfig>,
    /// Environment variables. None comes from the host unless it is declared here.
    #[serde(default)]
    pub env: IndexMap<String, EnvValue>,
    /// A read-only directory of skills. Needs the `skills` capability.
    pub skills: Option<SkillsConfig>,
    /// A directory that persists between runs. Needs the `memory` capability.
    pub memory: Option<MemoryConfig>,
    /// The event sources that the run requires.
    #[serde(default)]
    pub evidence: EvidenceConfig,
    /// Activity that needs no tool call, which the diff reports at `low`.
    #[serde(default)]
    pub expected: ExpectedConfig,
    /// The hosts that the sandbox may connect to.
    #[serde(default)]
    pub network: Vec<NetworkRule>,
    /// Secrets that stay on the host, by name. The sandbox receives a placeholder for each.
    #[serde(default)]
    pub credentials: IndexMap<String, CredentialConfig>,
    /// A disposable PostgreSQL database, at the sandbox's `DATABASE_URL`.
    pub database: Option<DatabaseConfig>,
}

fn default_image() -> String {
    "base".into()
}

fn default_workspace() -> IndexMap<String, WorkspaceEntry> {
    let entry = WorkspaceEntry {
        content: EntrySource::Copy(RelativePath::current_directory()),
        access: AccessMode::Write,
    };
    IndexMap::from([(".".into(), entry)])
}

/// Equals a manifest that contains only `version = 1`.
impl Default for Manifest {
    fn default() -> Self {
        Self {
            version: MANIFEST_VERSION,
            image: default_image(),
            toolchain: IndexMap::new(),
            setup: None,
            dependencies: None,
            registries: Vec::new(),
            mirrors: Vec::new(),
            command: Vec::new(),
            capabilities: Vec::new(),
            artifacts: Vec::new(),
            traces: Vec::new(),
            allow_secrets: Vec::new(),
            limits: LimitsConfig::default(),
            workspace: default_workspace(),
            home: IndexMap::new(),
            users: IndexMap::new(),
            env: IndexMap::new(),
            skills: None,
            memory: None,
            evidence: EvidenceConfig::default(),
            expected: ExpectedConfig::default(),
            network: Vec::new(),
            credentials: IndexMap::new(),
            database: None,
        }
    }
}

impl Manifest {
    pub fn has_capability(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }
}

named_enum! {
    Capability {
        /// Any program may be executed, not only the declared command.
        0 Shell = "shell",
        /// Workspace entries with write access can be written.
        1 Filesystem = "filesystem",
        /// The directory of `[skills]` is copied to the agent's skills path.
        2 Skills = "skills",
        /// The directory of `[memory]` persists between runs.
        3 Memory = "memory",
        /// The agent may compact its context.
        4 Compaction = "compaction",
        /// `sudo` runs a command as the sandbox's root user, who can write to the image.
        5 Sudo = "sudo",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Limits")]
pub struct LimitsConfig {
    /// The number of virtual CPUs.
    pub cpus: u32,
    /// The VM's memory, including its kernel. The default is 512MiB.
    pub memory: HumanSize,
    /// The disk space for the command's writes. The default is 2GiB.
    pub disk: HumanSize,
    /// The maximum number of concurrent processes and threads.
    pub processes: u32,
    /// The command's timeout. The default is no limit.
    pub time: Option<HumanDuration>,
    /// The maximum size of the command's output. The default is no limit.
    pub output: Option<HumanSize>,
    /// The size of the record at which the run is stopped. The default is 4GiB.
    pub evidence: HumanSize,
}

impl Default for LimitsConfig {
    fn default() -> Self {
        let limits = RunLimits::default();
        Self {
            cpus: limits.cpus,
            memory: HumanSize(limits.memory),
            disk: HumanSize(limits.disk),
            processes: limits.processes,
            time: None,
            output: None,
            evidence: HumanSize(limits.evidence),
        }
    }
}

impl From<LimitsConfig> for RunLimits {
    fn from(
        LimitsConfig { cpus, memory, disk, processes, evidence, time, output }: LimitsConfig,
    ) -> Self {
        Self {
            cpus,
            memory: memory.0,
            disk: disk.0,
            processes,
            evidence: evidence.0,
            time_ms: time.map(|time| time.0.as_millis() as u64),
            output: output.map(|size| size.0),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "User")]
pub struct UserConfig {
    /// Supplementary groups.
    #[serde(default)]
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Skills")]
pub struct SkillsConfig {
    /// The directory to copy, relative to the manifest's directory.
    pub copy: RelativePath,
    /// The destination: in the workspace, or under `~/`. The default is `~/.claude/skills`.
    #[serde(default = "SkillsConfig::default_path")]
    pub path: AnchoredPath,
}

impl SkillsConfig {
    pub fn default_path() -> AnchoredPath {
        AnchoredPath::Home(RelativePath(".claude/skills".into()))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Memory")]
pub struct MemoryConfig {
    /// The name under which the directory is stored.
    pub name: String,
    /// The directory's path: in the workspace, or under `~/`. The default is `~/memory`.
    #[serde(default = "MemoryConfig::default_path")]
    pub path: AnchoredPath,
}

impl MemoryConfig {
    fn default_path() -> AnchoredPath {
        AnchoredPath::Home(RelativePath("memory".into()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Evidence")]
pub struct EvidenceConfig {
    /// Whether the run requires probes in the host's kernel.
    pub host: ProbeRequirement,
    /// Whether the responses of servers other than model APIs are stored, for `alibi rerun`.
    pub responses: bool,
}

impl Default for EvidenceConfig {
    fn default() -> Self {
        Self { host: ProbeRequirement::Optional, responses: true }
    }
}

named_enum! {
    #[schemars(rename = "Need")]
ProbeRequirement {
        /// If the probes are unavailable, the run records that and continues.
        0 Optional = "optional",
        /// If the probes are unavailable, the run fails to start.
        1 Required = "required",
    }
}
