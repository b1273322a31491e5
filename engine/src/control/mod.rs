//! Both ends of a live run's control socket.

mod client;
pub(crate) mod ports;
mod server;
mod user_job_server;
mod user_process;
mod workspace_client;

pub(crate) use client::send_sandbox_request;
pub use client::{decide_request, send_control, set_policy, wait_for_end};
pub(crate) use server::ControlServer;
pub use user_process::{UserProcess, UserProcessController};
pub use workspace_client::{WorkspaceLock, collect_live_results, sync_workspace};
