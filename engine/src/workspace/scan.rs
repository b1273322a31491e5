//! Selects, by name, the files of a host directory that are copied to a workspace. It reads no content.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use alibi_schemas::credential::is_credential_path;
use alibi_schemas::text::escape_bytes;
use alibi_schemas::{OmittedPath, WORKSPACE, WorkspaceInfo};

use super::git::build_git_command;
use super::ignore_files::{CapturedIgnoreFile, IgnoreTracker};
use crate::error::{Error, Result};

pub const CREDENTIAL_REASON: &str = OmittedPath::CREDENTIAL;
pub const UNREADABLE_REASON: &str = "cannot be read";
pub const IGNORED_REASON: &str = "ignored by git";
const MAX_FILE_COUNT: usize = 1_000_000;
const MAX_TOTAL_BYTES: u64 = 32 << 30;
/// Limits on the ignore rules in a plan, which is one event.
const MAX_RECORDED_PATTERN_BYTES: usize = 4 << 20;
const MAX_RECORDED_TRACKED_COUNT: usize = 1000;

pub struct ScannedEntry {
    /// Relative to the scanned directory.
    pub path: PathBuf,
    pub metadata: Metadata,
}

/// Selects the files that a scan omits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ScanFilter {
    /// Credentials and the files that git ignores.
    #[default]
    Project,
    Credentials,
    Nothing,
}

#[derive(Default)]
pub struct DirectoryScan {
    pub filter: ScanFilter,
    /// Unordered. It includes the parent directories of each entry.
    pub entries: Vec<ScannedEntry>,
    pub omitted_paths: Vec<OmittedPath>,
    started_at: Option<SystemTime>,
    total_bytes: u64,
    /// The `.git` directories, inside which no ignore rule applies.
    repositories: Vec<PathBuf>,
    alibi_directories: Vec<PathBuf>,
    ignore_files: Vec<CapturedIgnoreFile>,
    /// Files that git tracks despite an ignore rule, and that the source directory lacks.
    absent_tracked_paths: Vec<PathBuf>,
}

pub fn build_omitted_path(path: &Path, reason: &str) -> OmittedPath {
    OmittedPath { path: escape_bytes(path.as_os_str().as_bytes()), reason: reason.into() }
}

fn get_ctime(metadata: &Metadata) -> Duration {
    Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32)
}

pub fn is_in_git(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}

/// Returns the fingerprint of a scan that has only this file.
pub fn compute_file_fingerprint(
    path: &Path,
    metadata: &Metadata,
) -> (u128, usize, Option<SystemTime>) {
    let entries = vec![ScannedEntry { path: path.into(), metadata: metadata.clone() }];
    DirectoryScan { entries, started_at: Some(SystemTime::now()), ..DirectoryScan::default() }
        .compute_fingerprint()
}

impl DirectoryScan {
    /// `alibi_directories` are the store and the cache, which are never copied.
    pub fn from_directory(
        source: &Path,
        filter: ScanFilter,
        alibi_directories: Vec<PathBuf>,
    ) -> Result<Self> {
        let is_in_repository = filter == ScanFilter::Project
            && source.ancestors().any(|directory| directory.join(".git").exists());
        let mut scan = Self {
            filter,
            alibi_directories,
            started_at: Some(SystemTime::now()),
            ..Self::default()
        };
        let mut nested_repositories = Vec::new();
        let mut tracked_paths = std::thread::scope(|scope| {
            let tracked_paths = scope.spawn(|| {
                if is_in_repository { list_tracked_ignored_files(source) } else { Vec::new() }
            });
            let ignore_tracker =
                (filter == ScanFilter::Project).then(|| IgnoreTracker::new(source));
            scan.walk_directory(source, source, ignore_tracker.as_ref());
            if let Some(ignore_tracker) = ignore_tracker {
                (scan.ignore_files, nested_repositories) = ignore_tracker.finish();
            }
            tracked_paths.join().unwrap_or_default()
        });
        for repository in nested_repositories {
            let paths = list_tracked_ignored_files(&source.join(&repository));
            tracked_paths.extend(paths.into_iter().map(|path| repository.join(path)));
        }
        // A project's `.git` is rebuilt, not copied.
        while let Some(repository) =
            scan.repositories.pop().filter(|_| filter != ScanFilter::Project)
        {
            scan.walk_directory(&repository, source, None);
        }
        scan.add_tracked_files(source, &tracked_paths);
        match scan.find_exceeded_limit() {
            Some(excess) => Err(Error::WorkspaceTooLarge { path: source.into(), excess }),
            None => Ok(scan),
        }
    }

