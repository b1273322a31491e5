//! The description of a run to start.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use alibi_assets::{EnvironmentVariables, Image};
use alibi_personal::{PersonalFile, PersonalSetup};
use alibi_policy::{MANIFEST_FILE_NAME, Policy, check_limits};
use alibi_recorder::{RunDirectory, RunStore};
use alibi_schemas::error::IoContext;
use alibi_schemas::manifest::EnvValue;
use alibi_schemas::text::{escape_bytes, escape_path, unescape_bytes, unescape_path};
use alibi_schemas::wire::TerminalSpec;
use alibi_schemas::{
    PortMapping, RetestPlan, RewindPoint, RunLimits, SignedManifest, TRACE_LOCATIONS, WORKSPACE,
};
use alibi_vmm::Accelerator;
use serde::{Deserialize, Serialize};

use crate::backends::{BackendName, parse_vm_backend};
use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::kept_state::KeptState;
use crate::manifest::ManifestFile;
use crate::memory::MemoryPaths;
use crate::personal::{build_personal_setup, restore_personal_setup, verify_personal_setup};
use crate::rerun_setup::RerunSetup;

/// The directories that an image's setup commands can change. pip and npm install globally there.
pub(crate) const SETUP_DIRECTORIES: [&str; 2] = ["/opt", "/usr/local"];

/// The command and machine configuration of a run. The public fields default to the manifest's
/// values.
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) manifest: Option<ManifestFile>,
    /// Includes the rules of `personal`.
    pub(crate) policy: Policy,
    pub(crate) personal: Option<Arc<PersonalSetup>>,
    /// The host directory that the workspace's sources are relative to.
    pub(crate) workspace: PathBuf,
    /// The checkpoint that the run is a clone of.
    pub(crate) parent: Option<Arc<Checkpoint>>,
    /// The image that a setup stage starts from: the result of the previous stage.
    pub(crate) base_image: Option<Arc<Image>>,
    /// The final drives of an earlier run, which this run starts from.
    pub(crate) kept_state: Option<Arc<KeptState>>,
    /// The ended run whose task this one continues.
    pub(crate) continued_run: Option<RunDirectory>,
    /// The point of `continued_run` that this run starts from, instead of its end.
    pub(crate) rewind: Option<RewindPoint>,
    /// Whether a rewind starts even if it cannot restore some files.
    pub allows_incomplete_rewind: bool,
    /// Set if the run is a retest, which collects no results.
    pub(crate) retest: Option<Box<RetestPlan>>,
    /// Set if the run is a rerun, which reads no file, variable or credential of the host.
    pub(crate) rerun: Option<Arc<RerunSetup>>,
    /// The value of `ALIBI_CLONE` in the sandbox.
    pub(crate) clone_number: Option<usize>,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// If true, `command` runs only when a client requests it; see [`Sandbox`](crate::Sandbox).
    pub accepts_requests: bool,
    /// If true, the manifest's mounts are empty directories, so that a checkpoint can be saved.
    pub omits_mounts: bool,
    /// An image name or source that overrides the manifest's.
    pub image: Option<String>,
    /// The host directory of each of the manifest's mounts.
    pub mounts: BTreeMap<String, PathBuf>,
    /// If set, the command sets up an image, and its root filesystem is written to this tar file.
    pub layer_path: Option<PathBuf>,
    /// A unique name for the run.
    pub name: Option<String>,
    /// Trace files to record besides those of known agents: absolute, under `~/`, or relative to
    /// the workspace.
    pub traces: Vec<String>,
    pub limits: RunLimits,
    /// The ports on the host's loopback to forward into the sandbox.
    pub published_ports: Vec<PortMapping>,
    /// Whether to record every system call.
    pub records_syscalls: bool,
    /// Is recorded in the plan. The caller analyzes the run, and sends `PauseOnFinding`.
    pub pause_on: Option<alibi_schemas::Severity>,
    /// An SSH key that signs the run instead of the store's key.
    pub signing_key: Option<PathBuf>,
    /// If `None`, the standard streams are pipes.
    pub terminal: Option<TerminalRequest>,
    /// A guest kernel other than the default: a file, or `debian:SUITE`.
    pub kernel: Option<PathBuf>,
    /// If `None`, Firecracker where it is usable, and otherwise QEMU.
    pub backend: Option<BackendName>,
    /// Whether to boot a machine instead of restoring a template.
    pub is_cold_boot: bool,
    /// If `None`, KVM where it is usable, and otherwise emulation.
    pub accelerator: Option<Accelerator>,
    /// The timeout for the guest's handshake.
    pub boot_timeout: Duration,
}

