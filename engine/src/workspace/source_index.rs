//! The metadata of each file of one workspace entry on the host, as in git's index. Unless a
//! directory is new or an ignore rule has changed, finding the edits takes one `lstat` for each file.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use alibi_policy::Policy;
use alibi_schemas::credential::is_credential_path;
use alibi_schemas::text::{escape_path, unescape_path};
use alibi_schemas::{IgnoreFile, WorkspaceInfo};
use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, statat};
use rustix::io::Errno;

use super::ignore_files::IgnoreTracker;
use super::parts::{PartSource, WorkspacePart};
use super::scan::{DirectoryScan, UNREADABLE_REASON, list_tracked_ignored_files};
use crate::error::Result;

const MIN_PARALLEL_STAT_COUNT: usize = 512;

/// The metadata that changes with each edit of a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileStamp {
    pub mode: u32,
    inode: u64,
    size: u64,
    ctime: Duration,
}

impl FileStamp {
    fn new(mode: u32, inode: u64, size: u64, ctime: (i64, u32)) -> Self {
        Self { mode, inode, size, ctime: Duration::new(ctime.0.unsigned_abs(), ctime.1) }
    }

    fn from_metadata(metadata: &fs::Metadata) -> Self {
        let ctime = (metadata.ctime(), metadata.ctime_nsec() as u32);
        Self::new(metadata.mode(), metadata.ino(), metadata.size(), ctime)
    }

    /// Returns a stamp that equals no file's.
    pub fn from_mode(mode: u32) -> Self {
        Self::new(mode, 0, 0, (0, 0))
    }

    pub fn is_directory(self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    fn is_changed_since(self, time: SystemTime) -> bool {
        // A filesystem without sub-second timestamps may round down by two seconds.
        let resolution_ms = if self.ctime.subsec_nanos() == 0 { 2000 } else { 20 };
        UNIX_EPOCH + self.ctime + Duration::from_millis(resolution_ms) >= time
    }

    /// A second edit within one tick of the clock leaves the stamp unchanged. A stamp that was that
    /// recent at `scan_time` is therefore replaced by one that forces a comparison of the content.
    fn to_reliable(self, scan_time: SystemTime) -> Self {
        if self.is_changed_since(scan_time) { Self::from_mode(self.mode) } else { self }
    }
}

#[derive(Clone)]
pub struct IndexEntry {
    /// Relative to the source. It is empty for the source itself.
    pub path: PathBuf,
    /// `None` if the sandbox has no version of this path from the host.
    pub synced_stamp: Option<FileStamp>,
    /// `None` if the path was absent or excluded at the last refresh.
    pub host_stamp: Option<FileStamp>,
    /// Whether `host_stamp` can hide a later edit.
    is_racy: bool,
}

impl IndexEntry {
    pub fn from_synced(path: PathBuf, stamp: FileStamp) -> Self {
        Self { path, synced_stamp: Some(stamp), host_stamp: Some(stamp), is_racy: false }
    }

    fn set_host_stamp(&mut self, stamp: Option<FileStamp>, scan_time: SystemTime) {
        self.host_stamp = stamp;
        self.is_racy = stamp.is_some_and(|stamp| stamp.is_changed_since(scan_time));
    }

