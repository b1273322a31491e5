//! Collects commits from a sandbox's git directory into a run's record, and imports them from there
//! into the host's repository.

mod collect;
mod graft;
mod import;
mod record;
mod staging;
mod translate;
mod verify;

pub use self::collect::{collect_commits, is_collected_path};
pub use self::import::{BranchStatus, ImportOptions, ImportedBranch, import_commits};
pub use self::record::{BASELINE_FILE, CommitBaseline, CommitSet};
pub use self::translate::CommitIdMap;
