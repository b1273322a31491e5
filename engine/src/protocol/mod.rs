//! The messages on a run's control socket, between a client and the run process.

mod control;
mod likely_secret;
mod output;
mod ports;
mod sandbox;
mod user_job;
mod workspace;

pub use control::ControlCommand;
pub(crate) use control::{ControlRequest, build_socket_address, is_same_user};
pub use likely_secret::LikelySecret;
pub use output::CapturedOutput;
pub use ports::PortError;
pub(crate) use ports::{MAX_PUBLISHED_PORT_COUNT, PortRequest, PortResponse};
pub use sandbox::{Exec, ExecResult, SandboxError, Saving};
pub(crate) use sandbox::{MAX_CONCURRENT_REQUEST_COUNT, SandboxRequest, SandboxResponse};
pub use user_job::UserCommand;
pub(crate) use user_job::{UserJobInput, UserJobOutput};
pub use workspace::{SyncOptions, SyncReportEntry};
pub(crate) use workspace::{WorkspaceOperation, WorkspaceProgress};