    /// Records that the sandbox has the host's version.
    pub fn confirm(&mut self) {
        let to_synced =
            |stamp: FileStamp| if self.is_racy { FileStamp::from_mode(stamp.mode) } else { stamp };
        self.synced_stamp = self.host_stamp.map(to_synced);
    }
}

pub struct SourceIndex {
    pub sandbox_path: PathBuf,
    pub host_path: PathBuf,
    /// Sorted by the bytes of the path, once `sort_entries` has been called.
    pub entries: Vec<IndexEntry>,
    /// The roots that the last scan omitted by name, or that another entry of the manifest covers.
    excluded_paths: HashSet<PathBuf>,
    /// The ignore files from outside the source, at the last scan.
    outer_ignore_files: Vec<IgnoreFile>,
    /// The time from which a change of git's index has not been examined.
    tracked_files_time: SystemTime,
}

/// Returns the roots of the bare repositories in `scan`, which the start copies without their secrets.
fn list_bare_repositories(host_path: &Path, scan: &DirectoryScan) -> Vec<PathBuf> {
    let heads = scan.entries.iter().filter(|entry| entry.path.ends_with("HEAD"));
    let is_repository = |path: &&Path| {
        ["objects", "refs"].iter().all(|name| host_path.join(path).join(name).is_dir())
    };
    heads.filter_map(|entry| entry.path.parent()).filter(is_repository).map(Into::into).collect()
}

impl SourceIndex {
    /// Indexes `parts[part_index]`, which was scanned after `scan_time`. Returns `None` unless its
    /// source is on the host.
    pub fn from_part(
        parts: &[WorkspacePart],
        part_index: usize,
        scan_time: SystemTime,
    ) -> Option<Self> {
        let WorkspacePart { sandbox_path, source, .. } = &parts[part_index];
        let build_entry = |path: &Path, metadata| {
            IndexEntry::from_synced(
                path.into(),
                FileStamp::from_metadata(metadata).to_reliable(scan_time),
            )
        };
        let (PartSource::Directory(host_path, _) | PartSource::File(host_path, _)) = source else {
            return None;
        };
        let mut index = Self {
            sandbox_path: sandbox_path.clone(),
            host_path: host_path.clone(),
            entries: Vec::new(),
            excluded_paths: HashSet::new(),
            outer_ignore_files: Vec::new(),
            tracked_files_time: scan_time,
        };
        if let PartSource::File(_, metadata) = source {
            index.entries.push(build_entry(Path::new(""), metadata));
        } else if let PartSource::Directory(_, scan) = source {
            let later_parts = parts[part_index + 1..].iter();
            let covered_paths =
                later_parts.flat_map(|part| part.sandbox_path.strip_prefix(sandbox_path));
            let mut covered_paths: Vec<_> = covered_paths.map(PathBuf::from).collect();
            covered_paths.extend(list_bare_repositories(host_path, scan));
            let entries = scan.entries.iter().filter(|entry| {
                !covered_paths.iter().any(|covered_path| {
                    entry.path.starts_with(covered_path)
                        || covered_path.starts_with(&entry.path) && !entry.metadata.is_dir()
                })
            });
            index.entries.extend(entries.map(|entry| build_entry(&entry.path, &entry.metadata)));
            index
                .entries
                .push(IndexEntry::from_synced(PathBuf::new(), FileStamp::from_mode(libc::S_IFDIR)));

            let omitted_paths =
                scan.omitted_paths.iter().filter(|path| path.reason != UNREADABLE_REASON);
            index.excluded_paths.extend(omitted_paths.map(|omitted| unescape_path(&omitted.path)));
            index.excluded_paths.extend(covered_paths);
            let mut info = WorkspaceInfo::default();
            scan.record_ignore_rules(sandbox_path, &mut info);
            info.ignore_files.retain(|file| file.directory == escape_path(sandbox_path));
            index.outer_ignore_files = info.ignore_files;
        }
        Some(index)
    }

    pub fn sort_entries(&mut self) {
        self.entries.par_sort_by(|left, right| left.path.as_os_str().cmp(right.path.as_os_str()));
    }

    pub fn find_entry(&self, path: &OsStr) -> Option<usize> {
        self.entries.binary_search_by(|entry| entry.path.as_os_str().cmp(path)).ok()
    }

    pub fn is_excluded(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.excluded_paths.contains(ancestor))
    }

