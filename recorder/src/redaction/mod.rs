//! A run without its credentials: as a redacting reader for reports, and as a sealed copy for
//! bundles.

mod copy;
mod edits;
mod packs;
mod responses;
mod strings;
mod trace_files;

pub use copy::{CopySigner, RedactedCopy, are_signers_trusted};
pub use edits::{PackEdits, reverse_hash};
pub use strings::redact_event;
