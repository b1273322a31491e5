//! Collects and syncs the workspace of a live run, in the run process.

mod guest_workspace;
mod operations;
mod sync;

pub use operations::handle_workspace_operation;
