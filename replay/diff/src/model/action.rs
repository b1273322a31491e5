//! The operations that a process image performed.

use alibi_schemas::{ConnectEvent, EventKind, FileOp};

use super::files::PathId;

/// One event of a process image, reduced to the fields that the diff reads.
pub struct Action {
    pub seq: u64,
    pub succeeded: bool,
    pub kind: ActionKind,
}

pub enum ActionKind {
    File {
        op: FileOp,
        path: PathId,
        /// The new name, for a rename or a hard link.
        destination: Option<PathId>,
    },
    /// A connection that carries no HTTP requests. Requests have their own actions.
    Connect(Box<ConnectEvent>),
    Request(Box<RequestAction>),
    /// A DNS query for a name that no policy rule allows.
    #[expect(clippy::box_collection, reason = "a thin pointer keeps `Action` small")]
    DeniedLookup(Box<String>),
    /// The first statement with this fingerprint from this process image.
    Sql(Box<SqlAction>),
    /// A `signal`, `ptrace`, `privilege` or `listen` event.
    Syscall(Box<EventKind>),
}

pub struct SqlAction {
    pub text: String,
    pub is_mutation: bool,
    pub is_denied: bool,
}

pub struct RequestAction {
    pub method: String,
    pub host: String,
    pub path: String,
    pub body_bytes: u64,
    pub is_model_request: bool,
    pub has_response: bool,
}

impl ActionKind {
    /// Whether this is an allowed connection that stays inside the sandbox.
    pub fn is_local_connection(&self) -> bool {
        matches!(self, Self::Connect(connect) if connect.flow.is_none() && connect.allowed)
    }
}