    /// Two scans have equal fingerprints only if no file changed between them.
    pub fn compute_fingerprint(&self) -> (u128, usize, Option<SystemTime>) {
        let mut rules_hasher = DefaultHasher::new();
        (&self.ignore_files, &self.absent_tracked_paths).hash(&mut rules_hasher);
        let mut sum = u128::from(rules_hasher.finish());
        let mut is_racy = false;
        for ScannedEntry { path, metadata } in &self.entries {
            let mut hash = blake3::Hasher::new();
            hash.update(&metadata.mode().to_le_bytes());
            // Git changes its directories' timestamps whenever it creates a lock file.
            if !(metadata.is_dir() && is_in_git(path)) {
                let ctime = get_ctime(metadata);
                hash.update(
                    [metadata.ino(), metadata.size(), ctime.as_nanos() as u64]
                        .map(u64::to_le_bytes)
                        .as_flattened(),
                );
                is_racy |= self.is_racy(metadata);
            }
            let mut bytes = [0; 16];
            hash.update(path.as_os_str().as_bytes()).finalize_xof().fill(&mut bytes);
            sum = sum.wrapping_add(u128::from_le_bytes(bytes));
        }
        (sum, self.omitted_paths.len(), is_racy.then(SystemTime::now))
    }

    /// Returns whether a file is so recent that another edit, within the same tick of the clock, would
    /// leave its `metadata` unchanged.
    pub fn is_racy(&self, metadata: &Metadata) -> bool {
        let ctime = get_ctime(metadata);
        // A filesystem without sub-second timestamps may round down by two seconds.
        let resolution = Duration::from_millis(if ctime.subsec_nanos() == 0 { 2000 } else { 20 });
        self.started_at.is_none_or(|started_at| UNIX_EPOCH + ctime + resolution >= started_at)
    }

    /// Adds the rules with which collection ignores the same files. The source is copied to `sandbox_path`.
    pub fn record_ignore_rules(&self, sandbox_path: &Path, workspace: &mut WorkspaceInfo) {
        if !sandbox_path.starts_with(WORKSPACE) {
            return;
        }
        let mut pattern_bytes = 0;
        for file in self.ignore_files.iter().map(|file| file.to_record(sandbox_path)) {
            pattern_bytes += file.directory.len() + file.patterns.len();
            if pattern_bytes <= MAX_RECORDED_PATTERN_BYTES || file.patterns.is_empty() {
                workspace.ignore_files.push(file);
            }
        }
        for path in self.absent_tracked_paths.iter().take(MAX_RECORDED_TRACKED_COUNT) {
            workspace
                .absent_tracked_paths
                .push(escape_bytes(sandbox_path.join(path).as_os_str().as_bytes()));
        }
    }

    fn find_exceeded_limit(&self) -> Option<&'static str> {
        let files = (self.entries.len() > MAX_FILE_COUNT).then_some("over a million files");
        files.or((self.total_bytes > MAX_TOTAL_BYTES).then_some("over 32 GiB"))
    }

    fn walk_directory(
        &mut self,
        root: &Path,
        source: &Path,
        ignore_tracker: Option<&IgnoreTracker>,
    ) {
        let walker =
            DirectoryWalker { source, filter: self.filter, ignore_tracker, scan: Mutex::new(self) };
        rayon::scope(|scope| walker.visit_directory(scope, root));
    }

    /// `metadata` is the result of [`check_entry`]. Returns whether the entry is a directory to enter.
    fn add_entry(&mut self, host_path: &Path, path: PathBuf, metadata: CheckedMetadata) -> bool {
        let metadata = metadata.and_then(|metadata| {
            let is_own = metadata.is_dir()
                && self.alibi_directories.iter().any(|directory| directory == host_path);
            if is_own { Err("alibi's store or cache") } else { Ok(metadata) }
        });
        match metadata {
            Ok(metadata) => {
                let is_directory = metadata.is_dir();
                let is_repository = is_directory && path.ends_with(".git");
                if is_repository {
                    self.repositories.push(host_path.to_owned());
                }
                self.total_bytes += metadata.len();
                self.entries.push(ScannedEntry { path, metadata });
                is_directory && !is_repository
            }
            Err(reason) => {
                self.omitted_paths.push(build_omitted_path(&path, reason));
                false
            }
        }
    }

    /// Adds `tracked_paths`, because git does not ignore a tracked file even if a pattern matches
    /// it.
    fn add_tracked_files(&mut self, source: &Path, tracked_paths: &[PathBuf]) {
        if tracked_paths.is_empty() {
            return;
        }
        let mut is_directory_by_path: HashMap<_, _> = self
            .entries
            .iter()
            .map(|entry| (entry.path.clone(), entry.metadata.is_dir()))
            .collect();
        for file in tracked_paths {
            if source.join(file).symlink_metadata().is_err() {
                self.absent_tracked_paths.push(file.clone());
            }
            let mut path = PathBuf::new();
            for name in file {
                path.push(name);
                let may_enter = *is_directory_by_path.entry(path.clone()).or_insert_with(|| {
                    let host_path = source.join(&path);
                    fs::symlink_metadata(&host_path).is_ok_and(|metadata| {
                        let metadata = check_entry(self.filter, &host_path, &path, metadata);
                        self.add_entry(&host_path, path.clone(), metadata)
                    })
                });
                if !may_enter {
                    break;
                }
            }
        }
    }

    /// Returns the root of each tree that the ignore rules excluded.
    pub fn list_ignored_paths(&self, source: &Path) -> Vec<OmittedPath> {
        if self.filter != ScanFilter::Project {
            return Vec::new();
        }
        let scanned_paths: HashSet<_> =
            self.entries.iter().map(|entry| entry.path.as_os_str()).collect();
        let omitted_paths: HashSet<_> =
            self.omitted_paths.iter().map(|entry| &entry.path).collect();
        let directories =
            self.entries.iter().filter(|entry| entry.metadata.is_dir()).map(|entry| &*entry.path);
        let mut ignored_paths: Vec<_> = directories
            .chain([Path::new("")])
            .flat_map(|directory| {
                let listing = fs::read_dir(source.join(directory)).into_iter().flatten().flatten();
                listing.map(|entry| directory.join(entry.file_name()))
            })
            .filter(|path| !scanned_paths.contains(path.as_os_str()))
            .map(|path| build_omitted_path(&path, IGNORED_REASON))
            .filter(|entry| !omitted_paths.contains(&entry.path))
            .collect();
        ignored_paths.sort_by(|left, right| left.path.cmp(&right.path));
        ignored_paths
    }
}

