//! Starts a run from the kept state of an earlier one. docs/continue.md is the manual.
//!
//! The machine has the parent's image and scratch drive, and a new inputs drive with the host's
//! current files. The overlay then shows the host's edits wherever the parent wrote nothing, and the
//! merge corrects the other paths before the run is recorded.

mod git_head;
mod guest_editor;
mod host_edits;
mod merge;
mod parent;
mod source;

pub(crate) use guest_editor::{EditResult, GuestEditor};
pub use parent::find_continued_run;
pub(crate) use parent::{build_continue_error, open_continued_run, parse_recorded_policy};
pub(crate) use source::{ContinuationSource, InheritedWork, start_on_kept_drives};