    /// Updates each entry's `host_stamp`. Returns false if only a scan can tell what has changed.
    pub fn refresh_stamps(&mut self, policy: &Policy) -> Result<bool> {
        let scan_time = SystemTime::now();
        self.sort_entries();
        // The source must exist: a project that was moved has not had all its files deleted.
        let root = fs_err::File::open(&self.host_path)?.into_file();
        let host_path = &self.host_path;
        let refresh_entries = || {
            let entries = self.entries.par_iter_mut().with_min_len(MIN_PARALLEL_STAT_COUNT);
            entries.all(|entry| refresh_entry(entry, &root, host_path, scan_time))
        };
        let is_directory = root.metadata()?.is_dir();
        let (has_same_entries, outer_ignore_files) = rayon::join(refresh_entries, || {
            let tracker = is_directory.then(|| IgnoreTracker::new(host_path));
            let files = tracker.map_or_default(|tracker| tracker.finish().0);
            Vec::from_iter(files.iter().map(|file| file.to_record(&self.sandbox_path)))
        });
        let is_current = has_same_entries
            && outer_ignore_files == self.outer_ignore_files
            && (!is_directory
                || self.add_new_files(policy, scan_time) && !self.has_new_tracked_files());
        if is_current {
            self.tracked_files_time = scan_time;
        }
        Ok(is_current)
    }

    /// Indexes the new files in the changed directories. Returns false if that needs a scan.
    fn add_new_files(&mut self, policy: &Policy, scan_time: SystemTime) -> bool {
        let Some(new_files) = self.list_new_files(policy) else { return false };
        for (path, stamp) in new_files {
            let mut entry =
                IndexEntry { synced_stamp: None, ..IndexEntry::from_synced(path, stamp) };
            entry.set_host_stamp(Some(stamp), scan_time);
            self.entries.push(entry);
        }
        self.sort_entries();
        true
    }

    /// Returns `None` for a new directory, and for a new file that affects which others are copied.
    fn list_new_files(&self, policy: &Policy) -> Option<Vec<(PathBuf, FileStamp)>> {
        let changed_directories = self.entries.iter().filter(|entry| {
            entry.host_stamp.is_some_and(FileStamp::is_directory)
                && entry.host_stamp != entry.synced_stamp
        });
        let mut new_files = Vec::new();
        let mut ignore_tracker = None;
        for directory in changed_directories {
            let unknown_paths = self.list_unknown_paths(&directory.path, policy)?;
            if unknown_paths.is_empty() {
                continue;
            }
            let tracker = ignore_tracker.get_or_insert_with(|| IgnoreTracker::new(&self.host_path));
            // An ignored directory is indexed if git tracks a file in it.
            let mut is_directory_ignored = false;
            let mut ancestor = self.host_path.clone();
            for name in &directory.path {
                ancestor.push(name);
                is_directory_ignored |= tracker.is_ignored(&ancestor, true);
                tracker.enter_directory(&ancestor);
            }
            for path in unknown_paths {
                let host_path = self.host_path.join(&path);
                let sandbox_path = self.sandbox_path.join(&path);
                let metadata = fs::symlink_metadata(&host_path).ok()?;
                if policy
                    .list_allowed_secrets()
                    .iter()
                    .any(|secret| secret.starts_with(&sandbox_path))
                {
                    return None;
                } else if is_directory_ignored || tracker.is_ignored(&host_path, metadata.is_dir())
                {
                    continue;
                } else if !(metadata.is_file() || metadata.is_symlink())
                    || is_credential_path(&host_path.to_string_lossy())
                    // `HEAD` can complete a bare repository.
                    || [".gitignore", "HEAD"].iter().any(|name| path.ends_with(name))
                    || self.excluded_paths.iter().any(|excluded| excluded.starts_with(&path))
                {
                    return None;
                }
                new_files.push((path, FileStamp::from_metadata(&metadata)));
            }
        }
        Some(new_files)
    }

