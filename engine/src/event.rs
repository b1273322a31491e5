//! The events that other threads send to a session's event loop.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use alibi_gateway::FromGateway;
use alibi_schemas::approval::ApprovalDecision;
use alibi_schemas::wire::{JobId, ToHost};
use alibi_schemas::{OutputStream, SignedManifest};

use crate::channel::ChannelError;
use crate::protocol::{
    ControlCommand, PortRequest, PortResponse, SandboxRequest, SandboxResponse, UserCommand,
    UserJobInput, UserJobOutput, WorkspaceOperation, WorkspaceProgress,
};

pub enum SessionEvent {
    Guest(Result<ToHost, ChannelError>),
    HostProbes(Result<ToHost, ChannelError>),
    Gateway(Result<FromGateway, ChannelError>),
    Client(ClientEvent),
}

/// An event from a control client or a standard stream. Handling one can send a message to the
/// guest, so these events are deferred during a checkpoint.
pub enum ClientEvent {
    Control(ControlCommand),
    SetPolicy(Box<PolicyUpdate>),
    /// `response_sender` receives whether the request `id` was held.
    Decide {
        id: String,
        decision: ApprovalDecision,
        response_sender: Sender<bool>,
    },
    Request(Box<PendingRequest>),
    Port(PortRequest, Sender<PortResponse>),
    /// A control client's socket, and the sandbox's port to connect it to.
    ConnectToPort(UnixStream, u16),
    /// Only wakes the session, which reads that queue after every event.
    PortMessagesQueued,
    /// Only wakes the session, which polls for the results of upload searches after every event.
    UploadSearched,
    UserJob(JobId, UserJobEvent),
    Workspace(PendingOperation),
    /// Empty at the end of standard input.
    Stdin(Vec<u8>),
    OutputWritten {
        stream: OutputStream,
        byte_count: usize,
    },
    OutputClosed(OutputStream),
}

impl From<ClientEvent> for SessionEvent {
    fn from(event: ClientEvent) -> Self {
        Self::Client(event)
    }
}

/// A signed manifest whose network rules replace those of a live run.
pub struct PolicyUpdate {
    pub manifest: SignedManifest,
    /// Receives `None`, or the reason for a rejection.
    pub response_sender: Sender<Option<String>>,
}

/// An event of one `alibi exec` connection.
pub enum UserJobEvent {
    Start(Box<UserCommand>, Sender<UserJobOutput>),
    Input(UserJobInput),
    /// This number of bytes has been written to the client's socket.
    OutputWritten(OutputStream, usize),
    Disconnected,
}

/// An operation on the live workspace that has not started yet.
pub struct PendingOperation {
    pub operation: WorkspaceOperation,
    pub progress_sender: Sender<WorkspaceProgress>,
}

/// A sandbox request that has not been handled yet.
pub struct PendingRequest {
    pub request: SandboxRequest,
    /// The file content of a `Put`.
    pub body: Vec<u8>,
    pub client: ClientHandle,
}

/// The session's connection to the client of one sandbox request.
pub struct ClientHandle {
    pub response_sender: Sender<SandboxResponse>,
    /// Set when the client disconnects or cancels the request.
    pub cancellation_flag: Arc<AtomicBool>,
}

impl ClientHandle {
    /// Returns the client handle and the receiver of its responses.
    pub fn new() -> (Self, Receiver<SandboxResponse>) {
        let (response_sender, responses) = mpsc::channel();
        (Self { response_sender, cancellation_flag: Arc::default() }, responses)
    }

    /// Discards `response` if the client has disconnected.
    pub fn send_response(&self, response: SandboxResponse) {
        let _ = self.response_sender.send(response);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancellation_flag.load(Ordering::Relaxed)
    }
}
