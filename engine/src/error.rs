use std::path::{Path, PathBuf};
use std::{fmt, io};

use alibi_schemas::error::is_storage_full;
use alibi_vmm::Machine;
use serde::{Deserialize, Serialize};

use crate::channel::ChannelError;
use crate::protocol::SandboxError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error, strum::EnumDiscriminants)]
#[strum_discriminants(name(ErrorKind), derive(Serialize, Deserialize))]
#[strum_discriminants(doc = "The variant of an [`Error`], without its fields.")]
pub enum Error {
    #[error(transparent)]
    Vmm(#[from] alibi_vmm::Error),
    #[error(transparent)]
    Store(#[from] alibi_recorder::Error),
    #[error("cannot find the home directory")]
    HomeNotFound,
    #[error("ALIBI_CACHE_SIZE is not a size: {0}")]
    InvalidCacheSize(String),
    #[error("ALIBI_BOOT_TIMEOUT is not a number of seconds from 1 to 3600: {0:?}")]
    InvalidBootTimeout(String),
    #[error("ALIBI_STATE_SIZE is not a size: {0}")]
    InvalidStateSize(String),
    #[error(transparent)]
    Image(#[from] alibi_image::Error),
    #[error(transparent)]
    Manifest(#[from] alibi_policy::Error),
    #[error(transparent)]
    OutOfRange(#[from] alibi_policy::LimitRangeError),
    #[error(transparent)]
    Source(#[from] alibi_policy::SourceError),
    #[error(transparent)]
    Secret(#[from] alibi_gateway::CredentialError),
    #[error(transparent)]
    Database(#[from] alibi_database::Error),
    #[error("the gateway failed: {0}")]
    Gateway(String),
    #[error("cannot confine the gateway, which holds the credentials: {0}")]
    GatewayJail(String),
    #[error("that run has no gateway")]
    NoGateway,
    #[error("that run is not live")]
    NotLive,
    #[error(transparent)]
    Port(#[from] crate::protocol::PortError),
    #[error("that run has no terminal")]
    NoTerminal,
    #[error("the run ended before the command exited")]
    RunEndedDuringExec,
    #[error("cannot access the live run's workspace: {0}")]
    LiveWorkspace(String),
    #[error("event {0} is not a network denial that a new rule could allow")]
    NoRuleForEvent(u64),
    #[error("no request with the id `{0}` is waiting for approval")]
    RequestNotHeld(String),
    #[error("the network rules of a set-up run cannot change while it runs")]
    SetupPolicyImmutable,
    #[error("the run's policy was not updated: {0}")]
    PolicyUpdateRejected(String),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error("the sandbox ended before its command exited: {0}")]
    SandboxEnded(String),
    #[error("`{0}` is not the name or id of exactly one checkpoint")]
    CheckpointNotFound(String),
    #[error("`{0}` is not a valid checkpoint name")]
    InvalidCheckpointName(String),
    #[error("a checkpoint named `{0}` exists already")]
    CheckpointNameTaken(String),
    #[error("the checkpoint {label} cannot be used: {reason}")]
    UnusableCheckpoint { label: String, reason: String },
    #[error("a clone's {0} cannot differ from its checkpoint's")]
    FixedByCheckpoint(&'static str),
    #[error("cannot continue the run {label}: {problem}")]
    NotContinuable { label: String, problem: ContinueProblem },
    #[error("cannot rewind the run {label}: {problem}")]
    NotRewindable { label: String, problem: ContinueProblem },
    #[error("the state at that point cannot be restored exactly: {}", .0.join("; "))]
    IncompleteRewind(Vec<String>),
    #[error(transparent)]
    ConversationCut(alibi_trace::CutError),
    #[error("a continuation cannot have another image than the run that it continues")]
    FixedByContinuedRun,
    #[error("the continued run's record lacks the content of a file that it changed")]
    ParentContentMissing,
    #[error(transparent)]
    Results(alibi_results::Error),
    #[error("cannot read the manifest {}", path.display())]
    ReadManifest { path: PathBuf, source: io::Error },
    #[error("the manifest {} has changed since it was read for this run", .0.display())]
    ManifestChanged(PathBuf),
    #[error("no trusted key has signed the current content of {}", .0.display())]
    NotSigned(PathBuf),
    #[error(transparent)]
    Personal(#[from] alibi_personal::Error),
    #[error("the personal file {} is not approved in its current form", .0.display())]
    PersonalNotApproved(PathBuf),
    /// No line of `details` contains a control character.
    #[error(
        "the manifest's set-up failed ({reason}), in `[{stage}]`{}",
        details.iter().flat_map(|line| ["\n  ", line]).collect::<String>()
    )]
    SetupFailed {
        run_id: String,
        stage: alibi_schemas::manifest::SetupStage,
        reason: String,
        details: Vec<String>,
    },
    #[error("a file in `dependencies.files` changed during the installation")]
    DependencyFilesChanged,
    #[error(transparent)]
    MirrorSettings(#[from] alibi_registries::SettingsError),
    #[error("there is no command to run")]
    NoCommand,
    #[error("the manifest's mount `{0}` is not bound")]
    MountNotBound(String),
    #[error("the manifest has no mount named `{0}`")]
    MountNotDeclared(String),
    #[error("the manifest requires the environment variable {0}, which is not set")]
    VariableNotSet(String),
    #[error("the manifest requires the host probes, but {0}")]
    HostProbesRequired(String),
    #[error("{} {reason}, so it is not copied", path.display())]
    NotCopied { path: PathBuf, reason: &'static str },
    #[error("{} is a credential's source, and would be copied into the sandbox", .0.display())]
    CredentialSourceInWorkspace(PathBuf),
    #[error("{} may hold credentials, and is in the manifest's image directory", .0.display())]
    ImageContainsSecret(PathBuf),
    #[error("cannot get `{reference}` from the repository {}: {reason}", repository.display())]
    Git { repository: PathBuf, reference: String, reason: String },
    #[error("the directory {} is too large for a workspace: it has {excess}", path.display())]
    WorkspaceTooLarge { path: PathBuf, excess: &'static str },
    #[error("the host probe helper exited unexpectedly")]
    HostProbesExited,
    #[error(
        "the run ended before its results were collected, and its drives are not in {}",
        cache.display()
    )]
    DrivesMissing { cache: PathBuf },
    #[error("cannot recover the run's results: {0}")]
    UntrustedRecovery(String),
    #[error("cannot recover the run's results")]
    RecoveryFailed(#[source] Box<Error>),
    #[error("cannot collect the results: {0}")]
    ResultsNotCollected(String),
    #[error("that run cannot be retested: {0}")]
    NotRetestable(String),
    #[error("cannot tell whether the original tests pass: {0}")]
    RetestInconclusive(String),
    #[error("that run is a retest of the run {0}, and has no results of its own")]
    RetestHasNoResults(String),
    #[error("cannot rerun the run {label}: {problem}")]
    NotRerunnable { label: String, problem: RerunProblem },
    #[error("cannot export the inputs of the run {label}: {problem}")]
    InputsNotExportable { label: String, problem: RerunProblem },
    #[error("cannot write the command's output")]
    Output(#[source] io::Error),
    #[error(transparent)]
    StartFailed(Box<StartFailure>),
    #[error(transparent)]
    Detached(Box<DetachedError>),
    /// The message names the operation and its path.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a run cannot be continued.
#[derive(Debug, thiserror::Error)]
pub enum ContinueProblem {
    #[error("it is still live")]
    Live,
    #[error("its record is damaged: {0}")]
    Damaged(String),
    #[error("it was imported, so its drives are not on this host")]
    Imported,
    #[error("it belongs to another project, {}, and not to {}", source_directory.display(), project.display())]
    OtherProject { source_directory: PathBuf, project: PathBuf },
    #[error("its files belong to the user `{0}`, which is not the manifest's first user")]
    OtherUser(String),
    #[error("the run {0} has already continued it, and has its state")]
    Continued(String),
    #[error("it has no kept state: {0}")]
    NoState(String),
    #[error("the `host` backend cannot mount a drive that a VM has written")]
    HostBackend,
}

/// Why a run cannot be rerun.
#[derive(Debug, thiserror::Error)]
pub enum RerunProblem {
    #[error("it is still live")]
    Live,
    #[error("its record is damaged: {0}")]
    Damaged(String),
    #[error("it is {0}, which has no command and inputs of its own")]
    NotATask(&'static str),
    #[error("its inputs and its image are not kept: {0}")]
    NoState(String),
    #[error("it is a bundle or an imported run, and lacks its inputs")]
    NoInputs,
    #[error("its inputs are invalid: {0}")]
    InvalidInputs(String),
    #[error("its standard input exceeded 16 MiB, and was not kept")]
    InputTooLarge,
    #[error("a request or response body was deleted, or left out of its bundle")]
    BodyDeleted,
    #[error("it started from the run {0}, whose state is gone: {1}")]
    NoParentState(String, String),
    #[error("it started from another run's disk, which a bundle cannot contain")]
    Continuation,
    #[error("its manifest is not approved on this machine")]
    NotApproved,
    #[error("the `host` backend cannot run inputs from a bundle")]
    HostBackend,
    #[error("its image `{0}` is a path on another machine, or a download that can use your logins")]
    LocalImage(String),
    #[error("it has its own image, so --image does not apply")]
    FixedImage,
    #[error("its files belong to the user `{0}`, which is not the manifest's first user")]
    OtherUser(String),
    #[error("`database.{0}` needs a server or a database that the run did not record")]
    ExternalDatabase(&'static str),
}

impl Error {
    /// The variant. For a failed start, it is the variant of the error that caused the failure.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::StartFailed(failure) => failure.error.kind(),
            Self::Detached(error) => error.kind,
            error => error.into(),
        }
    }

    /// The path of the log, if this is the error of a failed start.
    pub fn log_path(&self) -> Option<&Path> {
        match self {
            Self::StartFailed(failure) => Some(&failure.log_path),
            Self::Detached(error) => error.log_path.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn is_storage_full(&self) -> bool {
        match self {
            // A transparent variant does not expose its own error as a source.
            Self::Io(error) => is_storage_full(error),
            error => is_storage_full(error),
        }
    }
}

/// The error of a failed start, with the path of its log. It displays as `error` does.
#[derive(Debug)]
pub struct StartFailure {
    pub error: Error,
    pub log_path: PathBuf,
}

impl fmt::Display for StartFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(formatter)
    }
}

impl std::error::Error for StartFailure {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

/// The serializable form of the [`Error`] with which a detached run failed to start.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct DetachedError {
    /// `Detached` if the run process exited without reporting an error.
    pub kind: ErrorKind,
    /// The complete error chain.
    pub message: String,
    /// The suggested fix, which the run process computed from the original error.
    pub hint: Option<String>,
    #[serde(skip)]
    pub log_path: Option<PathBuf>,
}

/// An error that ends a session.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SessionError {
    /// Converting it to an [`Error`] needs the machine, for its exit status and console output.
    #[error(transparent)]
    Guest(#[from] ChannelError),
    #[error(transparent)]
    Host(#[from] Error),
}

impl SessionError {
    /// Kills `machine` if the guest disconnected or timed out.
    pub fn into_error(self, machine: &mut Machine) -> Error {
        match self {
            Self::Guest(error) => error.into_vmm_error(machine).into(),
            Self::Host(error) => error,
        }
    }
}

impl From<alibi_recorder::Error> for SessionError {
    fn from(error: alibi_recorder::Error) -> Self {
        Self::Host(error.into())
    }
}

impl From<io::Error> for SessionError {
    fn from(error: io::Error) -> Self {
        Self::Host(error.into())
    }
}

/// Returns the name of `run` in an error message.
pub(crate) fn get_run_label(run: &alibi_recorder::RunDirectory) -> String {
    run.name.clone().unwrap_or_else(|| run.id.clone())
}
