//! Checkpoints: saved machines from which clones start.

mod inventory;
mod secret_scanner;
mod staged;
mod store;

pub use inventory::{CheckpointInventory, LiveProcess};
pub(crate) use staged::{CheckpointContext, StagedCheckpoint};
pub(crate) use store::InheritedState;
pub use store::{Checkpoint, CheckpointDescription};
