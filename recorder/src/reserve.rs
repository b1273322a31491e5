//! Preallocated disk space, which lets a run be ended and sealed when the filesystem is full.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use alibi_schemas::error::is_storage_full;

/// Space for the events that are still in flight while the workload is being stopped.
const DRAIN_BYTES: u64 = 4 << 20;
/// Space for the `end` event and the seal.
const SEAL_BYTES: u64 = 64 << 10;

pub struct DiskReserve {
    /// An unlinked file, so the kernel frees it when the process exits.
    file: File,
    is_drain_space_released: bool,
}

impl DiskReserve {
    /// Allocates the reserve on the filesystem of `directory`.
    pub fn allocate_in(directory: &Path) -> io::Result<Self> {
        let file = tempfile::tempfile_in(directory)?;
        nix::fcntl::posix_fallocate(&file, 0, (DRAIN_BYTES + SEAL_BYTES) as i64)?;
        Ok(Self { file, is_drain_space_released: false })
    }

    /// Returns whether a write has failed for lack of space.
    pub fn is_in_use(&self) -> bool {
        self.is_drain_space_released
    }

    /// Calls `write`. The first time that it fails for lack of space, releases `DRAIN_BYTES` and
    /// calls it again, so a failed `write` must have no partial effect.
    pub fn write_with_retry<T>(
        &mut self,
        mut write: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        match write() {
            Err(error) if is_storage_full(&error) && !self.is_drain_space_released => {
                tracing::warn!(%error, "the store's filesystem is full; using the reserved space");
                self.is_drain_space_released = true;
                self.file.set_len(SEAL_BYTES)?;
                write()
            }
            result => result,
        }
    }

    /// Appends all of `bytes` to `file`, or restores its length on failure. The position of `file`
    /// must be its end, and still is afterwards.
    pub fn append_or_roll_back(&mut self, mut file: &File, bytes: &[u8]) -> io::Result<()> {
        self.write_with_retry(|| {
            let mut written_length = 0;
            while written_length < bytes.len() {
                match file.write(&bytes[written_length..]) {
                    Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                    Ok(byte_count) => written_length += byte_count,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => {
                        let original_length =
                            file.seek(SeekFrom::Current(-(written_length as i64)))?;
                        file.set_len(original_length)?;
                        return Err(error);
                    }
                }
            }
            Ok(())
        })
    }

    pub fn release_all(&mut self) -> io::Result<()> {
        self.file.set_len(0)
    }
}
