//! Detects that the workload has filled the scratch drive.

use std::fs::{File, Metadata};
use std::mem;
use std::time::{Duration, Instant};

use nix::sys::statfs::{Statfs, TMPFS_MAGIC, fstatfs};

/// Small files cannot use up this much space, or this many inodes, within `CHECK_INTERVAL`.
const AMPLE_FREE_BYTES: u64 = 256 << 20;
const AMPLE_INODE_COUNT: u64 = 16_384;
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
const MAX_SMALL_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct DiskMonitor {
    /// Whether the disk was full when a written file was closed.
    has_been_full: bool,
    /// The time of the last check, if it found ample space.
    ample_space_time: Option<Instant>,
}

impl DiskMonitor {
    /// Checks the disk when a written file is closed, because that file may be deleted next.
    pub fn record_close(&mut self, file: &File, metadata: &Metadata) {
        if metadata.len() <= MAX_SMALL_FILE_BYTES
            && self.ample_space_time.is_some_and(|time| time.elapsed() < CHECK_INTERVAL)
        {
            return;
        }
        let Ok(disk) = fstatfs(file) else { return };
        self.has_been_full |= is_disk_full(&disk, file);
        let has_ample_space = disk.filesystem_type() != TMPFS_MAGIC
            && count_free_bytes(&disk) >= AMPLE_FREE_BYTES
            && disk.files_free() >= AMPLE_INODE_COUNT;
        self.ample_space_time = has_ample_space.then(Instant::now);
    }

    /// Returns whether the filesystem of `root` is full, or has been since the last call.
    pub fn take_limit_hit(&mut self, root: &File) -> bool {
        mem::take(&mut self.has_been_full)
            || fstatfs(root).is_ok_and(|disk| is_disk_full(&disk, root))
    }
}

pub fn count_free_bytes(disk: &Statfs) -> u64 {
    disk.blocks_available() * disk.block_size().cast_unsigned()
}

/// Returns whether `disk`, the filesystem of `file`, is full. It is false for the tmpfs at `/dev/shm`, to
/// which the disk limit does not apply.
fn is_disk_full(disk: &Statfs, file: &File) -> bool {
    // A write fails unless there is space for one complete page-cache folio. From Linux 6.16 on, an
    // ext4 folio grows with the file, up to 2 MiB.
    const MIN_FREE_BYTES: u64 = 256 << 10;
    const MAX_FOLIO_BYTES: u64 = 2 << 20;
    let free_bytes = count_free_bytes(disk);
    let is_below_folio_size = || {
        free_bytes < MAX_FOLIO_BYTES
            && file.metadata().is_ok_and(|metadata| free_bytes < metadata.len())
    };
    disk.filesystem_type() != TMPFS_MAGIC
        && (free_bytes < MIN_FREE_BYTES || is_below_folio_size() || disk.files_free() == 0)
}
