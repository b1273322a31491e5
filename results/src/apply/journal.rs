//! The journal of an apply in progress, from which it is rolled back or cleaned up: by the same
//! process after an error or a signal, and by the next apply after a crash.
//!
//! It is a file at the top of the target directory with up to three lines: the operations, the
//! fingerprints of the staged files, and the commit marker. Undoing an operation is idempotent, and
//! has no effect if the operation never ran, so the journal need not record progress.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};

use alibi_schemas::text;
use rustix::fs::{AtFlags, Mode, OFlags, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::directory::{DirectoryHandle, PathLookup, get_file_type};
use crate::path::{JOURNAL_NAME, is_in_git, split_parent};
use crate::{Error, Result, TargetPath};

const MAX_JOURNAL_BYTES: u64 = 1 << 30;
const COMMIT_MARKER: &str = "committed";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum JournalAction {
    /// Renames a file, a link or an emptied directory to its backup name.
    Remove,
    CreateDirectory,
    /// Renames a staged file to the path. It is staged in the ancestor that has `staging_depth`
    /// components, and a file that it replaces gets a backup name.
    Install {
        staging_depth: usize,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct JournalOperation {
    pub path: TargetPath,
    pub action: JournalAction,
}

impl JournalOperation {
    pub fn staging_directory(&self) -> &[u8] {
        let JournalAction::Install { staging_depth } = self.action else { return b"" };
        self.path.ancestors().take(staging_depth).last().unwrap_or_default()
    }
}

/// The outcome of recovering an interrupted apply in the same directory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JournalRecovery {
    RolledBack,
    Completed,
}

/// The journal file, and the transaction that it describes.
pub(super) struct ApplyJournal<'a> {
    root: &'a DirectoryHandle,
    file: File,
    nonce: u64,
    pub operations: Vec<JournalOperation>,
    /// For each operation, the fingerprint of its staged file. Empty until all files are staged.
    fingerprints: Vec<Option<String>>,
}

/// Formats a fingerprint of `stat`. It changes if the file is replaced or modified, but not if it
/// is renamed or linked.
pub(super) fn format_fingerprint(stat: &Stat) -> String {
    let Stat { st_ino, st_mode, st_size, st_mtime, st_mtime_nsec, .. } = stat;
    format!("{st_ino} {st_mode} {st_size} {st_mtime}.{st_mtime_nsec}")
}

/// Finishes or undoes the apply that left a journal in `root`. The caller holds the lock.
pub(super) fn recover_interrupted_apply(root: &DirectoryHandle) -> Result<Option<JournalRecovery>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK;
    let file = match root.open_entry(JOURNAL_NAME.as_bytes(), flags, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(None),
        opened => File::from(opened.map_err(|error| Error::InvalidJournal(error.into()))?),
    };
    let mut journal =
        ApplyJournal { root, file, nonce: 0, operations: Vec::new(), fingerprints: Vec::new() };
    tracing::info!("recovering from an interrupted apply");
    if journal.load_records().map_err(Error::InvalidJournal)? {
        journal.clean_up().map(|()| Some(JournalRecovery::Completed))
    } else {
        journal.roll_back().map(|()| Some(JournalRecovery::RolledBack))
    }
}

impl<'a> ApplyJournal<'a> {
    pub fn create(
        root: &'a DirectoryHandle,
        operations: Vec<JournalOperation>,
    ) -> io::Result<Self> {
        let nonce = u64::from_ne_bytes(alibi_recorder::generate_random_bytes()?);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let file = root.open_entry(JOURNAL_NAME.as_bytes(), flags, Mode::from_raw_mode(0o600))?;
        let journal = Self { root, file: file.into(), nonce, operations, fingerprints: Vec::new() };
        if let Err(error) = journal.append_line(&(nonce, &journal.operations)) {
            root.remove_entry(JOURNAL_NAME.as_bytes(), AtFlags::empty())?;
            return Err(error);
        }
        Ok(journal)
    }

    /// Returns whether the apply was committed. A line without its newline is incomplete, so it is
    /// ignored.
    fn load_records(&mut self) -> io::Result<bool> {
        let mut content = Vec::new();
        (&self.file).take(MAX_JOURNAL_BYTES).read_to_end(&mut content)?;
        let mut lines = crate::merge::split_lines(&content).filter(|line| line.ends_with(b"\n"));
        if let Some(line) = lines.next() {
            (self.nonce, self.operations) = serde_json::from_slice(line)?;
        }
        if let Some(line) = lines.next() {
            self.fingerprints = serde_json::from_slice(line)?;
        }
        // A cloned repository can contain a forged journal.
        if self.operations.iter().any(|operation| is_in_git(operation.path.as_bytes())) {
            return Err(io::Error::other("it contains a path inside .git"));
        }
        Ok(lines.next().is_some())
    }

    fn append_line(&self, value: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        (&self.file).write_all(&line)
    }

    pub fn record_fingerprints(&mut self, fingerprints: Vec<Option<String>>) -> io::Result<()> {
        self.fingerprints = fingerprints;
        self.append_line(&self.fingerprints)
    }

    pub fn commit(&self) -> io::Result<()> {
        self.append_line(&COMMIT_MARKER)
    }

