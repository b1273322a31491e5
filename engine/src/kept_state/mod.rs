//! The drives of ended runs, kept in `$ALIBI_CACHE/states/RUN_ID/` so that a later run can start
//! from a run's final filesystem: its workspace, home directory and installed dependencies.
//!
//! Keeping a state renames a directory. A run that starts from one writes to a private copy of the
//! scratch drive, except that a continuation takes a large drive over.

mod eviction;
mod inputs;
mod state;
mod taken_drive;
mod unapplied;

pub use eviction::{
    KeptStateUsage, clear_kept_states, evict_kept_states, measure_kept_states, read_max_state_bytes,
};
pub(crate) use inputs::KeptInputs;
pub(crate) use state::{FinalState, find_exclusion, keep_state};
pub use state::{KeptState, MissingState, remove_kept_state};
pub(crate) use taken_drive::TakenDrive;
