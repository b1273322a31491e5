//! The files that [`Machine::save_checkpoint`](crate::Machine::save_checkpoint) writes.

use std::path::{Path, PathBuf};

use fs_err::File;

use crate::config::StartMode;
use crate::drive_paths::DrivePaths;
use crate::error::Result;
use crate::snapshot_files::{MEMORY_FILE, READ_ONLY_FILES, SCRATCH_FILE, STATE_FILE};
use crate::sparse::visit_nonzero_chunks;

/// A directory with a checkpoint, or with the retained drives of a run.
pub struct SavedMachine {
    directory: PathBuf,
    drive_paths: [PathBuf; 3],
}

impl SavedMachine {
    pub fn from_directory(directory: &Path) -> Self {
        let [image, inputs] = READ_ONLY_FILES;
        let drive_paths = [image, inputs, SCRATCH_FILE].map(|name| directory.join(name));
        Self { directory: directory.into(), drive_paths }
    }

    pub fn drives(&self) -> DrivePaths<'_> {
        let [image, inputs, scratch] = &self.drive_paths;
        DrivePaths { image, inputs, scratch }
    }

    pub fn start_mode(&self) -> StartMode<'_> {
        StartMode::Restore(&self.directory)
    }

    /// Calls `visit` with each non-zero chunk of the drive at `path`.
    pub fn scan_drive(path: &Path, mut visit: impl FnMut(&[u8])) -> Result<()> {
        Ok(visit_nonzero_chunks(&File::open(path)?, |_, chunk| {
            visit(chunk);
            Ok(())
        })?)
    }

    /// Returns the hex BLAKE3 hash of the files that the guest could have written, and calls `visit`
    /// with each of their non-zero chunks. The scratch drive is never parsed as a filesystem.
    pub fn compute_digest(&self, mut visit: impl FnMut(&[u8])) -> Result<String> {
        let mut hasher = blake3::Hasher::new();
        for name in [MEMORY_FILE, STATE_FILE, SCRATCH_FILE] {
            let file = File::open(self.directory.join(name))?;
            hasher.update(&file.metadata()?.len().to_le_bytes());
            visit_nonzero_chunks(&file, |offset, chunk| {
                hasher.update(&offset.to_le_bytes()).update(chunk);
                visit(chunk);
                Ok(())
            })?;
        }
        Ok(hasher.finalize().to_string())
    }
}
