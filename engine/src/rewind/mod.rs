//! Goes back to an earlier point of a run. docs/rewind.md is the manual.
//!
//! A rewind starts from a copy of the run's final scratch drive, and undoes each change after the
//! point. Files that did not change again, such as installed dependencies, then cost nothing.

mod changes;
mod conversation;
mod effects;
mod history;
mod restore;
mod source;

pub use changes::{PointResults, compute_results_at};
pub(crate) use source::RewindSource;
