//! A run's drives, retained in `$ALIBI_CACHE/recovery/RUN_ID/` until its results are stored.
//!
//! The directory is not a cache entry, so neither eviction nor `alibi cache clear` deletes it. A
//! live run and a recovery each hold a lock on it.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use alibi_assets::{Cache, EnvironmentVariables};
use alibi_recorder::RunReader;
use alibi_schemas::error::{IoContext, format_error_chain};
use alibi_schemas::text::unescape_path;
use alibi_vmm::{Machine, SavedMachine};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::error::Result;

const METADATA_FILE: &str = "run.json";
/// The retention period of drives whose store is missing, since the store may only be moved or
/// unmounted.
const MISSING_STORE_RETENTION: Duration = Duration::from_hours(7 * 24);

/// The inputs of a recovery besides the run's plan. A later release must be able to read it.
#[derive(Serialize, Deserialize)]
pub struct RecoveryMetadata {
    /// Paths are escaped, since JSON cannot hold one that is not UTF-8.
    pub run_directory: String,
    /// The host's boot id when the run started.
    pub boot_id: String,
    /// The `--kernel` option.
    pub kernel: Option<String>,
    /// The image's variables. Absent if the drives must not become a kept state.
    #[serde(default)]
    pub image_environment: Option<EnvironmentVariables>,
    /// The memory directory's path in the sandbox, and on the host.
    pub memory: Option<(String, String)>,
}

pub struct RetainedDrives {
    pub directory: PathBuf,
}

fn build_root_path(cache: &Cache) -> PathBuf {
    cache.root().join("recovery")
}

pub fn read_boot_id() -> Result<String> {
    const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";
    Ok(fs_err::read_to_string(BOOT_ID_PATH)?)
}

impl RetainedDrives {
    /// Retains the run's drives. Must be called before the workload starts.
    pub fn create(
        cache: &Cache,
        run_id: &str,
        machine: &Machine,
        metadata: &RecoveryMetadata,
    ) -> Result<Self> {
        let root = build_root_path(cache);
        DirBuilder::new().recursive(true).mode(0o700).create(&root).with_path("create", &root)?;
        let directory = root.join(run_id);
        machine.retain_drives(&directory)?;
        let path = directory.join(METADATA_FILE);
        let json = serde_json::to_vec(metadata).with_path("serialize", &path)?;
        fs_err::write(&path, json)?;
        Ok(Self { directory })
    }

    pub fn find(cache: &Cache, run_id: &str) -> Option<Self> {
        // The id of an imported run is untrusted, and becomes a path here.
        let directory = build_root_path(cache).join(run_id);
        let is_retained =
            alibi_recorder::RunStore::is_valid_id(run_id) && directory.join(METADATA_FILE).exists();
        is_retained.then_some(Self { directory })
    }

    pub fn read_metadata(&self) -> Result<RecoveryMetadata> {
        let path = self.directory.join(METADATA_FILE);
        let json = fs_err::read(&path)?;
        Ok(serde_json::from_slice(&json).with_path("parse", &path)?)
    }

    /// Waits for any other recovery of the same run.
    pub fn lock(&self) -> Result<File> {
        let lock = File::open(&self.directory).with_path("open", &self.directory)?;
        lock.lock().with_path("lock", &self.directory)?;
        Ok(lock)
    }

    /// Deletes the directory. After a failure, a later [`remove_obsolete_drives`] retries.
    pub fn remove(&self) {
        if let Err(error) = fs_err::remove_dir_all(&self.directory) {
            warn!(error = %format_error_chain(&error), "cannot delete a run's retained drives");
        }
    }

    /// Deletes only the drives, for a directory in which the recovered results are stored.
    pub fn remove_drive_files(&self) {
        let saved_machine = SavedMachine::from_directory(&self.directory);
        let drives = saved_machine.drives();
        for path in [drives.image, drives.inputs, drives.scratch] {
            let _ = fs_err::remove_file(path);
        }
    }

    /// Returns whether no recovery can need these drives. The caller holds their lock.
    fn is_obsolete(&self) -> bool {
        let path = self.directory.join(METADATA_FILE);
        // If `path` does not exist, the run was killed before its workload started.
        let Ok(modified_at) = path.metadata().and_then(|metadata| metadata.modified()) else {
            return !path.exists();
        };
        let Ok(metadata) = self.read_metadata() else { return false };
        let run_directory = unescape_path(&metadata.run_directory);
        if run_directory.exists() {
            let recovered_path = run_directory.join(alibi_recorder::RECOVERED_DIRECTORY);
            // A symbolic link at `recovered_path` points to results that are stored in this
            // directory.
            return recovered_path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
                || RunReader::open(&run_directory).is_ok_and(|run| run.has_results());
        }
        run_directory.parent().is_some_and(Path::exists)
            || modified_at.elapsed().is_ok_and(|age| age > MISSING_STORE_RETENTION)
    }
}

fn list_directories(cache: &Cache) -> impl Iterator<Item = PathBuf> {
    fs_err::read_dir(build_root_path(cache))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// Deletes the drives of runs that have been deleted, or whose results are stored.
pub fn remove_obsolete_drives(cache: &Cache) {
    for directory in list_directories(cache) {
        let lock = File::open(&directory).ok().filter(|lock| lock.try_lock().is_ok());
        let drives = RetainedDrives { directory };
        if lock.is_some() && drives.is_obsolete() {
            drives.remove();
        }
    }
}

/// Returns the number of runs whose drives are retained, and the disk usage in bytes that only they
/// cause.
pub fn measure_retained_drives(cache: &Cache) -> (usize, u64) {
    let mut run_count = 0;
    let mut byte_count = 0;
    for directory in list_directories(cache) {
        run_count += 1;
        let entries = fs_err::read_dir(directory).into_iter().flatten().flatten();
        let unshared_files =
            entries.flat_map(|entry| entry.metadata()).filter(|metadata| metadata.nlink() == 1);
        byte_count += unshared_files.map(|metadata| metadata.blocks() * 512).sum::<u64>();
    }
    (run_count, byte_count)
}
