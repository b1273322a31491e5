//! Handles to directories in the cache.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::SystemTime;

use fs_err as fs;
use serde::Serialize;
use tracing::warn;

use super::key::CacheEntryKind;
use super::receipt::RECEIPT_FILE;

/// A complete entry. It cannot be evicted while this handle exists.
pub struct CacheEntry<T> {
    pub directory: PathBuf,
    /// The value that the entry's creator returned.
    pub metadata: T,
    pub(super) _lock: File,
}

impl<T> CacheEntry<T> {
    /// Invalidates the entry, so that the next lookup rebuilds it.
    pub fn discard(self) {
        log_removal_failure(fs::remove_file(self.directory.join(RECEIPT_FILE)));
    }
}

/// A private directory on the cache's filesystem. It is deleted on drop or, if its process is
/// killed, when the cache is next trimmed.
pub struct WorkDirectory {
    pub path: PathBuf,
    /// The open directory, which holds an exclusive lock.
    pub handle: File,
}

impl Drop for WorkDirectory {
    fn drop(&mut self) {
        log_removal_failure(fs::remove_dir_all(&self.path));
    }
}

/// One row of [`Cache::list_entries`](super::Cache::list_entries).
#[derive(Debug, Serialize)]
pub struct CacheEntrySummary {
    #[serde(rename = "sort")]
    pub kind: CacheEntryKind,
    pub path: PathBuf,
    #[serde(rename = "bytes")]
    pub disk_bytes: u64,
    #[serde(skip)]
    pub(super) last_used: SystemTime,
}

/// A missing path is not a failure: it has been renamed, or another process has removed it.
pub fn log_removal_failure(result: io::Result<()>) {
    if let Err(error) = result
        && error.kind() != ErrorKind::NotFound
    {
        warn!(%error, "cannot remove a cache entry");
    }
}
