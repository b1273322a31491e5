//! The run process's state machine. It records what the guest, the gateway and the host probes
//! send, and forwards clients' commands to the guest.
//!
//! ```text
//! Running <-> Checkpointing
//!    |  \        |     |
//!    |   v       v     |
//!    |    Stopping     |
//!    v       v         v
//!         Draining (guest, then gateway, then host probes)
//! ```

mod checkpointing;
mod client_events;
mod dispatcher;
mod event_loop;
mod guest_messages;
mod limit_tracker;
mod ports;
mod state;
#[cfg(test)]
mod tests;
mod user_jobs;
mod workspace_operations;

pub use dispatcher::CALLS_TRACE;
pub(crate) use event_loop::{FetchOutcome, Workload};
pub(crate) use state::Session;
