//! The versions that a run's changes start from: the synced one if there is one, else the drive's.

use std::io;

use alibi_results::FileVersion;
use alibi_schemas::{EventKind, EventSource, FileMode, FileState, SyncedFile};

use super::recorder::EventRecorder;
use crate::error::Result;

/// Converts `mode`, which must be that of a regular file or a link, to a git file mode.
pub fn to_git_mode(mode: u32) -> FileMode {
    match mode & libc::S_IFMT {
        libc::S_IFLNK => FileMode::Link,
        _ if mode & 0o100 != 0 => FileMode::Executable,
        _ => FileMode::File,
    }
}

/// Returns the `st_mode` that git gives a file of `mode`.
pub fn to_file_mode(mode: FileMode) -> u32 {
    match mode {
        FileMode::File => libc::S_IFREG | 0o644,
        FileMode::Executable => libc::S_IFREG | 0o755,
        FileMode::Link => libc::S_IFLNK | 0o777,
    }
}

impl EventRecorder {
    /// Appends the event of `synced_file`, whose content must have been stored.
    pub fn record_sync(&mut self, synced_file: SyncedFile) -> Result<()> {
        self.base_files.synced.add_file(self.writer.event_count(), &synced_file);
        self.may_have_changes = true;
        self.append_event(EventSource::User, EventKind::Sync(synced_file.into()))
    }

    /// Reads a version whose content is in this record.
    pub fn read_version(&self, state: &FileState) -> Result<FileVersion> {
        let hash =
            state.hash.as_deref().ok_or_else(|| io::Error::other("a version has no hash"))?;
        Ok(FileVersion { mode: state.mode, content: self.writer.read_content(hash)? })
    }

    /// Returns `None` unless the base has a file or a link of at most 256 MiB at `path`.
    pub fn read_base_version(&mut self, path: &[u8]) -> Result<Option<FileVersion>> {
        if let Some(state) = self.base_files.synced.find_version(path) {
            return state.map(|state| self.read_version(state)).transpose();
        }
        let inode = self.base_files.find_inode(path)?.filter(|inode| !inode.is_directory());
        let Some(inode) = inode else { return Ok(None) };
        let content = self.base_files.read_file(path)?;
        Ok(content.map(|content| FileVersion { mode: to_git_mode(inode.mode), content }))
    }
}
