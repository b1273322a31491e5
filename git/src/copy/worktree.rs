//! The working tree's omitted files, which the copy of the history must be consistent with.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The working tree's files that were not copied. Paths are relative to the copied directory.
pub struct WorktreeFiles<'a> {
    /// The files and directories that exist and are not copied, for any reason.
    pub omitted_paths: BTreeSet<PathBuf>,
    /// The subset of `omitted` that is secret.
    pub secrets: BTreeSet<PathBuf>,
    /// Whether the manifest's `allow_secrets` exempts a path from screening.
    pub is_exempt: &'a dyn Fn(&Path) -> bool,
}

impl WorktreeFiles<'_> {
    pub(super) fn is_omitted(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.omitted_paths.contains(path)) && !(self.is_exempt)(path)
    }

    pub(super) fn is_secret(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.secrets.contains(path))
    }
}
