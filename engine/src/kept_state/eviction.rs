//! Applies the expiry and the limits on size and count to the kept states.

use std::collections::{HashMap, HashSet};
use std::env;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use alibi_assets::Cache;
use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::unescape_path;
use bytesize::ByteSize;
use tracing::{debug, warn};

use super::state::{STATE_LIFETIME, build_root_path, read_metadata};
use super::unapplied::has_unapplied_work;
use crate::error::{Error, Result};

const DEFAULT_MAX_BYTES: u64 = 8 << 30;
/// Each run examines every state, so this bounds the cost to a run.
const MAX_STATE_COUNT: usize = 100;

/// The kept states in a cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeptStateUsage {
    pub state_count: usize,
    /// Excludes the drives that are also cache entries.
    pub disk_bytes: u64,
}

struct StateEntry {
    directory: PathBuf,
    /// `None` if a later state includes this one's work.
    run_directory: Option<PathBuf>,
    is_expired: bool,
    /// The allocated bytes of each file that only kept states link to, by inode number.
    bytes_by_inode: HashMap<u64, u64>,
}

impl StateEntry {
    fn has_unapplied_work(&self) -> bool {
        self.run_directory.as_ref().is_some_and(|path| has_unapplied_work(&self.directory, path))
    }
}

/// Returns `ALIBI_STATE_SIZE` in bytes. With 0, no state is kept.
pub fn read_max_state_bytes() -> Result<u64> {
    match env::var("ALIBI_STATE_SIZE") {
        Ok(size) => Ok(size.parse::<ByteSize>().map_err(Error::InvalidStateSize)?.0),
        Err(_) => Ok(DEFAULT_MAX_BYTES),
    }
}

/// Deletes the state in `directory`, unless it is in use.
fn evict_state(directory: &Path) {
    let Some(_lock) = File::open(directory).ok().filter(|lock| lock.try_lock().is_ok()) else {
        return;
    };
    match fs_err::remove_dir_all(directory) {
        Ok(()) => debug!(?directory, "evicted a kept state"),
        Err(error) => warn!(error = %format_error_chain(&error), "cannot delete a kept state"),
    }
}

/// Evicts the states whose run is deleted, and returns the rest, newest first.
fn collect_valid_states(cache: &Cache) -> Vec<StateEntry> {
    let mut states = Vec::new();
    let mut continued_run_ids = HashSet::new();
    let mut link_counts = HashMap::<u64, u64>::new();
    for entry in fs_err::read_dir(build_root_path(cache)).into_iter().flatten().flatten() {
        let directory = entry.path();
        let valid_metadata = read_metadata(&directory)
            .filter(|(metadata, _)| unescape_path(&metadata.run_directory).exists());
        let Some((metadata, age)) = valid_metadata else {
            evict_state(&directory);
            continue;
        };
        let entries = fs_err::read_dir(&directory).into_iter().flatten().flatten();
        let files: Vec<Metadata> = entries.flat_map(|entry| entry.metadata()).collect();
        for file in &files {
            *link_counts.entry(file.ino()).or_default() += 1;
        }
        continued_run_ids.extend(metadata.continued_run_id.as_ref().map(OsString::from));
        states.push((age, directory, files, metadata));
    }
    states.sort_by_key(|(age, ..)| *age);
    let entries = states.into_iter().map(|(age, directory, files, metadata)| {
        let owned_files = files.iter().filter(|file| file.nlink() <= link_counts[&file.ino()]);
        let bytes_by_inode = owned_files.map(|file| (file.ino(), file.blocks() * 512)).collect();
        let has_scratch_drive = metadata.drive_lengths[2] != 0;
        let is_continued = directory.file_name().is_some_and(|id| continued_run_ids.contains(id));
        let run_directory =
            (!is_continued && has_scratch_drive).then(|| unescape_path(&metadata.run_directory));
        StateEntry { directory, run_directory, is_expired: age >= STATE_LIFETIME, bytes_by_inode }
    });
    entries.collect()
}

