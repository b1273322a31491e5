//! Applies the changes as one transaction: stages each new file under a temporary name, then
//! renames, keeping backups of replaced files until the commit. Only new files are opened for
//! writing, so nothing is written through a hard link.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};

use alibi_schemas::error::IoContext;
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, RenameFlags, Stat, Uid};
use rustix::io::Errno;

use super::check::{ExistingEntry, PendingChange, get_executable_change};
use super::directory::DirectoryHandle;
use super::journal::{ApplyJournal, JournalAction, JournalOperation, format_fingerprint};
use crate::path::split_parent;
use crate::{ChangeSet, Error, Result, TargetPath};

/// After any error except [`Error::Unfinished`] and [`Error::InvalidJournal`], `root` is unchanged.
pub(super) fn write_pending_changes(
    changes: &ChangeSet,
    root: &DirectoryHandle,
    pending_changes: &[PendingChange],
    is_cancelled: &dyn Fn() -> bool,
) -> Result<()> {
    if pending_changes.is_empty() {
        return Ok(());
    }
    let (operations, pending_changes): (Vec<_>, Vec<_>) =
        plan_operations(root, pending_changes)?.into_iter().unzip();
    let journal = ApplyJournal::create(root, operations).map_err(Error::WriteJournal)?;
    let mut transaction = ApplyTransaction { root, journal, pending_changes, is_cancelled };
    match transaction.stage_files(changes).and_then(|()| transaction.commit()) {
        Ok(()) => transaction.journal.clean_up(),
        Err(error) => {
            tracing::info!("apply failed; rolling back");
            transaction.journal.roll_back()?;
            Err(error)
        }
    }
}

/// Returns the journal's operations, each with the change that it belongs to.
fn plan_operations<'a>(
    root: &DirectoryHandle,
    pending_changes: &'a [PendingChange<'a>],
) -> Result<Vec<(JournalOperation, &'a PendingChange<'a>)>> {
    let mut operations = Vec::new();
    let mut created_directories = HashSet::new();
    // Removals come first, because new files and directories can reuse their paths.
    for change in pending_changes.iter().filter(|change| change.versions.after.is_none()) {
        operations.push((
            JournalOperation { path: change.path.clone(), action: JournalAction::Remove },
            change,
        ));
    }
    for change in pending_changes.iter().filter(|change| change.versions.after.is_some()) {
        let mut add_operation =
            |path, action| operations.push((JournalOperation { path, action }, change));
        if let ExistingEntry::EmptiedDirectory = change.existing_entry {
            add_operation(change.path.clone(), JournalAction::Remove);
        }
        // The innermost existing ancestor is on the file's filesystem, and the file inherits its
        // group and ACL.
        let existing_ancestor = root
            .open_nearest_ancestor(change.path.as_bytes())
            .with_context(|| format!("inspect {}", change.path))?
            .path;
        let mut staging_depth = 0;
        for ancestor in change.path.ancestors() {
            if ancestor.len() <= existing_ancestor.len() {
                staging_depth += 1;
            } else if created_directories.insert(ancestor) {
                add_operation(TargetPath::new(ancestor.into())?, JournalAction::CreateDirectory);
            }
        }
        add_operation(change.path.clone(), JournalAction::Install { staging_depth });
    }
    Ok(operations)
}

struct ApplyTransaction<'a> {
    root: &'a DirectoryHandle,
    journal: ApplyJournal<'a>,
    /// The change for each of the journal's operations.
    pending_changes: Vec<&'a PendingChange<'a>>,
    is_cancelled: &'a dyn Fn() -> bool,
}

