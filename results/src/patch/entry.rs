//! One file of a patch.

use crate::changes::ContentVersion;
use crate::{ChangeSet, Result, TargetPath};

/// The kind of change that a patch makes to a file.
#[derive(Clone, Debug, PartialEq)]
pub enum ChangeStatus {
    Added,
    Deleted,
    /// The content or the executable bit changed.
    Modified,
    /// A regular file became a symbolic link, or the reverse.
    TypeChanged,
    Renamed {
        from: TargetPath,
    },
}

/// `old_path` and `new_path` differ only for a rename.
#[derive(Clone, Copy)]
pub(crate) struct PatchEntry<'a> {
    pub old_path: &'a TargetPath,
    pub new_path: &'a TargetPath,
    pub before: Option<ContentVersion>,
    pub after: Option<ContentVersion>,
    /// For a rename, the percentage of the content that is unchanged.
    pub similarity_percent: Option<u64>,
}

impl PatchEntry<'_> {
    pub fn status(&self) -> ChangeStatus {
        match (self.before, self.after) {
            (None, _) => ChangeStatus::Added,
            (_, None) => ChangeStatus::Deleted,
            _ if self.old_path != self.new_path => {
                ChangeStatus::Renamed { from: self.old_path.clone() }
            }
            (Some(old), Some(new)) if old.is_link() != new.is_link() => ChangeStatus::TypeChanged,
            _ => ChangeStatus::Modified,
        }
    }

    pub fn has_same_content(&self) -> bool {
        self.before.map(|version| version.hash) == self.after.map(|version| version.hash)
    }

    /// Splits a type change into a deletion and a creation, as git's patch format requires.
    pub fn split_into_sections(self) -> Vec<Self> {
        match self.status() {
            ChangeStatus::TypeChanged => {
                vec![Self { after: None, ..self }, Self { before: None, ..self }]
            }
            _ => vec![self],
        }
    }

    /// Returns the old and the new content. An absent version is empty, and so are both if they are
    /// equal.
    pub fn read_contents(&self, changes: &ChangeSet) -> Result<[Vec<u8>; 2]> {
        let read_version = |path, version: Option<ContentVersion>| match version {
            Some(version) if !self.has_same_content() => changes.read_content(path, &version),
            _ => Ok(Vec::new()),
        };
        Ok([read_version(self.old_path, self.before)?, read_version(self.new_path, self.after)?])
    }
}
