//! Validates and compares paths from a sandbox, which are untrusted byte strings.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use alibi_schemas::text;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The journal of an apply in progress. Its temporary files have this name as a prefix.
pub(crate) const JOURNAL_NAME: &str = ".alibi-apply";
/// Linux's limit on one path component.
pub(crate) const MAX_NAME_BYTES: usize = 255;
/// Linux's limit on a path, and on a symbolic link's target.
pub(crate) const MAX_PATH_BYTES: usize = 4095;

#[derive(Debug, thiserror::Error)]
#[error("the path `{}` {reason}", format_path_bytes(path))]
pub(crate) struct InvalidPath {
    pub path: Vec<u8>,
    pub reason: &'static str,
}

/// A relative path that lexically stays inside the target directory. It displays with control
/// characters escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetPath(Vec<u8>);

impl TargetPath {
    pub(crate) fn new(path: Vec<u8>) -> Result<Self, InvalidPath> {
        let reason = if path.starts_with(b"/") {
            "is absolute"
        } else if split_components(&path).any(|component| matches!(component, b"" | b"." | b"..")) {
            "has an empty, `.` or `..` component"
        } else if path.contains(&0) {
            "contains a NUL byte"
        } else if is_too_long(&path) {
            "is too long"
        } else {
            return Ok(Self(path));
        };
        Err(InvalidPath { path, reason })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub(crate) fn file_name(&self) -> &[u8] {
        split_parent(&self.0).1
    }

    /// The paths of the directories that contain this path, outermost first.
    pub(crate) fn ancestors(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        let slashes = self.0.iter().enumerate().filter(|(_, byte)| **byte == b'/');
        slashes.map(|(index, _)| &self.0[..index])
    }
}

impl Borrow<[u8]> for TargetPath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for TargetPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&text::escape_bytes(&self.0))
    }
}

impl<'de> Deserialize<'de> for TargetPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let escaped_path = String::deserialize(deserializer)?;
        Self::new(text::unescape_bytes(&escaped_path)).map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for TargetPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format_path_bytes(&self.0))
    }
}

pub(crate) fn is_too_long(path: &[u8]) -> bool {
    path.len() > MAX_PATH_BYTES
        || split_components(path).any(|component| component.len() > MAX_NAME_BYTES)
}

/// Returns whether a later apply could mistake `path` for its journal or one of its temporary
/// files.
pub(crate) fn is_reserved(path: &[u8]) -> bool {
    fold_path(path).split('/').any(|component| component.starts_with(JOURNAL_NAME))
}

/// Formats `path` with invalid UTF-8 and control characters escaped.
pub(crate) fn format_path_bytes(path: &[u8]) -> String {
    text::escape_control_characters(&text::escape_bytes(path)).into_owned()
}

pub(crate) fn split_components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
}

/// Splits `path` into its parent, which is empty for a top-level entry, and its file name.
pub(crate) fn split_parent(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|byte| *byte == b'/') {
        Some(slash_index) => (&path[..slash_index], &path[slash_index + 1..]),
        None => (b"", path),
    }
}

pub(crate) fn join_path(directory: &[u8], name: &[u8]) -> Vec<u8> {
    if directory.is_empty() { name.into() } else { [directory, name].join(&b'/') }
}

/// Returns one canonical form for all the paths that some filesystem treats as equal to `path`.
///
/// Many filesystems ignore case, and HFS+ ignores some zero-width characters. NTFS also separates
/// components at a backslash, and ignores a stream name and trailing dots and spaces.
pub(crate) fn fold_path(path: &[u8]) -> String {
    let is_ignored = |character| {
        matches!(character, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
            || matches!(character, '\u{206a}'..='\u{206f}' | '\u{feff}')
    };
    // Converting to upper case first also folds the long s and the dotless i.
    let text = String::from_utf8_lossy(path).replace(is_ignored, "").to_uppercase().to_lowercase();
    let components = text.split(['/', '\\']).map(|component| {
        let file_name = component.split_once(':').map_or(component, |(name, _stream)| name);
        file_name.trim_end_matches(['.', ' '])
    });
    components.collect::<Vec<_>>().join("/")
}

/// Returns whether some filesystem treats a component of `path` as `.git`. `git~1` is its 8.3 short
/// name.
pub(crate) fn is_in_git(path: &[u8]) -> bool {
    fold_path(path).split('/').any(|component| matches!(component, ".git" | "git~1"))
}

/// Returns whether some filesystem treats a component of `path` as `.gitmodules`. Git rejects an
/// entire patch that has a symbolic link at such a path.
pub(crate) fn is_gitmodules(path: &[u8]) -> bool {
    fold_path(path).split('/').any(|component| {
        component == ".gitmodules"
            || component.starts_with("gitmod~")
            || component.starts_with("gi7eba~")
    })
}

/// Returns the hash of the regular file or the link at `target`. It only selects a merge base, and
/// `apply` checks the file again.
pub fn hash_host_file(directory: &Path, target: &str) -> Option<String> {
    let path = directory
        .join(TargetPath::new(alibi_schemas::text::unescape_bytes(target)).ok()?.as_path());
    let metadata = path.symlink_metadata().ok()?;
    let content = if metadata.is_symlink() {
        path.read_link().ok()?.into_os_string().into_encoded_bytes()
    } else if metadata.is_file() && metadata.len() <= alibi_recorder::MAX_CONTENT_BYTES {
        fs_err::read(path).ok()?
    } else {
        return None;
    };
    Some(blake3::hash(&content).to_string())
}