/// The error is the reason why the entry is omitted.
type CheckedMetadata = Result<Metadata, &'static str>;

/// `path` is `host_path` relative to the scanned directory.
fn check_entry(
    filter: ScanFilter,
    host_path: &Path,
    path: &Path,
    metadata: Metadata,
) -> CheckedMetadata {
    // Under git's refs, a name like fix.key is a branch.
    if filter != ScanFilter::Nothing
        && is_credential_path(&host_path.to_string_lossy())
        && !(is_in_git(path) && path.iter().any(|name| name == "refs"))
    {
        Err(CREDENTIAL_REASON)
    } else if metadata.is_dir() || metadata.is_file() || metadata.is_symlink() {
        Ok(metadata)
    } else {
        Err("not a file or directory")
    }
}

/// Reads each directory in a task of its own. Unlike the `ignore` crate's walker, it reads an entry's
/// metadata through the directory's descriptor, which saves resolving the complete path.
struct DirectoryWalker<'a> {
    source: &'a Path,
    filter: ScanFilter,
    ignore_tracker: Option<&'a IgnoreTracker<'a>>,
    scan: Mutex<&'a mut DirectoryScan>,
}

impl<'a> DirectoryWalker<'a> {
    fn lock_scan(&self) -> MutexGuard<'_, &'a mut DirectoryScan> {
        self.scan.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn visit_directory<'s>(&'s self, scope: &rayon::Scope<'s>, directory: &Path) {
        let relative_directory = directory.trim_prefix(self.source);
        let rules = self.ignore_tracker.map(|tracker| tracker.get_rules(directory));
        let visit_entry = |entry: fs::DirEntry| {
            let (host_path, name) = (entry.path(), entry.file_name());
            let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if name != ".git"
                && rules.as_ref().is_some_and(|rules| rules.is_ignored(&host_path, is_directory))
            {
                return true;
            }
            let path = relative_directory.join(name);
            let metadata = (entry.metadata().or(Err(UNREADABLE_REASON)))
                .and_then(|metadata| check_entry(self.filter, &host_path, &path, metadata));
            let mut scan = self.lock_scan();
            if scan.add_entry(&host_path, path, metadata) {
                scope.spawn(move |scope| {
                    if let Some(tracker) = self.ignore_tracker {
                        tracker.enter_directory(&host_path);
                    }
                    self.visit_directory(scope, &host_path);
                });
            }
            scan.find_exceeded_limit().is_none()
        };
        let result = fs::read_dir(directory).and_then(|entries| {
            for entry in entries {
                if !visit_entry(entry?) {
                    break;
                }
            }
            Ok(())
        });
        if result.is_err() {
            let omitted_path = build_omitted_path(relative_directory, UNREADABLE_REASON);
            self.lock_scan().omitted_paths.push(omitted_path);
        }
    }
}

/// Returns an empty list if git is not installed.
pub fn list_tracked_ignored_files(source: &Path) -> Vec<PathBuf> {
    let listing = build_git_command(source, "ls-files -z --cached --ignored --exclude-standard")
        .stdin(Stdio::null())
        .output();
    let names = listing.map_or_default(|output| output.stdout);
    let paths = names.split(|byte| *byte == 0).map(|name| PathBuf::from(OsStr::from_bytes(name)));
    // A crafted index can contain any path.
    paths
        .filter(|path| {
            path.components().all(|part| matches!(part, std::path::Component::Normal(_)))
                && !path.is_empty()
        })
        .collect()
}
