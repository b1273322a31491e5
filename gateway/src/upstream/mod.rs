//! Connections to real servers. Each entry point requires a permit from the policy.

mod client;
mod dial;
mod pool;
mod resolver;
mod sender;
mod tls;

pub use client::UpstreamClient;
pub use dial::{DialObserver, Dialer};
pub use resolver::{NameResolver, SystemResolver};
