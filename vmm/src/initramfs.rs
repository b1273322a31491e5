//! The archive that a guest boots from: its kernel's modules and the supervisor.

use std::io;
use std::path::PathBuf;

use alibi_assets::Cache;
use alibi_assets::cache::{CacheEntry, CacheEntryKind, CacheKey};
use alibi_schemas::error::IoContext;
use fs_err as fs;

use crate::error::Result;
use crate::kernel::{Kernel, append_cpio_entry};

const ARCHIVE_FILE: &str = "cpio";
const PAGE_BYTES: usize = 4096;

/// A cached initramfs.
pub struct Initramfs(CacheEntry<()>);

impl Initramfs {
    /// `init` is the program to run as PID 1. `init_hash` represents it in the cache key.
    pub fn get(cache: &Cache, kernel: &Kernel, init: &[u8], init_hash: &str) -> Result<Self> {
        let key_inputs = (kernel.metadata(), init_hash, PAGE_BYTES);
        let cache_key = CacheKey::new(CacheEntryKind::Initramfs, &key_inputs);
        let entry = cache.get_or_create(&cache_key, |directory| {
            // The kernel unpacks concatenated cpio archives in order.
            let mut archive = fs::read(kernel.modules_path())?;
            // The sandbox's user executes it as the SFTP server.
            append_cpio_entry(&mut archive, "init", 0o100_755, init)
                .context("add the supervisor to the initramfs")?;
            fs::write(directory.join(ARCHIVE_FILE), finish_archive(archive)?)
        })?;
        Ok(Self(entry))
    }

    pub fn path(&self) -> PathBuf {
        self.0.directory.join(ARCHIVE_FILE)
    }
}

/// Appends the trailer and pads to a page boundary. QEMU loads the archive at the highest
/// page-aligned address that leaves the last byte of memory free, so a partial page would overwrite
/// the firmware's ACPI tables in the last page.
fn finish_archive(archive: Vec<u8>) -> io::Result<Vec<u8>> {
    let mut archive = cpio::newc::trailer(archive)?;
    archive.resize(archive.len().next_multiple_of(PAGE_BYTES), 0);
    Ok(archive)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn initramfs_of_any_size_ends_on_a_page_boundary() {
        for init_size in (0..2 * PAGE_BYTES).step_by(97) {
            let mut archive = Vec::new();
            append_cpio_entry(&mut archive, "init", 0o100_700, &vec![1; init_size]).unwrap();
            assert_eq!(finish_archive(archive).unwrap().len() % PAGE_BYTES, 0, "{init_size}");
        }
    }
}
