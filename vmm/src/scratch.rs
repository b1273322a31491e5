//! The drive that stores a sandbox's writes. The host formats it, and never parses it afterwards.

use std::fs::TryLockError;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use alibi_assets::cache::{CacheEntry, CacheEntryKind, CacheKey, WorkDirectory};
use alibi_assets::{Cache, HostTool, capture_stdout};
use alibi_schemas::error::IoContext;
use fs_err::File;
use fs_err::os::unix::fs::symlink;
use rustix::fs::{AtFlags, CWD, linkat};

use crate::drive_paths::DrivePaths;
use crate::error::Result;
use crate::snapshot_files::{READ_ONLY_FILES, SCRATCH_FILE};
use crate::sparse::copy_sparse_file;

const FORMATTED_DRIVE_FILE: &str = "ext4";
/// The journal keeps the drive mountable after the VM is killed. The drive is used for one run, so
/// it needs no checksums, backup superblocks or online resizing.
const MKE2FS_ARGUMENTS: [&str; 13] = [
    "-qF",
    "-text4",
    "-b4096",
    "-I256",
    "-m0",
    "-i",
    "8192",
    "-G",
    "4096",
    "-O",
    "has_journal,^resize_inode,^metadata_csum,^metadata_csum_seed,uninit_bg,sparse_super2",
    "-E",
    "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0",
];
/// The smallest journal that ext4 supports.
const MIN_JOURNAL_MIB: u64 = 4;
/// Sufficient for the largest transaction between two syncs.
const MAX_JOURNAL_MIB: u64 = 32;
/// The timeout for a killed VMM or loop device to close the drive.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);

/// An empty ext4 filesystem in the cache. Each machine gets a copy.
pub struct ScratchDrive(CacheEntry<()>);

impl ScratchDrive {
    /// The journal is added to `size_bytes`, so it does not count against the sandbox's disk limit.
    #[tracing::instrument(name = "scratch", skip_all, fields(size_bytes = size_bytes), err(level = "warn"))]
    pub fn get(cache: &Cache, size_bytes: u64) -> Result<Self> {
        let journal_mib = ((size_bytes >> 20) / 16).clamp(MIN_JOURNAL_MIB, MAX_JOURNAL_MIB);
        let key_inputs = (size_bytes, journal_mib, MKE2FS_ARGUMENTS);
        let cache_key = CacheKey::new(CacheEntryKind::Scratch, &key_inputs);
        let entry = cache.get_or_create(&cache_key, |directory| -> Result<()> {
            let path = directory.join(FORMATTED_DRIVE_FILE);
            File::create(&path)?.set_len(size_bytes + (journal_mib << 20))?;
            let mut mke2fs = HostTool::MKE2FS.build_command()?;
            mke2fs.args(MKE2FS_ARGUMENTS).arg(format!("-Jsize={journal_mib}")).arg("--").arg(&path);
            capture_stdout(&mut mke2fs)?;
            Ok(())
        })?;
        Ok(Self(entry))
    }

    pub fn path(&self) -> PathBuf {
        self.0.directory.join(FORMATTED_DRIVE_FILE)
    }
}

/// One machine's copy of a scratch drive. It is deleted on drop, unless its directory has been
/// renamed by [`Machine::retain_drives`](crate::Machine::retain_drives).
pub(crate) struct WritableScratch {
    /// Holds a shared lock, which lasts until every duplicate of the descriptor is closed.
    pub file: File,
    pub directory: WorkDirectory,
}

impl WritableScratch {
    /// Creates the scratch directory, and links the read-only `drives` into it while their cache
    /// entries are locked. With `is_in_place`, the scratch drive is linked too, and not copied.
    pub fn create(cache: &Cache, drives: DrivePaths<'_>, is_in_place: bool) -> io::Result<Self> {
        let directory = cache.create_work_directory()?;
        for (drive, name) in [drives.image, drives.inputs].into_iter().zip(READ_ONLY_FILES) {
            let link_path = directory.path.join(name);
            // A checkpoint's drives are in the store, which can be on another filesystem.
            linkat(CWD, drive, CWD, &link_path, AtFlags::SYMLINK_FOLLOW)
                .or_else(|_| symlink(drive, &link_path))?;
        }
        let path = directory.path.join(SCRATCH_FILE);
        if is_in_place {
            fs_err::hard_link(drives.scratch, &path)?;
        }
        let file = File::options().read(true).write(true).create_new(!is_in_place).open(path)?;
        file.lock_shared()?;
        if !is_in_place {
            copy_sparse_file(&File::open(drives.scratch)?, &file)?;
        }
        Ok(Self { file, directory })
    }

    pub fn path(&self) -> PathBuf {
        self.directory.path.join(SCRATCH_FILE)
    }

    pub fn duplicate_descriptor(&self) -> io::Result<OwnedFd> {
        Ok(self.file.try_clone()?.into_file().into())
    }
}

/// Waits until no VMM or loop device has the scratch drive at `path` open. An earlier copy could
/// mix blocks from before and after a write.
pub fn wait_for_scratch_release(path: &Path) -> Result<()> {
    let file = File::open(path)?;
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    let result = loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10));
            }
            Err(TryLockError::WouldBlock) => {
                break Err(io::Error::new(ErrorKind::TimedOut, "a VMM still has the drive open"));
            }
            result => break result.map_err(io::Error::from),
        }
    };
    Ok(result.with_path("lock", path)?)
}
