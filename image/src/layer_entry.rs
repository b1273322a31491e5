//! Validates the header of a tar entry.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use alibi_assets::erofs::{DriveContent, DriveEntry};
use tar::EntryType;

use crate::error::ImageBuildError;
use crate::limits::{LimitTracker, MAX_PATH_BYTES};

/// An entry of an archive. Its paths are relative, and have no `.` or `..` component.
pub enum LayerEntry {
    Supported(DriveEntry),
    /// A device, FIFO or other special file. It replaces a lower layer's entry at its path, and is
    /// omitted from the drive.
    Special(PathBuf),
}

impl LayerEntry {
    pub fn path(&self) -> &Path {
        match self {
            Self::Supported(DriveEntry { path, .. }) | Self::Special(path) => path,
        }
    }

    /// `file_content` is used if `entry` is a regular file.
    pub fn from_tar_entry(
        entry: &mut tar::Entry<'_, impl Read>,
        file_content: DriveContent,
        limits: &mut LimitTracker,
    ) -> io::Result<Self> {
        let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
        let is_pax_sparse =
            extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse."));

        let path_bytes = entry.path_bytes();
        let target_bytes = entry.link_name_bytes().unwrap_or_default();
        limits.add_path(path_bytes.len() + target_bytes.len())?;
        let raw_path = Path::new(OsStr::from_bytes(&path_bytes));
        let target = Path::new(OsStr::from_bytes(&target_bytes));
        let make_error =
            |reason| io::Error::from(ImageBuildError::from_invalid_entry(raw_path, reason));
        if path_bytes.len() > MAX_PATH_BYTES || target_bytes.len() > MAX_PATH_BYTES {
            return Err(make_error("has a path or link target of over 4095 bytes"));
        }
        if path_bytes.contains(&0) || target_bytes.contains(&0) {
            return Err(make_error("has a NUL byte in its path or link target"));
        }
        let path =
            normalize_path(raw_path).ok_or_else(|| make_error("is outside the image root"))?;

        let header = entry.header();
        let content = match header.entry_type() {
            _ if is_pax_sparse => return Err(make_error("is a sparse file in the pax format")),
            EntryType::Directory => DriveContent::Directory,
            // The V7 tar format has no entry type for a directory.
            EntryType::Regular if path_bytes.ends_with(b"/") => DriveContent::Directory,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => file_content,
            EntryType::Symlink if target.is_empty() => {
                return Err(make_error("is a symlink with an empty target"));
            }
            EntryType::Symlink => DriveContent::Symlink(target.into()),
            EntryType::Link => DriveContent::HardLink(
                normalize_path(target)
                    .ok_or_else(|| make_error("is a hard link to a path outside the image root"))?,
            ),
            _ => return Ok(Self::Special(path)),
        };
        // Some tar writers leave a numeric field blank to mean zero.
        let parse_id = |field: io::Result<u64>| {
            u32::try_from(field.unwrap_or(0))
                .map_err(|_| make_error("has a uid or gid that does not fit in 32 bits"))
        };
        Ok(Self::Supported(DriveEntry {
            owner: parse_id(header.uid())?,
            group: Some(parse_id(header.gid())?),
            modified_time: (header.mtime().unwrap_or(0).cast_signed(), 0),
            ..DriveEntry::new(path, content, extract_permissions(header.mode().unwrap_or(0)))
        }))
    }
}

/// Removes the file type and the set-id bits from `mode`.
pub fn extract_permissions(mode: u32) -> u16 {
    mode as u16 & 0o1777
}

/// Returns `None` if `..` escapes the root. As in Docker, an absolute path starts at the image root.
fn normalize_path(path: &Path) -> Option<PathBuf> {
    let mut normalized_path = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => normalized_path.push(name),
            Component::ParentDir if normalized_path.pop() => {}
            Component::ParentDir => return None,
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Some(normalized_path)
}