/// The pseudo-terminal that a command gets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TerminalRequest {
    pub terminal: TerminalSpec,
    /// The value of `TERM`.
    pub terminal_type: String,
}

impl Request {
    /// The default of `boot_timeout`.
    pub const BOOT_TIMEOUT: Duration = Duration::from_secs(45);
    /// The range of `boot_timeout` that a user can select, in seconds.
    pub const BOOT_TIMEOUT_SECONDS: std::ops::RangeInclusive<u64> = 1..=3600;

    /// Returns the timeout for a VM that a command without `--boot-timeout` starts.
    pub(crate) fn read_boot_timeout() -> Result<Duration> {
        let Ok(value) = std::env::var("ALIBI_BOOT_TIMEOUT") else { return Ok(Self::BOOT_TIMEOUT) };
        let seconds =
            value.parse().ok().filter(|seconds| Self::BOOT_TIMEOUT_SECONDS.contains(seconds));
        seconds.map(Duration::from_secs).ok_or(Error::InvalidBootTimeout(value))
    }

    /// Returns a run without a manifest: a writable copy of `directory`, any program, the default
    /// limits and no network.
    pub fn in_folder(directory: &Path) -> Result<Self> {
        Ok(Self::new(None, Policy::without_manifest(), fs_err::canonicalize(directory)?))
    }

    /// Returns a run under `manifest`. It starts only if a trusted key has signed the manifest.
    pub fn under(manifest: ManifestFile) -> Self {
        let policy = manifest.policy.clone();
        let directory = manifest.directory().into();
        Self::new(Some(manifest), policy, directory)
    }

    /// Returns a run that starts from the memory and disk of `checkpoint`, on the same kind of
    /// machine. It uses the manifest file's current content, in which only hosts and `allow` lists
    /// may differ.
    pub fn clone_of(checkpoint: Arc<Checkpoint>) -> Result<Self> {
        let description = &checkpoint.description;
        let mut manifest = None;
        let mut policy = Policy::without_manifest();
        if let Some(saved_manifest) = &description.manifest {
            let current_manifest = ManifestFile::read(&unescape_path(&saved_manifest.path))?;
            let saved_policy =
                Policy::parse(MANIFEST_FILE_NAME, &unescape_bytes(&saved_manifest.text))?;
            if let Err(change) = saved_policy.check_live_update(&current_manifest.policy) {
                let reason = format!("its manifest's `{}` has changed", change.key);
                return Err(checkpoint.build_unusable_error(&reason));
            }
            policy = current_manifest.policy.clone();
            manifest = Some(current_manifest);
        }
        let mut request = Self::new(manifest, policy, unescape_path(&description.workspace.source));
        request.limits = RunLimits { time_ms: request.limits.time_ms, ..description.limits };
        request.records_syscalls = description.syscalls;
        if let Some(record) =
            description.manifest.as_ref().and_then(|saved| saved.personal.as_ref())
        {
            let (setup, policy) = restore_personal_setup(record, &request.policy)?
                .ok_or_else(|| checkpoint.build_unusable_error("the personal file has changed"))?;
            request.personal = Some(setup);
            request.policy = policy;
        }
        request.parent = Some(checkpoint);
        Ok(request)
    }

