//! The control socket has an abstract name, so it leaves no file behind. It therefore has no
//! permissions, and each end checks the other's user id.

use std::ffi::OsString;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use alibi_schemas::approval::ApprovalDecision;
use alibi_schemas::error::IoContext;
use alibi_schemas::{PauseFinding, WindowSize};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::ports::PortRequest;
use super::user_job::UserCommand;
use super::workspace::WorkspaceOperation;

/// A user's command to a live run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ControlCommand {
    /// Sends the signal with this number to the command.
    Signal(i32),
    /// Kills every process in the sandbox and ends the run.
    Stop,
    /// Sets the size of the command's terminal.
    Resize(WindowSize),
    /// Freezes the command and its descendants.
    Pause,
    Resume,
    /// Writes these bytes to the command's terminal as input.
    SendKeys(Vec<u8>),
    /// Like `Pause`, and records the finding as the cause.
    PauseOnFinding(Box<PauseFinding>),
    /// Counts a user as attached for three seconds, during which the gateway also holds requests
    /// that no rule covers.
    RenewAttachment,
}

/// The first message on a connection. The response is `None`, or the reason for a rejection.
///
/// Variants are encoded by index, and a run outlives an upgrade of alibi, so add them at the end.
#[derive(Serialize, Deserialize)]
pub enum ControlRequest {
    Command(ControlCommand),
    /// The path of a manifest. The run process verifies its signature.
    SetPolicy(OsString),
    /// A `SandboxRequest` follows, which gets `SandboxResponse` messages instead.
    Sandbox,
    /// Gets a `PortResponse` instead.
    Port(PortRequest),
    /// Connects to this port in the sandbox. The response is one byte, 0 or an errno, after which the
    /// socket carries the connection's data.
    ConnectToPort(u16),
    /// The user's decision on a held request. It is rejected if no request with `id` is held.
    Decide {
        id: String,
        decision: ApprovalDecision,
    },
    /// `UserJobInput` messages follow, and the responses are `UserJobOutput` messages.
    Exec(UserCommand),
    /// The responses are `WorkspaceProgress` messages.
    Workspace(WorkspaceOperation),
}

pub fn build_socket_address(run_id: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("alibi/{run_id}"))
        .with_context(|| format!("build the control socket address of run {run_id}"))
}

/// Returns whether the peer of `stream` has this process's effective user id.
pub fn is_same_user(stream: &UnixStream) -> bool {
    getsockopt(stream, sockopt::PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}
