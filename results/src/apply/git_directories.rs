//! Detects directories that git treats as a git directory, regardless of their name. A git command
//! inside one loads its `config`, which can specify programs to execute.

use std::collections::{HashMap, HashSet};
use std::io;
use std::iter::once;

use super::directory::{DirectoryHandle, PathLookup, get_file_type};
use crate::path::{fold_path, join_path, split_parent};
use crate::{ChangeSet, TargetPath};

pub(super) struct GitDirectoryDetector<'a> {
    directory: &'a DirectoryHandle,
    /// The [`compute_path_key`] of each `HEAD`, `commondir`, `objects` and `refs` entry that the
    /// changes create.
    pending_markers: HashSet<blake3::Hash>,
    cached_results: HashMap<&'a [u8], bool>,
}

/// Hashes `path`, because storing every ancestor of a deep path would need quadratic memory.
fn compute_path_key(path: &[u8]) -> blake3::Hash {
    blake3::hash(fold_path(path).as_bytes())
}

impl<'a> GitDirectoryDetector<'a> {
    pub fn new(changes: &ChangeSet, directory: &'a DirectoryHandle) -> Self {
        let has_any_name =
            |path: &[u8], names: &[&str]| names.contains(&&*fold_path(split_parent(path).1));
        let mut pending_markers = HashSet::new();
        for (path, _) in changes.files.iter().filter(|(_, versions)| versions.after.is_some()) {
            let directories =
                path.ancestors().filter(|path| has_any_name(path, &["objects", "refs"]));
            let file = once(path.as_bytes())
                .filter(|path| has_any_name(path, &["head", "commondir", "objects", "refs"]));
            pending_markers.extend(directories.chain(file).map(compute_path_key));
        }
        Self { directory, pending_markers, cached_results: HashMap::new() }
    }

    /// Returns the outermost git directory that contains `path`, before or after the changes.
    pub fn find_enclosing(&mut self, path: &'a TargetPath) -> io::Result<Option<&'a [u8]>> {
        for directory in once(&b""[..]).chain(path.ancestors()) {
            if !self.cached_results.contains_key(directory) {
                self.cached_results.insert(directory, self.is_git_directory(directory)?);
            }
            if self.cached_results[directory] {
                return Ok(Some(directory));
            }
        }
        Ok(None)
    }

    /// Implements git's test, except for validating the content of `HEAD`. With `commondir`,
    /// `objects` and `refs` are in another directory.
    fn is_git_directory(&self, directory: &[u8]) -> io::Result<bool> {
        let has_entry = |name: &str, may_be_directory: bool| -> io::Result<bool> {
            let path = join_path(directory, name.as_bytes());
            let exists = matches!(self.directory.look_up_path(&path)?,
                PathLookup::Entry(stat) if may_be_directory || !get_file_type(&stat).is_dir());
            Ok(exists
                || !self.pending_markers.is_empty()
                    && self.pending_markers.contains(&compute_path_key(&path)))
        };
        Ok(has_entry("HEAD", false)?
            && (has_entry("commondir", false)?
                || has_entry("objects", true)? && has_entry("refs", true)?))
    }
}
