//! Lists the host's files that a `copy` entry names.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use walkdir::WalkDir;

use crate::error::{Error, Result};

const MAX_ENTRY_COUNT: usize = 5000;
/// These directories are not part of an agent's configuration, and are large.
const SKIPPED_DIRECTORIES: [&str; 4] = [".git", ".venv", "__pycache__", "node_modules"];

#[derive(Clone, Debug)]
pub struct SourceFile {
    /// Relative to the listing's root. Empty if the root is this file.
    pub relative_path: PathBuf,
    /// Canonical.
    pub host_path: PathBuf,
    pub is_executable: bool,
}

#[derive(Clone, Debug)]
pub struct SourceListing {
    pub root: PathBuf,
    /// Empty if `root` does not exist.
    pub files: Vec<SourceFile>,
    /// The canonical targets of the symbolic links that lead out of `root`.
    pub link_targets: BTreeSet<PathBuf>,
}

impl SourceListing {
    /// Follows symbolic links, with which dotfile managers and skill installers work. `entry_count`
    /// is the total over all listings.
    pub fn scan(root: PathBuf, entry_count: &mut usize) -> Result<Self> {
        let mut listing = Self { root, files: Vec::new(), link_targets: BTreeSet::new() };
        let canonical_root = match fs_err::canonicalize(&listing.root) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(listing),
            result => result?,
        };
        if canonical_root != listing.root {
            listing.link_targets.insert(canonical_root.clone());
        }
        let walker = WalkDir::new(&canonical_root).follow_links(true).sort_by_file_name();
        for entry in walker.into_iter().filter_entry(|entry| {
            entry.depth() == 0 || !SKIPPED_DIRECTORIES.iter().any(|name| entry.file_name() == *name)
        }) {
            let entry = match entry {
                // The entry is a cycle, or a dangling link.
                Err(error)
                    if error.io_error().is_none_or(|cause| cause.kind() == ErrorKind::NotFound) =>
                {
                    continue;
                }
                result => result.map_err(io::Error::from)?,
            };
            *entry_count += 1;
            if *entry_count > MAX_ENTRY_COUNT {
                let limit = "5000 files and directories";
                return Err(Error::LimitExceeded { path: listing.root, limit });
            }
            let host_path = fs_err::canonicalize(entry.path())?;
            if entry.path_is_symlink() && !host_path.starts_with(&canonical_root) {
                listing.link_targets.insert(host_path.clone());
            }
            if entry.file_type().is_file() {
                listing.files.push(SourceFile {
                    relative_path: entry.path().trim_prefix(&canonical_root).into(),
                    is_executable: fs_err::metadata(&host_path)?.permissions().mode() & 0o100 != 0,
                    host_path,
                });
            }
        }
        Ok(listing)
    }
}