    /// A run that is cold-booted from `state`, on the same kind of machine. `policy` is not checked
    /// against a signature, so it must be derived from the manifest of the run that left `state`.
    pub(crate) fn from_kept_state(state: Arc<KeptState>, policy: Policy) -> Self {
        let (backend, accelerator) = parse_vm_backend(&state.plan.machine);
        let workspace = unescape_path(&state.plan.workspace.source);
        let kernel = state.metadata.kernel.as_deref().map(unescape_path);
        Self {
            backend: Some(backend),
            accelerator,
            kernel: kernel.filter(|path| path.exists()),
            limits: state.plan.limits,
            kept_state: Some(state),
            ..Self::new(None, policy, workspace)
        }
    }

    pub(crate) fn new(manifest: Option<ManifestFile>, policy: Policy, workspace: PathBuf) -> Self {
        let declared_manifest = policy.manifest();
        Self {
            command: declared_manifest.command.iter().map(Into::into).collect(),
            traces: declared_manifest.traces.iter().map(ToString::to_string).collect(),
            limits: declared_manifest.limits.into(),
            manifest,
            policy,
            workspace,
            personal: None,
            parent: None,
            base_image: None,
            kept_state: None,
            continued_run: None,
            rewind: None,
            allows_incomplete_rewind: false,
            retest: None,
            rerun: None,
            clone_number: None,
            accepts_requests: false,
            omits_mounts: false,
            image: None,
            mounts: BTreeMap::new(),
            layer_path: None,
            name: None,
            published_ports: Vec::new(),
            records_syscalls: false,
            pause_on: None,
            signing_key: None,
            terminal: None,
            kernel: None,
            backend: None,
            is_cold_boot: false,
            accelerator: None,
            boot_timeout: Self::BOOT_TIMEOUT,
        }
    }

    pub fn manifest(&self) -> Option<&ManifestFile> {
        self.manifest.as_ref()
    }

    /// Whether a personal file can be added: the run has a manifest, and is not a clone.
    pub fn accepts_personal_file(&self) -> bool {
        self.manifest.is_some() && self.parent.is_none() && self.personal.is_none()
    }

    /// Adds the files, variables and rules of `file`, if [`Self::accepts_personal_file`]. The run
    /// starts only if `file` is approved.
    pub fn add_personal_file(&mut self, file: PersonalFile) -> Result<()> {
        if self.accepts_personal_file() {
            let (setup, policy) = build_personal_setup(file, &self.policy, &self.workspace)?;
            self.personal = Some(setup);
            self.policy = policy;
        }
        Ok(())
    }

    /// What the personal file adds. A set-up run gets none of it, because its image is shared.
    pub fn personal(&self) -> Option<&PersonalSetup> {
        self.personal.as_deref().filter(|_| !self.policy.is_setup())
    }

    /// The policy that the run enforces.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Returns the requested backend and accelerator. A clone uses those of its checkpoint.
    pub(crate) fn select_backend(&self) -> (Option<BackendName>, Option<Accelerator>) {
        let Some(parent) = &self.parent else { return (self.backend, self.accelerator) };
        let (backend, accelerator) = parent.select_backend();
        (Some(backend), accelerator)
    }

    /// Returns an error that would make every clone fail. The checkpoint caches the verified digest
    /// and the resolved credentials.
    pub(crate) fn check_cloneable(&self, store: &RunStore) -> Result<()> {
        self.verify_manifest(store)?;
        if let Some(parent) = &self.parent {
            parent.load_verified()?;
            parent.resolve_clone_credentials(&self.policy, &self.workspace)?;
        }
        Ok(())
    }

    /// Returns `NotSigned` if there is a manifest and no trusted key has signed it.
    pub(crate) fn verify_manifest(&self, store: &RunStore) -> Result<Option<SignedManifest>> {
        if let Some(rerun) = &self.rerun {
            return Ok(rerun.manifest.clone());
        }
        let mut mounts = BTreeMap::new();
        for (name, directory) in &self.mounts {
            let directory = path::absolute(directory).with_path("resolve", directory)?;
            mounts.insert(name.clone(), escape_path(&directory));
        }
        let Some(manifest) = &self.manifest else { return Ok(self.describe_derived_manifest()) };
        let signed_manifest = manifest.verify_signature(store, &self.policy)?;
        let personal =
            self.personal().map(|setup| verify_personal_setup(store, setup)).transpose()?;
        Ok(Some(SignedManifest { mounts, personal, ..signed_manifest }))
    }

