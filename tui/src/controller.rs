//! The operations that the TUI delegates to its caller. The TUI itself only reads runs.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use alibi_policy::PermissionSummary;
use alibi_recorder::RunDirectory;
use alibi_schemas::approval::ApprovalDecision;
use alibi_schemas::{PortMapping, WindowSize};

/// Starts and controls runs. Each error is a user-facing message with the cause and a fix.
pub trait RunController: Send + Sync {
    /// Lists the manifests, presets and checkpoints available in the working directory. The list
    /// must not be empty.
    fn list_launch_sources(&self) -> Vec<LaunchSource>;
    fn load_launch_source(&self, manifest_path: &Path) -> LaunchSource;
    /// Returns the source that continues the ended `run`.
    fn load_continuation_source(&self, _run: &RunDirectory) -> Result<LaunchSource, String> {
        Err("this interface cannot continue a run".into())
    }
    /// Returns the source that rewinds the ended `run`. It can block while it analyzes the run.
    fn load_rewind_source(
        &self,
        _run: &RunDirectory,
        _request: &RewindRequest,
    ) -> Result<RewindSource, String> {
        Err("this interface cannot rewind a run".into())
    }
    fn send_command(&self, run: &RunDirectory, command: ControllerCommand) -> Result<(), String>;
    /// Reports that a user is watching `run`, and can be asked about requests that no rule covers.
    fn renew_attachment(&self, _run: &RunDirectory) {}
    /// Blocks until `command` has finished, and returns its report. A shell uses the terminal.
    fn run_workspace_command(
        &self,
        run: &RunDirectory,
        command: WorkspaceCommand,
    ) -> Result<String, String>;
    /// Returns the network rule that would allow the request denied in event `seq`.
    fn suggest_rule(&self, run: &RunDirectory, seq: u64) -> Result<String, String>;
}

/// A command for a live run.
#[derive(Clone, Debug, PartialEq)]
pub enum ControllerCommand {
    Pause,
    Resume,
    Kill,
    PublishPort(PortMapping),
    /// Publishes this port on the host's port of the same number, or else on a free one.
    PublishOnAnyPort(u16),
    /// Has the host port.
    UnpublishPort(u16),
    /// Writes these bytes to the run's terminal.
    SendInput(Vec<u8>),
    Resize(WindowSize),
    /// Decides the held request with this id.
    Decide(String, ApprovalDecision),
    /// Adds this TOML network rule to the run's policy.
    AddRule(String),
}

/// A command that crosses between the host and a run's workspace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkspaceCommand {
    /// Reports what `Apply` would change.
    PreviewApply,
    Apply,
    Sync,
    Shell,
}

/// The point of a run at which a new run starts.
#[derive(Clone, Debug, PartialEq)]
pub enum RewindTarget {
    /// Just before the tool call with this id.
    Call(String),
    /// Just after the event with this `seq`.
    Event(u64),
}

impl fmt::Display for RewindTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(call_id) => write!(formatter, "before call {call_id}"),
            Self::Event(seq) => write!(formatter, "at event {seq}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RewindRequest {
    pub target: RewindTarget,
    /// The agent's next prompt. With `None`, the new run has a shell instead of the agent.
    pub instruction: Option<String>,
}

pub struct RewindSource {
    pub source: LaunchSource,
    /// Whether the run's command is a shell, which then receives the keyboard.
    pub is_shell: bool,
    /// Whether the user has already approved the source's permissions.
    pub is_approved: bool,
}

/// Starts a run, reports each startup step to the callback, and returns the run's id.
type StartRunFn = dyn Fn(&LaunchForm, &mut dyn FnMut(&str)) -> Result<String, String> + Send + Sync;

/// A manifest, preset or checkpoint from which the launcher can start a run.
pub struct LaunchSource {
    pub name: String,
    pub description: String,
    /// The default command line, or an empty string.
    pub command: String,
    /// The permissions to approve, or the reason why this source is unusable.
    pub permissions: Result<PermissionSummary, String>,
    /// Approves exactly `permissions`, and starts a detached run.
    pub start: Arc<StartRunFn>,
}

/// The launcher's text fields, as typed. An empty field selects the source's default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaunchForm {
    pub command: String,
    pub name: String,
    /// Additional options for `alibi run`.
    pub options: String,
}