/// Evicts expired states, and keeps the newest of the others that fit in `max_bytes`. A state that
/// does not fit displaces no other, and one with unapplied work is never evicted. Returns the usage of
/// the remaining states.
pub fn evict_kept_states(cache: &Cache, max_bytes: u64) -> KeptStateUsage {
    let mut usage = KeptStateUsage::default();
    let mut counted_inodes = HashSet::new();
    for mut state in collect_valid_states(cache) {
        state.bytes_by_inode.retain(|inode, _| !counted_inodes.contains(inode));
        let disk_bytes = usage.disk_bytes + state.bytes_by_inode.values().sum::<u64>();
        let exceeds_limits =
            state.is_expired || disk_bytes > max_bytes || usage.state_count >= MAX_STATE_COUNT;
        if exceeds_limits && !state.has_unapplied_work() {
            evict_state(&state.directory);
        } else {
            counted_inodes.extend(state.bytes_by_inode.into_keys());
            usage = KeptStateUsage { state_count: usage.state_count + 1, disk_bytes };
        }
    }
    usage
}

/// Evicts expired states, and measures the others.
pub fn measure_kept_states(cache: &Cache) -> KeptStateUsage {
    evict_kept_states(cache, u64::MAX)
}

/// Deletes every state that is not in use and has no unapplied work, and returns the number of bytes freed.
pub fn clear_kept_states(cache: &Cache) -> u64 {
    let previous_bytes = measure_kept_states(cache).disk_bytes;
    for state in collect_valid_states(cache) {
        if !state.has_unapplied_work() {
            evict_state(&state.directory);
        }
    }
    previous_bytes.saturating_sub(measure_kept_states(cache).disk_bytes)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use alibi_schemas::text::escape_path;

    use super::super::state::StateMetadata;
    use super::*;

    const MIB: u64 = 1 << 20;

    fn create_state(cache: &Cache, name: &str, scratch_bytes: u64, age_hours: u64) -> PathBuf {
        let directory = build_root_path(cache).join(name);
        let run_directory = cache.root().join(format!("run-{name}"));
        for path in [&directory, &run_directory] {
            fs_err::create_dir_all(path).unwrap();
        }
        fs_err::write(directory.join("scratch"), vec![1; scratch_bytes as usize]).unwrap();
        let metadata = StateMetadata {
            run_directory: escape_path(&run_directory),
            kernel: None,
            image_environment: Default::default(),
            drive_lengths: [0; 3],
            continued_run_id: None,
            is_incomplete: false,
            is_workspace_unchanged: false,
        };
        let file = File::create(directory.join("state.json")).unwrap();
        serde_json::to_writer(&file, &metadata).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_hours(age_hours)).unwrap();
        directory
    }

    #[test]
    fn eviction_keeps_the_newest_valid_states_that_fit() {
        let root = tempfile::tempdir().unwrap();
        let cache = &Cache::new(root.path().into(), 0);
        let oversized = create_state(cache, "oversized", 4 * MIB, 0);
        let newest = create_state(cache, "newest", MIB, 1);
        let older = create_state(cache, "older", MIB, 2);
        let oldest = create_state(cache, "oldest", MIB, 3);
        let locked = create_state(cache, "locked", MIB, 4);
        let expired = create_state(cache, "expired", 0, 7 * 24);
        let orphan = create_state(cache, "orphan", 0, 0);
        fs_err::remove_dir(root.path().join("run-orphan")).unwrap();
        let lock = File::open(&locked).unwrap();
        lock.lock_shared().unwrap();

        assert_eq!(evict_kept_states(cache, 3 * MIB).state_count, 2);
        assert!([newest, older, locked].iter().all(|path| path.exists()));
        assert!(![oversized, oldest, expired, orphan].iter().any(|path| path.exists()));
    }

    #[test]
    fn shared_drive_counts_once_after_it_leaves_the_cache() {
        let root = tempfile::tempdir().unwrap();
        let cache = &Cache::new(root.path().into(), 0);
        let cached_image = root.path().join("image");
        fs_err::write(&cached_image, vec![1; 2 * MIB as usize]).unwrap();
        for name in ["first", "second"] {
            let directory = create_state(cache, name, 0, 0);
            fs_err::hard_link(&cached_image, directory.join("image")).unwrap();
        }
        assert_eq!(measure_kept_states(cache).disk_bytes / MIB, 0);
        fs_err::remove_file(cached_image).unwrap();
        assert_eq!(measure_kept_states(cache).disk_bytes / MIB, 2);
        assert_eq!(clear_kept_states(cache) / MIB, 2);
        assert_eq!(measure_kept_states(cache), KeptStateUsage::default());
    }
}
