//! A sled cache of per-run data, so that listing and searching need not read each run.
//!
//! Every entry is derived from a run directory. sled allows one process at a time, so the catalogue
//! is opened briefly, and a process that finds it locked reads the run directories instead.

use std::collections::HashSet;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use alibi_schemas::{RunState, RunSummary};

use crate::RunDirectory;
use crate::layout::EVENTS_FILE;
use crate::private_files::lock_directory;

const CATALOGUE_DIRECTORY: &str = "catalogue";
/// The previous catalogue's location while [`retain_runs`] copies from it.
const OLD_CATALOGUE_DIRECTORY: &str = "catalogue.old";
const SUMMARY_TREE: &str = "summaries";
const CACHE_CAPACITY_BYTES: u64 = 16 << 20;

/// One tree of the catalogue, keyed by run. If the database is locked or fails, each lookup misses.
pub struct Catalogue<'a> {
    store_root: &'a Path,
    handle: Option<TreeHandle>,
}

/// Fields drop in declaration order, so the database is closed before the lock is released.
struct TreeHandle {
    tree: sled::Tree,
    _database: sled::Db,
    _lock: File,
}

impl<'a> Catalogue<'a> {
    pub fn open(store_root: &'a Path, tree_name: &str) -> Self {
        Self { store_root, handle: open_tree(store_root, tree_name) }
    }

    /// Returns the entry for `run`, from `decode` on a hit and from `compute` on a miss. `compute`
    /// also returns the bytes to cache, or `None` if the entry can still change.
    pub fn get_or_compute<T>(
        &mut self,
        run: &RunDirectory,
        decode: impl FnOnce(&[u8]) -> Option<T>,
        compute: impl FnOnce() -> (T, Option<Vec<u8>>),
    ) -> T {
        let key = compute_key(run);
        if let Some(Some(encoded_bytes)) = self.access_tree(|tree| tree.get(&key))
            && let Some(entry) = decode(&encoded_bytes)
        {
            return entry;
        }
        let (entry, encoded_bytes) = compute();
        if let Some(encoded_bytes) = encoded_bytes {
            self.access_tree(|tree| tree.insert(key, encoded_bytes));
        }
        entry
    }

    /// Runs `operation` if the tree is open. An error deletes the catalogue, which is only a cache.
    fn access_tree<T>(
        &mut self,
        operation: impl FnOnce(&sled::Tree) -> sled::Result<T>,
    ) -> Option<T> {
        match operation(&self.handle.as_ref()?.tree) {
            Ok(value) => Some(value),
            Err(error) => {
                discard_catalogue(self.store_root, &error);
                self.handle = None;
                None
            }
        }
    }
}

fn open_tree(store_root: &Path, tree_name: &str) -> Option<TreeHandle> {
    let lock = File::open(store_root).ok()?;
    if let Err(error) = lock.try_lock() {
        tracing::debug!(%error, "catalogue is locked; reading run directories instead");
        return None;
    }
    let open_result = open_database(&store_root.join(CATALOGUE_DIRECTORY))
        .and_then(|database| Ok((database.open_tree(tree_name)?, database)));
    match open_result {
        Ok((tree, database)) => Some(TreeHandle { tree, _database: database, _lock: lock }),
        Err(error) => {
            discard_catalogue(store_root, &error);
            None
        }
    }
}

fn open_database(path: &Path) -> sled::Result<sled::Db> {
    sled::Config::new().path(path).flush_every_ms(None).cache_capacity(CACHE_CAPACITY_BYTES).open()
}

/// Computes the catalogue key of `run`. It includes the size and ctime of the events file, so any
/// write invalidates the entry.
fn compute_key(run: &RunDirectory) -> Vec<u8> {
    let file_version = fs_err::metadata(run.path.join(EVENTS_FILE))
        .map(|metadata| (metadata.size(), metadata.ctime(), metadata.ctime_nsec()))
        .ok();
    format!("{} {file_version:?}", run.id).into()
}

/// Returns the summary of each of `runs`, in the same order.
pub fn load_summaries(store_root: &Path, runs: &[RunDirectory]) -> Vec<RunSummary> {
    if runs.is_empty() {
        return Vec::new();
    }
    let mut catalogue = Catalogue::open(store_root, SUMMARY_TREE);
    let mut summaries = Vec::new();
    for run in runs {
        let decode = |json: &[u8]| serde_json::from_slice(json).ok();
        let compute = || {
            let summary = run.read_summary();
            let json =
                serde_json::to_vec(&summary).ok().filter(|_| summary.state == RunState::Ended);
            (summary, json)
        };
        summaries.push(catalogue.get_or_compute(run, decode, compute));
    }
    summaries
}

/// Rebuilds the catalogue with only the entries of `runs`. Removing a deleted run's keys is not
/// sufficient: sled's log retains old values, which contain the run's command line and paths.
pub fn retain_runs(store_root: &Path, runs: &[RunDirectory]) {
    let _lock = match lock_directory(store_root) {
        Ok(lock) => lock,
        Err(error) => return discard_catalogue(store_root, &error),
    };
    let path = store_root.join(CATALOGUE_DIRECTORY);
    let old_path = store_root.join(OLD_CATALOGUE_DIRECTORY);
    remove_database(&old_path);
    if path.exists()
        && let Err(error) = rebuild_database(&path, &old_path, runs)
    {
        discard_catalogue(store_root, &error);
    }
    remove_database(&old_path);
}

fn rebuild_database(path: &Path, old_path: &Path, runs: &[RunDirectory]) -> sled::Result<()> {
    fs_err::rename(path, old_path)?;
    let old_database = open_database(old_path)?;
    let new_database = open_database(path)?;
    let retained_keys: HashSet<_> = runs.iter().map(compute_key).collect();
    for tree_name in old_database.tree_names() {
        let old_tree = old_database.open_tree(&tree_name)?;
        let new_tree = new_database.open_tree(&tree_name)?;
        for entry in old_tree.iter() {
            let (key, value) = entry?;
            if retained_keys.contains(&*key) {
                new_tree.insert(key, value)?;
            }
        }
    }
    new_database.flush()?;
    Ok(())
}

fn discard_catalogue(store_root: &Path, error: &dyn std::error::Error) {
    tracing::warn!(?store_root, %error, "catalogue is unusable; deleting it");
    remove_database(&store_root.join(CATALOGUE_DIRECTORY));
}

fn remove_database(path: &Path) {
    if let Err(error) = fs_err::remove_dir_all(path)
        && error.kind() != ErrorKind::NotFound
    {
        tracing::warn!(%error, "cannot delete the catalogue");
    }
}