    /// Returns `None` unless the run starts from the kept state of a run that had a manifest.
    fn describe_derived_manifest(&self) -> Option<SignedManifest> {
        let capabilities = self.policy.manifest().capabilities.iter();
        Some(SignedManifest {
            text: escape_bytes(self.policy.bytes()),
            capabilities: capabilities.map(ToString::to_string).collect(),
            personal: None,
            ..self.kept_state.as_ref()?.plan.manifest.clone()?
        })
    }

    /// Checks the command, the limits, and the options that a checkpoint determines.
    pub(crate) fn validate(&self) -> Result<()> {
        if self.command.is_empty() && !self.accepts_requests {
            return Err(Error::NoCommand);
        }
        if self.continued_run.is_some() && self.image.is_some() {
            return Err(Error::FixedByContinuedRun);
        }
        if let Some(parent) = &self.parent {
            let limits = &parent.description.limits;
            let (parent_backend, _) = parent.select_backend();
            let differences = [
                ("backend", self.backend.is_some_and(|backend| backend != parent_backend)),
                ("processors", self.limits.cpus != limits.cpus),
                ("memory", self.limits.memory != limits.memory),
                ("disk", self.limits.disk != limits.disk),
                ("image", self.image.is_some()),
                ("mounts", !self.mounts.is_empty()),
                ("recording of system calls", self.records_syscalls != parent.description.syscalls),
            ];
            if let Some((option, _)) = differences.into_iter().find(|(_, differs)| *differs) {
                return Err(Error::FixedByCheckpoint(option));
            }
        }
        Ok(check_limits(&self.limits)?)
    }

    /// The image directories that the command may change. Empty unless it sets up an image.
    pub(crate) fn setup_directories(&self) -> &[&str] {
        if self.layer_path.is_some() { &SETUP_DIRECTORIES } else { &[] }
    }

    /// Returns `None` unless the manifest has the `memory` capability.
    pub(crate) fn resolve_memory_paths(&self, store: &RunStore) -> Option<MemoryPaths> {
        let config = self.policy.manifest().memory.as_ref()?;
        Some(MemoryPaths {
            sandbox_path: config.path.resolve_in(&self.policy.user().home, WORKSPACE),
            host_path: match &self.rerun {
                // A rerun neither reads nor saves the memory directory.
                Some(_) => PathBuf::new(),
                None => self.manifest.as_ref()?.get_memory_path(store)?,
            },
        })
    }

    /// Returns the glob patterns of all trace files to record.
    pub(crate) fn build_trace_patterns(&self) -> Vec<String> {
        // The traces on a retest's drive belong to the run that it tests.
        if self.retest.is_some() {
            return Vec::new();
        } else if let Some(rerun) = &self.rerun {
            return rerun.traces.clone();
        }
        let home = &self.policy.user().home;
        let mut patterns = Vec::new();
        for trace_path in &self.traces {
            let path = match trace_path.strip_prefix("~/") {
                Some(relative_path) => Path::new(home).join(relative_path),
                None => Path::new(WORKSPACE).join(trace_path),
            };
            let normalized_path = PathBuf::from_iter(path.components());
            patterns.push(glob::Pattern::escape(&normalized_path.to_string_lossy()));
        }
        patterns.extend(
            TRACE_LOCATIONS.iter().filter_map(|location| location.format_default_pattern(home)),
        );
        patterns
    }

    /// Returns the manifest's `[env]`, with each host variable replaced by its value.
    pub(crate) fn resolve_variables(&self) -> Result<EnvironmentVariables> {
        if let Some(rerun) = &self.rerun {
            return Ok(rerun.variables.clone());
        }
        let mut variables = EnvironmentVariables::new();
        for (name, value) in &self.policy.manifest().env {
            let value = match value {
                EnvValue::Literal(value) => value.clone(),
                EnvValue::Host(host_name) => {
                    env::var(host_name).map_err(|_| Error::VariableNotSet(host_name.clone()))?
                }
            };
            variables.insert(name.clone(), value);
        }
        Ok(variables)
    }
}
