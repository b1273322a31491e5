//! Copies a checkout's git repository into a sandbox, and imports the commits made there.
//!
//! It starts no process, so nothing that a repository configures can run. docs/git.md is the
//! manual.
//!
//! - [`Repository`] finds a checkout's git directory, and rejects one that belongs to another.
//! - [`CopyPlan`] builds a self-contained `.git` directory without secrets.
//! - [`collect_commits`] reads the new commits out of a sandbox's git directory.
//! - [`import_commits`] verifies them, and writes them to the host's repository.

mod commits;
mod config;
mod copy;
mod error;
mod files;
mod objects;
mod pack;
mod ref_storage;
mod refs;
mod reftable;
mod repository;

pub use commits::{
    BASELINE_FILE, BranchStatus, CommitBaseline, CommitIdMap, CommitSet, ImportOptions,
    ImportedBranch, collect_commits, import_commits, is_collected_path,
};
pub use copy::{
    CopyOptions, CopyPlan, EntryContent, GitDirectory, HistoryCache, MAX_STUB_BYTES, WorktreeFiles,
    is_stub,
};
pub use error::{Error, Result};
pub use repository::Repository;
