//! The run process's side of the published ports.
//!
//! ```text
//! client -TCP-> listener -> connection -> tunnel -HTTP/2-> the guest's forwarder -TCP-> server
//! ```
//!
//! One thread forwards all connections, on a stream of its own, so their data never passes through
//! the session. It sends the session only what must be recorded.

mod connection;
mod listener;
mod publisher;
mod session_queue;
mod tunnel;

pub(crate) use listener::{HostListener, bind_host_listeners};
pub(crate) use publisher::PortPublisher;
pub(crate) use session_queue::PortMessage;
