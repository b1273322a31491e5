//! A run's configuration, final status and summary.

use std::collections::BTreeMap;
use std::fmt;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::personal::PersonalRecord;
use crate::{
    Continuation, ParentCheckpoint, ProcessExit, RetestOutcome, RetestPlan, Timestamp, named_enum,
};

/// The workspace's path inside a sandbox, which is also a command's initial working directory.
pub const WORKSPACE: &str = "/workspace";

/// A run's configuration, resolved before the workload started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Plan")]
pub struct RunPlan {
    #[n(0)]
    pub id: String,
    #[n(1)]
    pub name: Option<String>,
    #[n(2)]
    pub command: Vec<String>,
    /// The version of alibi that recorded the run.
    #[n(3)]
    #[serde(rename = "alibi")]
    pub alibi_version: String,
    #[n(4)]
    pub machine: MachineInfo,
    #[n(5)]
    pub limits: RunLimits,
    #[n(6)]
    pub workspace: WorkspaceInfo,
    /// The kernel hooks that were attached in the guest.
    #[n(7)]
    pub hooks: Vec<String>,
    /// Glob patterns for the agent's trace files inside the sandbox.
    #[n(8)]
    pub traces: Vec<String>,
    /// Whether every system call was recorded.
    #[cbor(n(9), default)]
    pub syscalls: bool,
    #[cbor(n(10), default)]
    pub coverage: EvidenceCoverage,
    /// The manifest as it was signed. The other fields have the effective values, after overrides.
    #[n(11)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<SignedManifest>,
    #[n(12)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ParentCheckpoint>,
    /// Whether the run has no main command, and handles API requests until it is destroyed or
    /// reaches its time limit.
    #[cbor(n(13), default)]
    #[serde(rename = "serves_calls")]
    pub accepts_requests: bool,
    /// Present if this run is a retest of the run in `parent`.
    #[n(14)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retest: Option<Box<RetestPlan>>,
    /// The minimum severity of a finding that pauses the run.
    #[n(31)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_on: Option<crate::Severity>,
    /// Present if this run continues the task of the run in `parent`.
    #[n(15)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continuation: Option<Box<Continuation>>,
    /// Present if this run repeats another with its recorded responses.
    #[n(16)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun: Option<Box<crate::RerunPlan>>,
    /// Present if this is a copy of the run, with its credentials masked.
    #[n(20)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redaction: Option<RedactionInfo>,
}

