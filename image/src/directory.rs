//! Lists a directory or a file on the host, and detects changes from metadata alone.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use alibi_assets::erofs::{DriveContent, DriveEntry};
use alibi_schemas::error::IoContext;
use fs_err as fs;
use walkdir::WalkDir;

use crate::error::ImageBuildError;
use crate::layer_entry::{LayerEntry, extract_permissions};
use crate::limits::LimitTracker;
use crate::tree::FileTree;

pub struct HostListing {
    /// The canonical path.
    pub root: PathBuf,
    /// The paths and metadata in pre-order, so the root is first.
    entries: Vec<(PathBuf, Metadata)>,
}

impl HostListing {
    /// Does not follow symlinks under `path`, or descend into other filesystems or `cache_root`.
    pub fn scan(path: &Path, cache_root: &Path) -> Result<Self, ImageBuildError> {
        let root = path.canonicalize().with_path("find", path)?;
        let cache_root = cache_root.canonicalize().ok();
        let walker = WalkDir::new(&root).same_file_system(true).sort_by_file_name().into_iter();
        let walker = walker.filter_entry(|entry| {
            entry.depth() == 0 || Some(entry.path()) != cache_root.as_deref()
        });
        let mut entries = Vec::new();
        let mut limits = LimitTracker::default();
        for entry in walker {
            let entry = entry.with_path("list", &root)?;
            let metadata = fs::symlink_metadata(entry.path())?;
            limits.add_entry()?;
            entries.push((entry.into_path(), metadata));
        }
        Ok(Self { root, entries })
    }

    pub fn root_metadata(&self) -> &Metadata {
        &self.entries[0].1
    }

    /// Hashes each entry's path, inode number, size and ctime.
    pub fn compute_fingerprint(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for (path, metadata) in &self.entries {
            let fields = [metadata.ino(), metadata.size(), get_ctime(metadata).as_nanos() as u64];
            hasher.update(path.as_os_str().as_bytes()).update(&[0]);
            hasher.update(fields.map(u64::to_le_bytes).as_flattened());
        }
        hasher.finalize().to_string()
    }

    /// Sleeps until the clock tick of the newest ctime has passed. Call it before reading the files:
    /// a second write within the same tick would not change the fingerprint.
    pub fn wait_for_timestamp_tick(&self) {
        let ctimes = self.entries.iter().map(|(_, metadata)| get_ctime(metadata));
        let newest_ctime = ctimes.max().unwrap_or_default();
        // A filesystem without sub-second timestamps may round down by up to two seconds.
        let tick = Duration::from_millis(if newest_ctime.subsec_nanos() == 0 { 2000 } else { 20 });
        let remaining_time = (UNIX_EPOCH + newest_ctime + tick).duration_since(SystemTime::now());
        thread::sleep(remaining_time.unwrap_or_default().min(tick));
    }

    /// Maps the uid and gid of the root directory to 0, because an unprivileged user cannot create
    /// files that root owns.
    pub fn build_tree(&self) -> Result<FileTree, ImageBuildError> {
        let mut tree = FileTree::new();
        let mut paths_by_inode = HashMap::new();
        let map_id = |id, root_id| if id == root_id { 0 } else { id };
        for (host_path, metadata) in &self.entries {
            let path = host_path.trim_prefix(&self.root);
            let content = if metadata.is_dir() {
                DriveContent::Directory
            } else if metadata.is_symlink() {
                DriveContent::Symlink(fs::read_link(host_path)?)
            } else if !metadata.is_file() {
                continue;
            } else if let first_path =
                *paths_by_inode.entry((metadata.dev(), metadata.ino())).or_insert(path)
                && first_path != path
            {
                DriveContent::HardLink(first_path.into())
            } else {
                tree.limits.add_compressed_bytes(metadata.len())?;
                tree.limits.add_uncompressed_bytes(metadata.len())?;
                DriveContent::HostFile(host_path.clone(), metadata.len())
            };
            let owner = map_id(metadata.uid(), self.root_metadata().uid());
            tree.add_entry(LayerEntry::Supported(DriveEntry {
                permissions: extract_permissions(metadata.mode()),
                group: Some(map_id(metadata.gid(), self.root_metadata().gid())),
                ..DriveEntry::from_metadata(metadata, path.into(), content, owner)
            }))?;
        }
        Ok(tree)
    }
}

fn get_ctime(metadata: &Metadata) -> Duration {
    Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32)
}
