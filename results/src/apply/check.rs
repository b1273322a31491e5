//! Compares each change with the target directory's current content. This module does not write.

use std::io;

use alibi_schemas::FileMode;
use alibi_schemas::error::IoContext;
use rustix::fs::{FileType, Stat};

use super::directory::{DirectoryHandle, PathLookup, get_file_type};
use super::git_directories::GitDirectoryDetector;
use super::rebase::RebasedChanges;
use crate::changes::{ContentVersion, VersionPair};
use crate::path::{is_in_git, join_path};
use crate::{ApplyConflict, ChangeSet, ConflictReason, Error, Result, TargetPath};

/// A change that has no conflict and has not been applied yet.
pub(super) struct PendingChange<'a> {
    pub path: &'a TargetPath,
    pub versions: VersionPair,
    pub existing_entry: ExistingEntry,
    /// For a rename, the metadata of the old file, whose permissions the new file inherits.
    pub rename_source: Option<Stat>,
}

/// The current filesystem entry at the path of a [`PendingChange`].
pub(super) enum ExistingEntry {
    None,
    /// A file or symbolic link with the `before` version.
    File(Stat),
    /// A directory from which other changes delete every file.
    EmptiedDirectory,
}

enum CheckOutcome {
    AlreadyApplied,
    Pending(ExistingEntry),
    Conflict(ConflictReason),
}

/// Returns the changes that remain to be applied in `root`, or [`Error::Conflicts`] with every
/// conflict.
pub(super) fn plan_pending_changes<'a>(
    rebased_changes: &'a RebasedChanges,
    root: &DirectoryHandle,
) -> Result<Vec<PendingChange<'a>>> {
    let changes = &rebased_changes.changes;
    let mut pending_changes = Vec::new();
    let mut conflicts = Vec::new();
    let mut git_detector = GitDirectoryDetector::new(changes, root);
    for (path, &versions) in &changes.files {
        let describe_check = || format!("inspect {path}");
        let outcome = match git_detector.find_enclosing(path).with_context(describe_check)? {
            Some(git_directory) => {
                CheckOutcome::Conflict(ConflictReason::GitDirectory(git_directory.into()))
            }
            None => check_change(changes, root, path, versions).with_context(describe_check)?,
        };
        match outcome {
            CheckOutcome::AlreadyApplied => {}
            CheckOutcome::Pending(existing_entry) => {
                root.open_nearest_ancestor(path.as_bytes())
                    .and_then(|ancestor| ancestor.directory.check_writable())
                    .with_context(|| format!("change {path}"))?;
                let rename_source = rebased_changes.rename_sources.get(path).copied();
                pending_changes.push(PendingChange {
                    path,
                    versions,
                    existing_entry,
                    rename_source,
                });
            }
            CheckOutcome::Conflict(reason) => {
                conflicts.push(ApplyConflict { path: path.clone(), reason })
            }
        }
    }
    if !conflicts.is_empty() {
        return Err(Error::Conflicts(conflicts));
    }
    Ok(pending_changes)
}

fn check_change(
    changes: &ChangeSet,
    root: &DirectoryHandle,
    path: &TargetPath,
    versions: VersionPair,
) -> io::Result<CheckOutcome> {
    let is_creation = versions.before.is_none();
    let is_deletion = versions.after.is_none();
    let stat = match root.look_up_path(path.as_bytes())? {
        // An ancestor that has a change of its own is checked with that change.
        PathLookup::NonDirectoryAncestor(ancestor) if !changes.files.contains_key(ancestor) => {
            return Ok(CheckOutcome::Conflict(ConflictReason::NotADirectory(ancestor.into())));
        }
        PathLookup::Entry(stat) => stat,
        _ if is_deletion => return Ok(CheckOutcome::AlreadyApplied),
        _ if is_creation => return Ok(CheckOutcome::Pending(ExistingEntry::None)),
        _ => return Ok(CheckOutcome::Conflict(ConflictReason::Deleted)),
    };
    let outcome = match get_file_type(&stat) {
        FileType::RegularFile | FileType::Symlink => {
            check_existing_file(root, path, versions, stat)?
        }
        FileType::Directory if is_creation => is_emptied(changes, root, path)?
            .then_some(CheckOutcome::Pending(ExistingEntry::EmptiedDirectory)),
        FileType::Directory if is_deletion && changes.list_descendants(path).next().is_some() => {
            Some(CheckOutcome::AlreadyApplied)
        }
        _ => None,
    };
    let conflict_reason =
        if is_creation { ConflictReason::Occupied } else { ConflictReason::Changed };
    Ok(outcome.unwrap_or(CheckOutcome::Conflict(conflict_reason)))
}

/// Returns `None` if the file or symbolic link at `path` matches neither of `versions`.
fn check_existing_file(
    root: &DirectoryHandle,
    path: &TargetPath,
    versions: VersionPair,
    stat: Stat,
) -> io::Result<Option<CheckOutcome>> {
    let file_type = get_file_type(&stat);
    let is_link = file_type == FileType::Symlink;
    let matches_stat = |version: &ContentVersion| {
        version.is_link() == is_link && (is_link || u64::try_from(stat.st_size) == Ok(version.size))
    };
    let before = versions.before.filter(matches_stat);
    let after = versions.after.filter(matches_stat);
    if before.is_none() && after.is_none() {
        return Ok(None);
    }
    let hash = root.hash_entry(path.as_bytes(), file_type)?;
    let matches_hash = |version: ContentVersion| version.hash == hash;
    let is_executable = stat.st_mode & 0o100 != 0;
    if after.is_some_and(matches_hash)
        && get_executable_change(versions).is_none_or(|expected| expected == is_executable)
    {
        return Ok(Some(CheckOutcome::AlreadyApplied));
    }
    Ok(before.is_some_and(matches_hash).then_some(CheckOutcome::Pending(ExistingEntry::File(stat))))
}

/// Returns the new executable bit, or `None` if the run did not change it, so the host's is kept.
pub(super) fn get_executable_change(versions: VersionPair) -> Option<bool> {
    let has_executable_mode = |version: ContentVersion| version.mode == FileMode::Executable;
    let was_executable = versions.before.is_some_and(has_executable_mode);
    let is_executable = versions.after.is_some_and(has_executable_mode);
    let is_regular_file = versions.after.is_some_and(|version| !version.is_link());
    (is_regular_file && was_executable != is_executable).then_some(is_executable)
}

/// Returns whether `changes` deletes every file below the directory at `path`.
fn is_emptied(changes: &ChangeSet, root: &DirectoryHandle, path: &TargetPath) -> io::Result<bool> {
    let mut pending_directories = vec![path.as_bytes().to_vec()];
    while let Some(directory) = pending_directories.pop() {
        for name in root.list_entries(&directory)? {
            let entry_path = join_path(&directory, &name);
            match root.look_up_path(&entry_path)? {
                _ if is_in_git(&name) => return Ok(false),
                PathLookup::Entry(stat) if get_file_type(&stat).is_dir() => {
                    pending_directories.push(entry_path);
                }
                _ if changes.files.contains_key(&entry_path[..]) => {}
                _ => return Ok(false),
            }
        }
    }
    Ok(true)
}
