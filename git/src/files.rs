//! Converts git's byte paths, and reads files without following symbolic links.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix::bstr::{BStr, ByteSlice};

use crate::Result;

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub(crate) fn as_bstr(path: &Path) -> &BStr {
    path.as_os_str().as_bytes().as_bstr()
}

/// The limit for a file that is read into memory, such as the index.
pub(crate) const MAX_FILE_BYTES: u64 = 2 << 30;

/// Returns `None` unless `path` is a regular file. A symbolic link could point to any of the user's
/// files.
pub(crate) fn read_regular_file(path: &Path) -> Result<Option<Vec<u8>>> {
    let is_regular = fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_file());
    if !is_regular {
        return Ok(None);
    }
    Ok(Some(alibi_input::read_file(path, MAX_FILE_BYTES)?))
}

/// Returns the regular files at or below `root`/`relative_path`, with their paths relative to
/// `root`. No symbolic link below `root` is followed.
pub(crate) fn list_regular_files(root: &Path, relative_path: &str) -> Vec<(PathBuf, Metadata)> {
    let mut ancestors = Path::new(relative_path).ancestors();
    if ancestors.any(|ancestor| !ancestor.is_empty() && root.join(ancestor).is_symlink()) {
        return Vec::new();
    }
    let entries = walkdir::WalkDir::new(root.join(relative_path)).into_iter().flatten();
    entries
        .filter(|entry| entry.file_type().is_file())
        .filter_map(|entry| {
            Some((entry.path().trim_prefix(root).into(), fs::symlink_metadata(entry.path()).ok()?))
        })
        .collect()
}
