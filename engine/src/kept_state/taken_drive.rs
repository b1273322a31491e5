//! Lets a continuation write to a kept scratch drive itself, because copying a large one is slow.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use alibi_vmm::SavedMachine;

use crate::error::Result;

/// A drive with at most this much data is copied, so that its state stays usable.
const MAX_COPIED_BYTES: u64 = 128 << 20;
/// Replaces the scratch drive of a state, and contains the id of the run that has it.
const SUCCESSOR_FILE: &str = "successor";

/// Exclusive access to a scratch drive. The states that have it are intact until [`Self::commit`].
#[derive(Debug)]
pub struct TakenDrive {
    /// Several states share a drive if the runs between them changed no file.
    state_directories: Vec<PathBuf>,
    locks: Vec<File>,
}

fn get_scratch_path(directory: &Path) -> PathBuf {
    SavedMachine::from_directory(directory).drives().scratch.into()
}

pub(super) fn read_successor(directory: &Path) -> Option<String> {
    fs_err::read_to_string(directory.join(SUCCESSOR_FILE)).ok()
}

impl TakenDrive {
    /// Returns `None` if the drive of the state in `directory` is small, or is in use.
    pub(super) fn try_take(directory: &Path) -> Option<Self> {
        let drive = get_scratch_path(directory).metadata().ok()?;
        if drive.blocks() * 512 <= MAX_COPIED_BYTES {
            return None;
        }
        let has_drive = |directory: &PathBuf| {
            get_scratch_path(directory).metadata().is_ok_and(|other| other.ino() == drive.ino())
        };
        let entries = fs_err::read_dir(directory.parent()?).ok()?.flatten();
        let state_directories: Vec<_> =
            entries.map(|entry| entry.path()).filter(has_drive).collect();
        let lock_directory = |path| File::open(path).ok().filter(|lock| lock.try_lock().is_ok());
        let locks = state_directories.iter().map(lock_directory).collect::<Option<_>>()?;
        // Any other link belongs to a run that was killed while it was starting.
        let link_count = get_scratch_path(directory).metadata().ok()?.nlink();
        (link_count == state_directories.len() as u64).then_some(Self { state_directories, locks })
    }

    /// Removes the drive from its states. The run `run_id` must have retained it, and its workload
    /// must not have started.
    pub fn commit(&mut self, run_id: &str) -> Result<()> {
        for directory in &self.state_directories {
            fs_err::write(directory.join(SUCCESSOR_FILE), run_id)?;
            fs_err::remove_file(get_scratch_path(directory))?;
        }
        self.locks.clear();
        Ok(())
    }

    /// Returns the drive in `drives_directory` to its states. The run must have changed no file.
    pub fn restore_states(&self, drives_directory: &Path) {
        for directory in &self.state_directories {
            // The state may have been evicted.
            if fs_err::hard_link(get_scratch_path(drives_directory), get_scratch_path(directory))
                .is_ok()
            {
                let _ = fs_err::remove_file(directory.join(SUCCESSOR_FILE));
            }
        }
    }

    pub(super) fn state_directories(&self) -> &[PathBuf] {
        &self.state_directories
    }
}