    fn format_name_prefix(&self) -> String {
        format!("{JOURNAL_NAME}-{:016x}-", self.nonce)
    }

    pub fn format_staged_name(&self, index: usize) -> Vec<u8> {
        format!("{}{index}.new", self.format_name_prefix()).into()
    }

    pub fn format_backup_name(&self, index: usize) -> Vec<u8> {
        format!("{}{index}.old", self.format_name_prefix()).into()
    }

    /// Restores the directory's earlier state. A file that the user has since edited is kept.
    pub fn roll_back(self) -> Result<()> {
        for (index, operation) in self.operations.iter().enumerate().rev() {
            self.undo_operation(index, operation)
                .map_err(|source| create_unfinished_error(operation, source))?;
        }
        self.remove_journal()
    }

    fn undo_operation(&self, index: usize, operation: &JournalOperation) -> io::Result<()> {
        if let JournalAction::Install { .. } = operation.action
            && let Some(staging) = self.open_directory(operation.staging_directory())?
        {
            remove_if_present(&staging, &self.format_staged_name(index))?;
        }
        let (parent_path, name) = split_parent(operation.path.as_bytes());
        let Some(parent) = self.open_directory(parent_path)? else { return Ok(()) };
        let backup = self.format_backup_name(index);
        let has_backup = parent.stat_entry(&backup)?.is_some();
        let current_fingerprint = match parent.stat_entry(name) {
            // The filesystem rejects `name`, which is why the apply failed.
            Err(error) if error.kind() == ErrorKind::InvalidFilename => None,
            stat => stat?.as_ref().map(format_fingerprint),
        };
        let is_installed = current_fingerprint.is_some()
            && self.fingerprints.get(index) == Some(&current_fingerprint);
        match operation.action {
            // This fails if the user has added an entry to the directory, which must then be kept.
            JournalAction::CreateDirectory => drop(parent.remove_entry(name, AtFlags::REMOVEDIR)),
            _ if has_backup && (is_installed || current_fingerprint.is_none()) => {
                rustix::fs::renameat(&parent.0, &backup, &parent.0, name)?;
            }
            JournalAction::Install { .. } if is_installed => {
                parent.remove_entry(name, AtFlags::empty())?
            }
            JournalAction::Install { .. } => remove_if_present(&parent, &backup)?,
            JournalAction::Remove if has_backup => {
                let backup = text::escape_bytes(&backup);
                return Err(io::Error::other(format!(
                    "another entry exists at this path; its earlier content is in {backup} in the same directory"
                )));
            }
            JournalAction::Remove => {}
        }
        Ok(())
    }

    /// Removes the backups of a committed apply, and the directories that it emptied.
    pub fn clean_up(self) -> Result<()> {
        let mut emptied_directories = BTreeSet::new();
        for (index, operation) in self.operations.iter().enumerate() {
            let parent = self.open_directory(split_parent(operation.path.as_bytes()).0);
            let removal_result = parent.and_then(|parent| match parent {
                Some(parent) => self.remove_backup(&parent, &self.format_backup_name(index)),
                None => Ok(()),
            });
            removal_result.map_err(|source| create_unfinished_error(operation, source))?;
            if let JournalAction::Remove = operation.action {
                emptied_directories.extend(operation.path.ancestors());
            }
        }
        for directory in emptied_directories.into_iter().rev() {
            // This fails for a directory that is not empty, which must be kept.
            let _ = self.root.remove_entry(directory, AtFlags::REMOVEDIR);
        }
        self.remove_journal()
    }

    /// A directory's backup contains only directories and other backups. Anything else in it is the
    /// user's, and makes the removal fail.
    fn remove_backup(&self, parent: &DirectoryHandle, name: &[u8]) -> io::Result<()> {
        match parent.stat_entry(name)? {
            Some(stat) if get_file_type(&stat).is_dir() => {
                let directory = parent.open_subdirectory(name)?;
                for entry in parent.list_entries(name)? {
                    self.remove_backup(&directory, &entry)?;
                }
                parent.remove_entry(name, AtFlags::REMOVEDIR)
            }
            Some(_) if name.starts_with(self.format_name_prefix().as_bytes()) => {
                parent.remove_entry(name, AtFlags::empty())
            }
            _ => Ok(()),
        }
    }

    /// Returns `None` if no directory is at `path`.
    fn open_directory(&self, path: &[u8]) -> io::Result<Option<DirectoryHandle>> {
        let path = if path.is_empty() { b"." } else { path };
        match self.root.look_up_path(path)? {
            PathLookup::Entry(stat) if get_file_type(&stat).is_dir() => {
                self.root.open_subdirectory(path).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn remove_journal(self) -> Result<()> {
        // NFS keeps an unlinked file under another name while it is open.
        drop(self.file);
        self.root
            .remove_entry(JOURNAL_NAME.as_bytes(), AtFlags::empty())
            .map_err(Error::InvalidJournal)
    }
}

fn remove_if_present(directory: &DirectoryHandle, name: &[u8]) -> io::Result<()> {
    match directory.stat_entry(name)? {
        Some(_) => directory.remove_entry(name, AtFlags::empty()),
        None => Ok(()),
    }
}

fn create_unfinished_error(operation: &JournalOperation, source: io::Error) -> Error {
    Error::Unfinished { path: operation.path.clone(), source }
}
