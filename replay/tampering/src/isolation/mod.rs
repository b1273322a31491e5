//! Runs the analysis in a confined child process, so that a defect in a C parser cannot crash, hang or control the
//! caller.
//!
//! The child is forked from a multi-threaded process and does not call `exec`, so it must not need a lock that another
//! thread held at the fork. The C library resets its allocator's locks, and `regex` never blocks on its cache pool.
//! Each lazy static is either initialised before the fork or used only in children.
//!
//! Code execution in the child would still let a file falsify the returned changes, and copy the caller's memory into
//! their excerpts.

mod child_process;
mod confinement;
mod supervisor;

pub use supervisor::detect_changes;
