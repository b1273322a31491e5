//! Saves the content of a task's databases at points of its run, and restores one of those states.
//!
//! Replaying statements would not reproduce `now()`, `random()` or the order of concurrent commits, so
//! each state is a set of pg_dump scripts. A pack stores each distinct chunk of those scripts once.

mod index;
mod pack;
mod restore;
mod writer;

pub use index::{DatabaseHistory, HistoryEntry};
pub use restore::SavedState;
pub use writer::HistoryWriter;
