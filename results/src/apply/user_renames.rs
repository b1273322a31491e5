//! Finds where the user has moved a file since the run began.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use alibi_schemas::Timestamp;
use alibi_secrets::mask_tokens;

use super::directory::DirectoryHandle;
use crate::TargetPath;
use crate::merge::compute_similarity;
use crate::path::is_in_git;

/// Stricter than for a patch, because a false match would edit an unrelated file.
const MIN_SIMILARITY_PERCENT: u64 = 75;
const MAX_FILE_BYTES: u64 = 1 << 20;
/// The maximum number of files that are read for one missing file.
const MAX_CANDIDATE_COUNT: usize = 1000;

pub(super) struct RenameFinder<'a> {
    root: &'a DirectoryHandle,
    root_path: &'a Path,
    run_start: Timestamp,
    /// Listed when a file is first found missing.
    candidates: OnceCell<Vec<RenameCandidate>>,
}

struct RenameCandidate {
    path: TargetPath,
    size: u64,
    /// If false, only an ancestor directory was renamed, and the file name is unchanged.
    is_changed: bool,
}

impl<'a> RenameFinder<'a> {
    pub fn new(root: &'a DirectoryHandle, root_path: &'a Path, run_start: Timestamp) -> Self {
        Self { root, root_path, run_start, candidates: OnceCell::new() }
    }

    /// Returns the file that may have been renamed since the run began and is similar to one of
    /// `versions`, if exactly one such file exists.
    pub fn find_new_path(
        &self,
        old_path: &TargetPath,
        versions: &[Vec<u8>; 2],
    ) -> Option<TargetPath> {
        let has_similar_size = |size: u64| {
            let mut sizes = versions.iter().map(|version| version.len() as u64);
            sizes.any(|other| size.min(other) * 100 >= size.max(other) * MIN_SIMILARITY_PERCENT)
        };
        let candidates = self.candidates.get_or_init(|| self.list_candidates()).iter();
        let candidates: Vec<_> = candidates
            .filter(|file| file.is_changed || file.path.file_name() == old_path.file_name())
            .filter(|file| has_similar_size(file.size))
            .collect();
        if candidates.len() > MAX_CANDIDATE_COUNT {
            return None;
        }
        let mut matches = candidates.into_iter().filter(|file| {
            self.root.read_file(file.path.as_bytes()).is_ok_and(|content| {
                let content = mask_tokens(&content);
                versions
                    .iter()
                    .any(|version| compute_similarity(version, &content) >= MIN_SIMILARITY_PERCENT)
            })
        });
        matches.next().filter(|_| matches.next().is_none()).map(|file| file.path.clone())
    }

    /// Lists the rename candidates. A rename updates the ctime of a file or directory, but not its
    /// mtime.
    fn list_candidates(&self) -> Vec<RenameCandidate> {
        let mut candidates = Vec::new();
        let mut moved_directories = HashSet::<PathBuf>::new();
        let mut walk = ignore::WalkBuilder::new(self.root_path);
        walk.hidden(false).ignore(false).require_git(false).parents(false);
        walk.filter_entry(|entry| !is_in_git(entry.file_name().as_bytes()));
        for entry in walk.build().flatten().filter(|entry| entry.depth() > 0) {
            let Ok(metadata) = entry.metadata() else { continue };
            let ctime =
                Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32);
            let is_changed = Timestamp::from(UNIX_EPOCH + ctime) >= self.run_start;
            let is_parent_moved =
                entry.path().parent().is_some_and(|path| moved_directories.contains(path));
            if metadata.is_dir() {
                let is_renamed = is_changed && metadata.modified().ok() != Some(UNIX_EPOCH + ctime);
                if is_renamed || is_parent_moved {
                    moved_directories.insert(entry.into_path());
                }
            } else if metadata.is_file()
                && (is_changed || is_parent_moved)
                && (1..=MAX_FILE_BYTES).contains(&metadata.len())
                && let Ok(path) = TargetPath::new(
                    entry.path().trim_prefix(self.root_path).as_os_str().as_bytes().into(),
                )
            {
                candidates.push(RenameCandidate { path, size: metadata.len(), is_changed });
            }
        }
        candidates
    }
}
