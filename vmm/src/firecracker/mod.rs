//! The Firecracker backend, which needs KVM.
//!
//! Firecracker opens drives and sockets by path, and a snapshot stores those paths. So each VM has
//! its own working directory, in which fixed names link to its files. The links are removed once
//! the files are open. The directory remains, because Firecracker writes snapshots to it.

mod api;
mod backend;
mod sockets;

pub use backend::Firecracker;
