//! The messages of one `alibi exec` connection.

use std::ffi::OsString;

use alibi_schemas::wire::TerminalSpec;
use alibi_schemas::{OutputStream, ProcessExit, WindowSize};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::sandbox::SandboxError;

/// A command that the user runs in a live run, with the run's user, environment and confinement.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UserCommand {
    /// The program and its arguments. If empty, a shell that reads no start-up file.
    pub argv: Vec<OsString>,
    /// Absolute, under `~/`, or relative to the workspace, which is the default.
    pub cwd: Option<String>,
    /// Variables that are added to the run's, or replace them.
    pub env: Vec<(String, String)>,
    /// If `None`, the standard streams are pipes.
    pub terminal: Option<TerminalSpec>,
}

impl UserCommand {
    /// Runs `script` with `/bin/sh -c`.
    pub fn from_script(script: impl Into<OsString>) -> Self {
        Self { argv: vec!["/bin/sh".into(), "-c".into(), script.into()], ..Self::default() }
    }
}

/// A message from the client. Closing the connection kills a job that has not exited.
#[derive(Serialize, Deserialize)]
pub enum UserJobInput {
    /// Empty at the end of standard input.
    Stdin(ByteBuf),
    Resize(WindowSize),
    Signal(i32),
    Kill,
    /// The client cannot write this stream any more.
    OutputClosed(OutputStream),
}

/// A message to the client. The first is `Started` or `Failed`, and the last `Exited` or `Failed`.
#[derive(Serialize, Deserialize)]
pub enum UserJobOutput {
    Started,
    Output(OutputStream, ByteBuf),
    /// Returns this number of bytes to the window of standard input.
    InputConsumed(usize),
    Exited(ProcessExit),
    Failed(SandboxError),
}
