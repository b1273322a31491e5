//! Collects a run's results after its command has ended: the workspace's changes and commits, the
//! artifacts and the memory directory. A run's own VM and a recovery VM use the same code.

mod artifacts;
mod changes;
mod collect;
mod commits;
mod fetch;
mod layer;
mod memory;
mod mirror;
mod moves;
mod scan;
mod synced;

pub use changes::resolve_host_target;
pub use collect::{collect_live_changes, collect_results};
pub use fetch::{CollectionError, MAX_DIRECTORY_ENTRY_COUNT};