    /// Lists the entries of `directory` that are neither indexed nor known to be excluded.
    fn list_unknown_paths(&self, directory: &Path, policy: &Policy) -> Option<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for child in fs::read_dir(self.host_path.join(directory)).ok()? {
            let path = directory.join(child.ok()?.file_name());
            if self.find_entry(path.as_os_str()).is_none()
                && !path.ends_with(".git")
                && !self.is_excluded(&path)
                && !policy.dependency_paths().is_in_output(&self.sandbox_path.join(&path))
            {
                paths.push(path);
            }
        }
        Some(paths)
    }

    /// Returns whether git now tracks an ignored file that is not indexed.
    fn has_new_tracked_files(&self) -> bool {
        let Ok(repository) = gix::discover(&self.host_path) else { return false };
        let stamp = fs::metadata(repository.index_path())
            .map(|metadata| FileStamp::from_metadata(&metadata));
        stamp.is_ok_and(|stamp| stamp.is_changed_since(self.tracked_files_time))
            && list_tracked_ignored_files(&self.host_path)
                .iter()
                .any(|path| self.find_entry(path.as_os_str()).is_none())
    }

    /// Takes the host's side from `scanned`, a new index of the same source.
    pub fn merge_scan(&mut self, mut scanned: Self) {
        scanned.sort_entries();
        for entry in &mut scanned.entries {
            entry.synced_stamp = None;
        }
        let mut missing_entries = Vec::new();
        for entry in std::mem::take(&mut self.entries) {
            match scanned.find_entry(entry.path.as_os_str()) {
                Some(index) => scanned.entries[index].synced_stamp = entry.synced_stamp,
                None if entry.synced_stamp.is_some() && scanned.is_deleted(&entry.path) => {
                    missing_entries.push(IndexEntry { host_stamp: None, ..entry });
                }
                // A file that is now ignored or unreadable stays in the sandbox as it is.
                None => {}
            }
        }
        for entry in &mut scanned.entries {
            // A scan's unreliable stamp equals the previous scan's, although the file can differ.
            entry.is_racy = entry.host_stamp.is_some_and(|stamp| stamp.inode == 0);
            if let Some(stamp) = entry.host_stamp.as_mut().filter(|_| entry.is_racy) {
                stamp.size = 1;
            }
        }
        *self = scanned;
        self.entries.extend(missing_entries);
        self.sort_entries();
    }

    /// Indexes each of `sandbox_paths` that the host has deleted before any refresh has seen it.
    pub fn add_deleted_files(&mut self, sandbox_paths: &[PathBuf]) {
        let paths = sandbox_paths.iter().flat_map(|path| path.strip_prefix(&self.sandbox_path));
        let deleted_paths = paths.filter(|path| {
            self.find_entry(path.as_os_str()).is_none()
                && !self.is_excluded(path)
                && self.is_deleted(path)
        });
        let entries = Vec::from_iter(deleted_paths.map(|path| IndexEntry {
            host_stamp: None,
            ..IndexEntry::from_synced(path.into(), FileStamp::from_mode(libc::S_IFREG))
        }));
        self.entries.extend(entries);
    }

    fn is_deleted(&self, path: &Path) -> bool {
        let is_file = |ancestor: &Path| {
            let stamp = self
                .find_entry(ancestor.as_os_str())
                .and_then(|index| self.entries[index].host_stamp);
            stamp.is_some_and(|stamp| !stamp.is_directory())
        };
        path.ancestors().any(is_file)
            || fs::symlink_metadata(self.host_path.join(path))
                .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
    }
}

/// Returns false if the entry's change can affect which other files are copied.
fn refresh_entry(
    entry: &mut IndexEntry,
    root: &File,
    host_path: &Path,
    scan_time: SystemTime,
) -> bool {
    let result = if entry.path.is_empty() {
        statat(CWD, host_path, AtFlags::empty())
    } else {
        statat(root, &entry.path, AtFlags::SYMLINK_NOFOLLOW)
    };
    let stamp = match result {
        Ok(stat) => {
            let ctime = (stat.st_ctime, stat.st_ctime_nsec as u32);
            Some(FileStamp::new(stat.st_mode, stat.st_ino, stat.st_size.cast_unsigned(), ctime))
        }
        Err(Errno::NOENT) => None,
        Err(_) => return false,
    };
    let previous_stamp = entry.host_stamp;
    entry.set_host_stamp(stamp, scan_time);
    if stamp == entry.synced_stamp {
        return true;
    }
    let get_file_type = |stamp: Option<FileStamp>| stamp.map(|stamp| stamp.mode & libc::S_IFMT);
    let has_same_type = |other_stamp| get_file_type(other_stamp) == get_file_type(stamp);
    !entry.path.ends_with(".gitignore")
        && (stamp.is_none() || has_same_type(previous_stamp) && has_same_type(entry.synced_stamp))
}
