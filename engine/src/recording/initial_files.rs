//! Records the workspace's initial files that `patch --call` needs, and that no `original` event has.

use std::collections::HashSet;
use std::io;

use alibi_schemas::path::is_within;
use alibi_schemas::{FileEvent, FileOp, WORKSPACE};

use super::base_files::{BaseFiles, MAX_ORIGINAL_BYTES, OriginalFile, read_original};

/// Separate from the limit on original content, which the diff depends on.
const MAX_TOTAL_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct InitialFiles {
    /// The directories whose ignore file has been looked up.
    examined_directories: HashSet<String>,
    /// The inode numbers, on the inputs drive, of the recorded files and the listed directories.
    recorded_inodes: HashSet<u64>,
    total_bytes: u64,
}

impl InitialFiles {
    /// Returns the unchanged files that `event` is the first to concern: the ignore files above a
    /// new file, a link that it removes, a file whose mode or names change, or a moved directory's.
    pub fn take_files(
        &mut self,
        base_files: &mut BaseFiles,
        event: &FileEvent,
    ) -> io::Result<Vec<OriginalFile>> {
        let destination = event.to.as_deref().filter(|_| event.op != FileOp::Symlink);
        let mut paths = Vec::new();
        for path in [event.path.as_str()].into_iter().chain(destination) {
            if !is_within(path, WORKSPACE) || path.contains("/.git/") {
                continue;
            }
            let directories = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
            let directories = directories.take_while(|directory| {
                is_within(directory, WORKSPACE)
                    && !self.examined_directories.contains(*directory)
                    && self.examined_directories.insert((*directory).into())
            });
            paths.extend(directories.map(|directory| format!("{directory}/.gitignore")));
            match event.op {
                FileOp::Link | FileOp::Chmod => paths.push(path.into()),
                FileOp::Delete | FileOp::Rename => match base_files.find_unchanged_input(path)? {
                    Some(inode) if inode.is_directory() => {
                        if self.recorded_inodes.insert(inode.inode) {
                            paths.extend(base_files.list_input_entries_below(path)?);
                        }
                    }
                    // A regular file gets an `original` event.
                    inode => {
                        paths.extend(inode.filter(|inode| !inode.is_file()).map(|_| path.into()))
                    }
                },
                _ => {}
            }
        }
        let mut files = Vec::new();
        for path in paths {
            if let Some(inode) = base_files.find_unchanged_input(&path)?
                && !inode.is_directory()
                && self.recorded_inodes.insert(inode.inode)
            {
                let max_bytes = MAX_ORIGINAL_BYTES.min(MAX_TOTAL_BYTES - self.total_bytes);
                let file = read_original(base_files.inputs_drive(), inode, &path, max_bytes)?;
                self.total_bytes += file.content.as_ref().map_or(0, Vec::len) as u64;
                files.push(file);
            }
        }
        Ok(files)
    }
}
