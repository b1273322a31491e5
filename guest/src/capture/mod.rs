//! Captures each version of a file that the workload writes, and identifies each program that it
//! executes.
//!
//! A version is read when its writer closes the file. The fanotify event holds the file open, so a
//! deletion loses no content. Opening or truncating a modified file blocks until the supervisor has
//! handled all earlier events, so an overwrite loses none either.
//!
//! A version that exceeds the limits is copied only when it is about to be destroyed. A file that
//! stays open is sampled between the agent's tool calls.

mod execs;
mod file_capture;
mod limits;
mod operations;
mod samples;
mod streamer;
mod throttle;
mod transfer;
mod truncation;
mod unstored;
mod versions;
mod watcher;
mod writers;

pub use file_capture::{CaptureSink, FileCapture};
pub use truncation::TruncationListener;