/// The provenance of a redacted copy. The copy's own seal covers these fields.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Redaction")]
pub struct RedactionInfo {
    /// The BLAKE3 of the original's `signatures` file, which covers its chain head. The head itself
    /// would let a reader test guesses at a masked password.
    #[n(0)]
    pub original_signatures: String,
    /// The fingerprint of the key that signed the original, then those of any intermediate copies.
    /// An unsigned run is null.
    #[n(1)]
    pub signers: Vec<Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
pub struct SignedManifest {
    #[n(0)]
    pub path: String,
    /// The exact text that was signed.
    #[n(1)]
    pub text: String,
    /// The fingerprint of the trusted key that had signed it.
    #[n(2)]
    pub signer: String,
    #[n(3)]
    pub capabilities: Vec<String>,
    /// The host directory of each mount, by mount name.
    #[n(4)]
    pub mounts: BTreeMap<String, String>,
    /// Whether the run executed one of the manifest's setup stages, with only that stage's rules.
    #[cbor(n(5), default)]
    #[serde(default)]
    pub is_setup: bool,
    /// What the user's personal file added to this manifest.
    #[n(9)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub personal: Option<Box<PersonalRecord>>,
    /// The stage that a setup run executed. If it is absent, the stage is `setup`.
    #[n(6)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup_stage: Option<crate::manifest::SetupStage>,
}

impl SignedManifest {
    /// Returns `None` unless the run executed a setup stage.
    pub fn find_stage(&self) -> Option<crate::manifest::SetupStage> {
        self.setup_stage.or(self.is_setup.then_some(crate::manifest::SetupStage::Setup))
    }
}

/// The event sources and limitations of a run's evidence, in addition to its `hooks`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Coverage")]
pub struct EvidenceCoverage {
    /// The host kernel hooks attached for the VMM. If empty, the run has no `host` events.
    #[n(0)]
    pub host_hooks: Vec<String>,
    /// Why `host_hooks` is empty.
    #[n(1)]
    #[serde(rename = "host_absent")]
    pub host_absent_reason: Option<String>,
    /// Limitations of this run's evidence, compared with a default microVM run.
    #[n(2)]
    pub caveats: Vec<String>,
    /// The gateway's pid in `host` events. All other pids in those events belong to the VMM.
    #[n(3)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway_pid: Option<u32>,
    /// The mechanism that confined the gateway: `landlock` or `namespaces`.
    #[n(4)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway_jail: Option<String>,
}

/// The backend, kernel and image of a run. Hashes are BLAKE3, in hex.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Machine")]
pub struct MachineInfo {
    #[n(0)]
    pub backend: String,
    /// `kvm`, `tcg` for software emulation, or `native` on the `host` backend.
    #[n(1)]
    pub accelerator: String,
    /// The release of the sandbox's kernel.
    #[n(2)]
    pub kernel: String,
    #[n(3)]
    pub kernel_hash: String,
    #[n(4)]
    pub image: String,
    #[n(5)]
    pub image_hash: String,
    #[n(6)]
    pub supervisor_hash: String,
    #[n(7)]
    pub vmm_version: String,
    /// The mechanisms that confined the VMM: `namespaces`, `landlock`, `seccomp`.
    #[n(8)]
    pub jail: Vec<String>,
    /// Whether the VM was restored from a template rather than booted.
    #[n(9)]
    pub warm: bool,
}

/// A run's effective resource limits. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Limits")]
pub struct RunLimits {
    #[n(0)]
    pub cpus: u32,
    #[n(1)]
    pub memory: u64,
    /// The disk space available for the workload's writes.
    #[n(2)]
    pub disk: u64,
    /// The maximum number of concurrent processes and threads.
    #[n(3)]
    pub processes: u32,
    /// The size of the run directory at which the workload is stopped.
    #[n(4)]
    pub evidence: u64,
    /// The command's timeout in milliseconds.
    #[n(5)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<u64>,
    /// The maximum size of the command's output.
    #[n(6)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<u64>,
}

named_enum! {
    /// A resource limit, named by its key in the manifest's `[limits]` table.
    #[schemars(rename = "Limit")]
LimitKind {
        0 Memory = "memory",
        1 Processes = "processes",
        2 Disk = "disk",
        3 Time = "time",
        4 Output = "output",
        5 Evidence = "evidence",
    }
}

impl Default for RunLimits {
    fn default() -> Self {
        Self {
            cpus: 1,
            memory: 512 << 20,
            disk: 2 << 30,
            processes: 512,
            evidence: 4 << 30,
            time_ms: None,
            output: None,
        }
    }
}

/// A summary of the files that were copied to `/workspace`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Workspace")]
pub struct WorkspaceInfo {
    /// The source directory on the host.
    #[n(0)]
    pub source: String,
    #[n(1)]
    #[serde(rename = "files")]
    pub file_count: u64,
    #[n(2)]
    pub bytes: u64,
    #[n(3)]
    #[serde(rename = "left_out")]
    pub omitted: Vec<OmittedPath>,
    /// The ignore files that applied but were not copied, lowest precedence first.
    #[cbor(n(8), default)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore_files: Vec<IgnoreFile>,
    /// Sandbox paths of files that git tracks despite an ignore rule, and that the source lacked.
    #[cbor(n(9), default)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absent_tracked_paths: Vec<String>,
}

/// Patterns of git's that apply in the workspace, such as those of a parent's `.gitignore`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
pub struct IgnoreFile {
    /// The directory in the sandbox below which the patterns apply.
    #[n(0)]
    pub directory: String,
    /// The path to that directory from the one that the patterns are relative to.
    #[n(1)]
    pub prefix: String,
    /// The patterns, one per line.
    #[n(2)]
    pub patterns: String,
    /// Whether the patterns of outer directories stop applying here.
    #[n(3)]
    pub starts_repository: bool,
}

/// A path that was omitted from the workspace, or copied without part of its content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "LeftOut")]
pub struct OmittedPath {
    /// The path relative to the workspace.
    #[n(0)]
    pub path: String,
    #[n(1)]
    pub reason: String,
}

// Stored runs contain these strings, and `apply` compares them, so they cannot be reworded.
impl OmittedPath {
    /// The `reason` for a file that was omitted as a credential.
    pub const CREDENTIAL: &str = "may hold credentials";
    /// The `reason` for a configuration file that was copied without its logins and credential
    /// settings.
    pub const SCRUBBED: &str = "the credentials in it";
    /// The `reason` for a file that was copied with a placeholder for each token.
    pub const MASKED: &str = "the tokens in it";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Ending")]
pub struct RunEnd {
    #[n(0)]
    pub cause: EndCause,
    /// The command's exit status, if known.
    #[n(1)]
    #[serde(flatten)]
    pub exit: Option<ProcessExit>,
    /// A human-readable description of the cause.
    #[n(2)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The limit that stopped the run, or else the first that was hit.
    #[n(3)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<LimitKind>,
    /// Whether the `change` and `artifact` events are complete.
    #[cbor(n(4), default)]
    #[serde(default)]
    pub has_results: bool,
    /// Whether this record contains only results that were recovered after the run had ended.
    #[cbor(n(5), default)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_recovery: bool,
    /// The outcome, if this run is a retest.
    #[n(6)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retest: Option<Box<RetestOutcome>>,
}

impl RunEnd {
    pub fn new(cause: EndCause, exit: Option<ProcessExit>, detail: Option<String>) -> Self {
        Self {
            cause,
            exit,
            detail,
            limit: None,
            has_results: false,
            is_recovery: false,
            retest: None,
        }
    }
}

named_enum! {
    /// Why a run ended.
    #[schemars(rename = "Cause")]
EndCause {
        /// The command exited, or was terminated by a forwarded signal.
        0 Finished = "finished",
        /// The command could not be executed.
        1 NotStarted = "not_started",
        /// The user killed the run.
        2 Stopped = "stopped",
        /// The run reached a resource limit.
        3 Limit = "limit",
        /// The sandbox or the recorder failed, so the last events may be missing.
        4 Failed = "failed",
    }
}

impl fmt::Display for RunEnd {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.cause, self.exit) {
            (EndCause::Finished, Some(exit)) => exit.fmt(formatter),
            (EndCause::NotStarted, _) => formatter.write_str("not started"),
            (cause, _) => cause.fmt(formatter),
        }
    }
}

named_enum! {
    RunState {
        /// The recorder is still writing the run.
        0 Live = "live",
        /// The run has an `end` event.
        1 Ended = "ended",
        /// The recorder terminated without writing an `end` event.
        2 Abandoned = "abandoned",
        /// The run's files are corrupt or unreadable.
        3 Damaged = "damaged",
    }
}

/// A run's entry in a listing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Summary")]
pub struct RunSummary {
    pub id: String,
    pub name: Option<String>,
    pub state: RunState,
    pub command: Vec<String>,
    pub backend: String,
    pub accelerator: String,
    pub started: Timestamp,
    /// The time of its newest event.
    pub updated: Timestamp,
    #[serde(rename = "events")]
    pub event_count: u64,
    pub ending: Option<RunEnd>,
    /// The checkpoint from which a clone was restored, or the run that this one continues.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ParentCheckpoint>,
}

impl RunSummary {
    /// The run's name, or its id if it has no name. Commands accept either as `RUN`.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.id)
    }

    /// Formats the exit status or end cause, or the state of a run that has not ended.
    pub fn format_status(&self) -> String {
        self.ending.as_ref().map_or_else(|| self.state.to_string(), RunEnd::to_string)
    }
}
