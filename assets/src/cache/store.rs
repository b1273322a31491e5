//! Lookup, creation and eviction of entries.

use std::cmp::Reverse;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use alibi_schemas::error::IoContext;
use fs_err as fs;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::debug;

use super::entry::{CacheEntry, CacheEntrySummary, WorkDirectory, log_removal_failure};
use super::key::{CacheEntryKind, CacheKey, is_digest, parse_entry_kind};
use super::receipt::{RECEIPT_FILE, read_valid_metadata, write_receipt};
use crate::directory_lock::{is_linked, try_lock_directory};

const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(2);

/// The cache directory, which any number of processes may use concurrently.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
    /// The limit on allocated disk space, which excludes holes in sparse files.
    max_bytes: u64,
}

impl Cache {
    pub const DEFAULT_MAX_BYTES: u64 = 8 << 30;

    pub fn new(root: PathBuf, max_bytes: u64) -> Self {
        Self { root, max_bytes }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// Returns the entry for `key` if it exists and is unmodified. Blocks while it is being created.
    pub fn get<T: DeserializeOwned>(&self, key: &CacheKey) -> Option<CacheEntry<T>> {
        let entry =
            open_entry(self.root.join(&key.name), key.kind, |lock| lock.lock_shared().is_ok())?;
        // The directory's mtime only orders eviction, so a failure is harmless.
        let _ = entry._lock.set_modified(SystemTime::now());
        Some(entry)
    }

    /// Returns a complete entry for another version of `key`. It does not block, so the creator of
    /// `key` can call it.
    pub fn find_other_version<T: DeserializeOwned>(&self, key: &CacheKey) -> Option<CacheEntry<T>> {
        self.list_other_versions(key)
            .find_map(|path| open_entry(path, key.kind, |lock| lock.try_lock_shared().is_ok()))
    }

    /// On a cache miss, `create` fills an empty directory and returns the entry's metadata. If
    /// several processes request the same `key`, one creates the entry and the others block.
    pub fn get_or_create<T: Serialize + DeserializeOwned, E: From<io::Error>>(
        &self,
        key: &CacheKey,
        create: impl FnOnce(&Path) -> Result<T, E>,
    ) -> Result<CacheEntry<T>, E> {
        let mut is_new = false;
        let entry = self.get_or_create_without_eviction(key, |directory| {
            is_new = true;
            create(directory)
        })?;
        if is_new {
            self.evict_displaced_entries(key);
        }
        Ok(entry)
    }

    /// Like [`Self::get_or_create`], but if `create` is called, the caller must then call
    /// [`Self::evict_displaced_entries`].
    pub fn get_or_create_without_eviction<T: Serialize + DeserializeOwned, E: From<io::Error>>(
        &self,
        key: &CacheKey,
        create: impl FnOnce(&Path) -> Result<T, E>,
    ) -> Result<CacheEntry<T>, E> {
        let directory = self.root.join(&key.name);
        let lock = loop {
            if let Some(entry) = self.get(key) {
                return Ok(entry);
            }
            // If another process started creating the entry first, the lock is unavailable or the
            // entry is valid.
            if let Some(lock) = create_and_lock_directory(&directory)?
                && read_valid_metadata::<T>(&directory, key.kind).is_none()
            {
                break lock;
            }
            std::thread::sleep(LOCK_RETRY_INTERVAL);
        };
        if !is_bulk_kind(key.kind) {
            debug!(?directory, "creating cache entry");
        }

        // Any existing files belong to an interrupted creation or to a modified entry.
        clear_directory(&directory)?;
        let result = create(&directory).and_then(|metadata| {
            write_receipt(&directory, key.kind, &metadata)?;
            Ok(metadata)
        });
        if result.is_err() {
            log_removal_failure(fs::remove_dir_all(&directory));
        }
        let metadata = result?;
        lock.lock_shared().with_path("lock", &directory)?;
        Ok(CacheEntry { directory, metadata, _lock: lock })
    }

    /// Evicts the other versions of the new entry `key`, and the entries that no longer fit.
    pub fn evict_displaced_entries(&self, key: &CacheKey) {
        for path in self.list_other_versions(key) {
            evict_or_log(&path);
        }
        if !is_bulk_kind(key.kind) {
            self.trim_to_max_bytes();
        }
    }

    pub fn create_work_directory(&self) -> io::Result<WorkDirectory> {
        loop {
            let unique_inputs = (std::process::id(), SystemTime::now());
            let cache_key = CacheKey::new(CacheEntryKind::WorkDirectory, &unique_inputs);
            let path = self.root.join(cache_key.name);
            if let Some(handle) = create_and_lock_directory(&path)? {
                return Ok(WorkDirectory { path, handle });
            }
        }
    }

    /// Removes the work directories that no process has locked.
    pub fn remove_stale_work_directories(&self) {
        for (name, path) in self.read_root() {
            if parse_entry_kind(&name) == Some(CacheEntryKind::WorkDirectory) {
                evict_or_log(&path);
            }
        }
    }

    /// Lists the entries, most recently used first. Unrelated files in the root are ignored.
    pub fn list_entries(&self) -> Vec<CacheEntrySummary> {
        let mut entries: Vec<_> =
            self.read_root().filter_map(|(name, path)| summarize_entry(&name, path)).collect();
        entries.sort_by_key(|entry| Reverse(entry.last_used));
        entries
    }

    /// Evicts every entry that is not in use, and returns the number of bytes freed. Running VMs
    /// are unaffected, because they hold their files open.
    pub fn clear(&self) -> io::Result<u64> {
        let mut freed_bytes = 0;
        for entry in self.list_entries() {
            if try_evict(&entry.path)? {
                freed_bytes += entry.disk_bytes;
            }
        }
        Ok(freed_bytes)
    }

    /// Yields the name and path of each child of the root, or nothing if the root is unreadable.
    fn read_root(&self) -> impl Iterator<Item = (String, PathBuf)> {
        let children = fs::read_dir(&self.root).into_iter().flatten().flatten();
        children.filter_map(|child| Some((child.file_name().into_string().ok()?, child.path())))
    }

    fn list_other_versions(&self, key: &CacheKey) -> impl Iterator<Item = PathBuf> {
        self.read_root().filter_map(|(name, path)| {
            (name.strip_prefix(&key.prefix).is_some_and(is_digest) && name != key.name)
                .then_some(path)
        })
    }

    /// Evicts incomplete entries, and then the least recently used ones. Entries in use are kept.
    fn trim_to_max_bytes(&self) {
        let mut entries = self.list_entries();
        entries
            .retain(|entry| entry.path.join(RECEIPT_FILE).exists() || !evict_or_log(&entry.path));
        let mut total_bytes: u64 = entries.iter().map(|entry| entry.disk_bytes).sum();
        while total_bytes > self.max_bytes
            && let Some(oldest_entry) = entries.pop()
        {
            if evict_or_log(&oldest_entry.path) {
                total_bytes -= oldest_entry.disk_bytes;
            }
        }
    }
}

/// A workspace can create thousands of these entries. It trims the cache once, afterwards.
fn is_bulk_kind(kind: CacheEntryKind) -> bool {
    kind == CacheEntryKind::History
}

/// `acquire_lock` returns whether it has taken a shared lock on the open `directory`.
fn open_entry<T: DeserializeOwned>(
    directory: PathBuf,
    kind: CacheEntryKind,
    acquire_lock: fn(&File) -> bool,
) -> Option<CacheEntry<T>> {
    let lock = File::open(&directory).ok().filter(|lock| acquire_lock(lock) && is_linked(lock))?;
    let metadata = read_valid_metadata(&directory, kind)?;
    Some(CacheEntry { directory, metadata, _lock: lock })
}

fn summarize_entry(name: &str, path: PathBuf) -> Option<CacheEntrySummary> {
    let kind = parse_entry_kind(name)?;
    let files = fs::read_dir(&path).ok()?.flatten();
    let disk_bytes = files.filter_map(|file| Some(file.metadata().ok()?.blocks() * 512)).sum();
    let last_used = fs::symlink_metadata(&path).ok()?.modified().ok()?;
    Some(CacheEntrySummary { kind, path, disk_bytes, last_used })
}

/// Returns `None` if another process has locked `directory`.
fn create_and_lock_directory(directory: &Path) -> io::Result<Option<File>> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700).create(directory).with_path("create", directory)?;
    try_lock_directory(directory)
}

fn clear_directory(directory: &Path) -> io::Result<()> {
    for child in fs::read_dir(directory)?.flatten() {
        let path = child.path();
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))?;
    }
    Ok(())
}

/// Returns false if the entry in `directory` is in use.
fn try_evict(directory: &Path) -> io::Result<bool> {
    let Some(_lock) = try_lock_directory(directory)? else { return Ok(false) };
    fs::remove_dir_all(directory)?;
    debug!(?directory, "evicted cache entry");
    Ok(true)
}

/// Returns whether the entry in `directory` was evicted.
fn evict_or_log(directory: &Path) -> bool {
    try_evict(directory).unwrap_or_else(|error| {
        log_removal_failure(Err(error));
        false
    })
}
