//! A client's requests to a sandbox, and the run process's responses.

use std::time::Duration;

use alibi_schemas::text::format_count;
use alibi_schemas::{OutputStream, ProcessExit};
use bytesize::ByteSize;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::likely_secret::LikelySecret;
use super::output::CapturedOutput;

/// The limit on the `exec`, `put` and `get` requests in progress in one sandbox.
pub const MAX_CONCURRENT_REQUEST_COUNT: usize = 64;

/// A command to run in a sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exec {
    /// The script for `sh -c`. If `None`, the manifest's `command` runs.
    pub command: Option<String>,
    /// Absolute, under `~/`, or relative to the workspace, which is the default.
    pub cwd: Option<String>,
    /// The command's complete standard input.
    #[serde(with = "serde_bytes")]
    pub input: Vec<u8>,
    /// When this timeout expires, the command and its descendants are killed. The sandbox keeps
    /// running.
    pub timeout: Option<Duration>,
    /// The maximum number of bytes returned from each output stream. The record has the complete
    /// output.
    pub max_output_bytes: usize,
}

impl Exec {
    pub const MAX_INPUT_BYTES: usize = 4 << 20;
    pub const MAX_OUTPUT_BYTES: usize = 1 << 20;
    /// The limit on both output streams together, for a client that streams them.
    pub const MAX_STREAMED_BYTES: usize = 64 << 20;
    /// The kernel's limit on one argument, without its terminating NUL.
    pub(crate) const MAX_COMMAND_BYTES: usize = (128 << 10) - 1;

    /// Runs `script` with `sh -c`.
    pub fn shell(script: impl Into<String>) -> Self {
        Self { command: Some(script.into()), ..Self::default() }
    }
}

impl Default for Exec {
    fn default() -> Self {
        Self {
            command: None,
            cwd: None,
            input: Vec::new(),
            timeout: None,
            max_output_bytes: 32 << 10,
        }
    }
}

/// The exit status and output of an [`Exec`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExecResult {
    pub exit: ProcessExit,
    pub timed_out: bool,
    pub stdout: CapturedOutput,
    pub stderr: CapturedOutput,
}

impl ExecResult {
    pub fn is_success(&self) -> bool {
        self.exit == ProcessExit::Code(0)
    }
}

/// The options for saving a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saving {
    /// The same syntax as a run's name.
    pub name: Option<String>,
    /// The time until the checkpoint expires.
    pub lifetime: Duration,
    /// The names of the [`LikelySecret`]s that the checkpoint may contain, or glob patterns.
    pub allowed_secrets: Vec<String>,
}

impl Default for Saving {
    fn default() -> Self {
        Self { name: None, lifetime: Duration::from_hours(7 * 24), allowed_secrets: Vec::new() }
    }
}

#[derive(Serialize, Deserialize)]
pub enum SandboxRequest {
    Exec {
        exec: Exec,
        /// Whether the client requested `SandboxResponse::Output` messages.
        is_streamed: bool,
    },
    /// Part of the content of the following `Put`.
    FileChunk(ByteBuf),
    Put {
        path: String,
        is_executable: bool,
    },
    Get {
        path: String,
        max_bytes: u64,
    },
    Checkpoint(Saving),
    Destroy {
        summary: Option<String>,
    },
}

/// `Output` and `FileChunk` are partial responses. Each other variant completes the request.
#[derive(Debug, Serialize, Deserialize)]
pub enum SandboxResponse {
    Output(OutputStream, ByteBuf),
    FileChunk(ByteBuf),
    Executed(ExecResult),
    CheckpointSaved { checkpoint_id: String },
    Completed,
    Failed(SandboxError),
}

/// Why a sandbox request failed. Except after `Ended`, the sandbox keeps running.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum SandboxError {
    #[error("that run is not a sandbox, so it does not accept exec, put, get or destroy requests")]
    NotASandbox,
    #[error("the sandbox has ended")]
    Ended,
    #[error(
        "the sandbox is busy: it allows {MAX_CONCURRENT_REQUEST_COUNT} concurrent requests, and no \
         checkpoint during a file transfer or another checkpoint"
    )]
    Busy,
    #[error("the sandbox is paused")]
    Paused,
    #[error(
        "the manifest does not grant `shell`, so only its own `command` can run, in the workspace"
    )]
    NoShell,
    #[error("no command was given, and the manifest has no `command`")]
    NoCommand,
    /// Has the errno of the failed spawn.
    #[error("cannot start the command: {}", match Errno::from_raw(*.0) {
        Errno::ENOENT => "its program or its working directory does not exist in the sandbox",
        errno => errno.desc(),
    })]
    NotStarted(i32),
    #[error("{0} is not among the manifest's `artifacts`")]
    NotAnArtifact(String),
    #[error("{path} is read-only, by the rule `{rule}`")]
    ReadOnly { path: String, rule: String },
    #[error("{0} belongs to a mount, and a mount's content cannot be copied out of the sandbox")]
    Mounted(String),
    #[error("{path}: {}", match Errno::from_raw(*errno) {
        Errno::ELOOP => "the path contains a symbolic link",
        Errno::EINVAL | Errno::ENXIO => "not a regular file",
        errno => errno.desc(),
    })]
    File { path: String, errno: i32 },
    #[error("{subject} is over the limit of {}", ByteSize(*max_bytes))]
    TooLarge { subject: String, max_bytes: u64 },
    #[error("the host backend does not support checkpoints: it has no machine to save")]
    HostBackendUnsupported,
    #[error(
        "cannot checkpoint a run that has a mount bound: its memory may contain the mount's data"
    )]
    HasMounts,
    #[error("cannot checkpoint a run that has a database: the checkpoint would not include it")]
    HasDatabase,
    #[error(
        "cannot checkpoint a run that sets up an image: its processes would continue under a \
         different policy"
    )]
    IsSetupRun,
    #[error(
        "the checkpoint would contain {}: {}",
        format_count(.0.len(), "likely secret"),
        LikelySecret::format_list(.0)
    )]
    ContainsSecrets(Vec<LikelySecret>),
    #[error("cannot save the checkpoint: {0}")]
    CheckpointFailed(String),
}

impl SandboxError {
    /// Returns `TooLarge` for `subject` if `byte_count` exceeds `max_bytes`.
    pub(crate) fn check_size(
        subject: &str,
        byte_count: usize,
        max_bytes: usize,
    ) -> Result<(), Self> {
        if byte_count > max_bytes {
            return Err(Self::TooLarge { subject: subject.into(), max_bytes: max_bytes as u64 });
        }
        Ok(())
    }
}
