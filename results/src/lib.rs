//! A run's results: its changes, as a git patch or applied to a directory, its commits and its
//! artifacts. A run may be imported and the sandbox chose its file names, so every path is
//! untrusted. This crate never executes git. docs/results.md is the manual.

mod applied_state;
mod apply;
mod artifacts;
mod chain;
mod changes;
mod commits;
mod conflict;
mod error;
mod live_results;
mod merge;
mod missing;
mod patch;
mod path;
mod project;
mod receipts;
mod reconcile;
mod review;
mod seal;
mod skipped;
mod synced;
mod unapplied;

pub use applied_state::{AppliedState, list_applied_hashes};
pub use apply::{ApplyOptions, ApplyReport, JournalRecovery, apply_run};
pub use artifacts::{Artifact, list_artifacts, write_artifacts};
pub use chain::{ChainResults, MergeBase, find_inherited_bases};
pub use changes::{ChangeSet, list_recorded_changes};
pub use commits::{BranchStatus, CommitImport, ImportedBranch};
pub use conflict::{ApplyConflict, ConflictReason};
pub use error::{Error, Result};
pub use live_results::LiveResults;
pub use merge::{compute_similarity, merge_content, merge_with_markers};
pub use missing::{MissingFile, MissingReason};
pub use patch::{ChangeStatus, FileSummary, LineCounts};
pub use path::{TargetPath, hash_host_file};
pub use project::{find_last_run, find_worktree_root, get_source_directory};
pub use receipts::read_last_apply_time;
pub use reconcile::{FileVersion, Reconciliation, reconcile_file};
pub use review::{NoticeKind, ReviewNotice};
pub use seal::check_seal;
pub use skipped::{SkipReason, SkippedFile};
pub use synced::SyncedVersions;
pub use unapplied::has_unapplied_files;