impl ApplyTransaction<'_> {
    fn check_not_cancelled(&self) -> Result<()> {
        if (self.is_cancelled)() { Err(Error::Cancelled) } else { Ok(()) }
    }

    fn stage_files(&mut self, changes: &ChangeSet) -> Result<()> {
        let mut fingerprints = Vec::new();
        for (index, (operation, change)) in
            self.journal.operations.iter().zip(&self.pending_changes).enumerate()
        {
            self.check_not_cancelled()?;
            let (JournalAction::Install { .. }, Some(version)) =
                (operation.action, change.versions.after)
            else {
                fingerprints.push(None);
                continue;
            };
            let content = changes.read_content(change.path, &version)?;
            let name = self.journal.format_staged_name(index);
            let stat =
                self.root.open_subdirectory(operation.staging_directory()).and_then(|directory| {
                    if version.is_link() {
                        fs::symlinkat(&content, &directory.0, &name)?;
                    } else {
                        create_file(&directory, &name, change, &content)?;
                    }
                    directory.stat_entry(&name)
                });
            fingerprints.push(
                stat.with_context(|| format!("write {}", change.path))?
                    .as_ref()
                    .map(format_fingerprint),
            );
        }
        self.journal.record_fingerprints(fingerprints).map_err(Error::WriteJournal)
    }

    fn commit(&self) -> Result<()> {
        for (index, operation) in self.journal.operations.iter().enumerate() {
            self.check_not_cancelled()?;
            self.run_operation(index, operation)
                .with_context(|| format!("change {}", operation.path))?;
        }
        self.check_not_cancelled()?;
        self.journal.commit().map_err(Error::WriteJournal)
    }

    fn run_operation(&self, index: usize, operation: &JournalOperation) -> io::Result<()> {
        let (parent_path, name) = split_parent(operation.path.as_bytes());
        let parent = self.root.open_subdirectory(parent_path)?;
        let backup = self.journal.format_backup_name(index);
        let move_to_backup = || fs::renameat(&parent.0, name, &parent.0, &backup);
        let existing_entry = &self.pending_changes[index].existing_entry;
        match operation.action {
            JournalAction::CreateDirectory => {
                match fs::mkdirat(&parent.0, name, Mode::from_raw_mode(0o777)) {
                    // A case-insensitive filesystem may already have the name in a different case.
                    Err(Errno::EXIST) => {}
                    result => result?,
                }
            }
            JournalAction::Remove => {
                if let ExistingEntry::File(stat) = existing_entry {
                    check_file_unmodified(&parent, name, Some(stat))?;
                }
                move_to_backup()?;
            }
            JournalAction::Install { .. } => {
                let staging = self.root.open_subdirectory(operation.staging_directory())?;
                let staged_name = self.journal.format_staged_name(index);
                let rename =
                    |flags| fs::renameat_with(&staging.0, &staged_name, &parent.0, name, flags);
                if let ExistingEntry::File(stat) = existing_entry {
                    check_file_unmodified(&parent, name, Some(stat))?;
                    // With a hard link the path is never absent, but not every filesystem supports
                    // hard links.
                    fs::linkat(&parent.0, name, &parent.0, &backup, AtFlags::empty())
                        .or_else(|_| move_to_backup())?;
                    rename(RenameFlags::empty())?;
                } else {
                    check_file_unmodified(&parent, name, None)?;
                    // NFS and some other filesystems lack `NOREPLACE`, so only the check above
                    // applies.
                    match rename(RenameFlags::NOREPLACE) {
                        Err(Errno::INVAL) => rename(RenameFlags::empty())?,
                        renamed => renamed?,
                    }
                }
            }
        }
        Ok(())
    }
}

fn create_file(
    directory: &DirectoryHandle,
    name: &[u8],
    change: &PendingChange,
    content: &[u8],
) -> io::Result<()> {
    let predecessor = match &change.existing_entry {
        ExistingEntry::File(stat)
            if change.versions.before.is_some_and(|before| !before.is_link()) =>
        {
            Some(stat)
        }
        _ => change.rename_source.as_ref(),
    };
    let mut executable = get_executable_change(change.versions);
    if change.versions.before.is_none() {
        executable.get_or_insert(false);
    }
    let mode = match (predecessor, executable) {
        // Use mode 0600, because the replaced file may be readable only by its owner.
        (Some(_), _) => 0o600,
        (None, Some(true)) => 0o777,
        (None, _) => 0o666,
    };
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let mut file = File::from(directory.open_entry(name, flags, Mode::from_raw_mode(mode))?);
    file.write_all(content)?;
    predecessor.map_or(Ok(()), |stat| inherit_permissions(&file, stat, executable))
}

/// Copies the owner, group and permissions of `old_stat`. The set-ID bits are dropped, because the
/// sandbox wrote the content.
fn inherit_permissions(file: &File, old_stat: &Stat, executable: Option<bool>) -> io::Result<()> {
    // Errors are ignored: only root can change the owner, and other users can set only their own
    // groups.
    let _ = fs::fchown(file, None, Some(Gid::from_raw(old_stat.st_gid)));
    let old_mode = old_stat.st_mode & 0o777;
    let mode = match executable {
        Some(true) => old_mode | 0o100 | (old_mode & 0o044) >> 2,
        Some(false) => old_mode & !0o111,
        None => old_mode,
    };
    fs::fchmod(file, Mode::from_raw_mode(mode))?;
    let _ = fs::fchown(file, Some(Uid::from_raw(old_stat.st_uid)), None);
    Ok(())
}

/// Fails unless the entry `name` still matches `expected`. The user may have saved it during
/// staging.
fn check_file_unmodified(
    parent: &DirectoryHandle,
    name: &[u8],
    expected: Option<&Stat>,
) -> io::Result<()> {
    if parent.stat_entry(name)?.as_ref().map(format_fingerprint) == expected.map(format_fingerprint)
    {
        Ok(())
    } else {
        Err(io::Error::other("it changed while the run was being applied"))
    }
}
