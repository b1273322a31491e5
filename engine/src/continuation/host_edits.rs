//! Finds what has changed on the host, by comparing two inputs drives.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use alibi_assets::erofs::{DriveInode, DriveReader};
use alibi_results::FileVersion;
use alibi_schemas::FileMode;

/// The new inode of each path that differs, or `None` if the path no longer exists.
pub(super) type HostEdits = BTreeMap<Vec<u8>, Option<DriveInode>>;

/// The inputs drives of the parent and of the continuation.
pub(super) struct InputDrives {
    pub previous: DriveReader,
    pub current: DriveReader,
}

pub(super) fn read_drive_file(
    drive: &mut DriveReader,
    path: &[u8],
) -> io::Result<Option<FileVersion>> {
    let Some(inode) = drive.find_inode(path)?.filter(|inode| !inode.is_directory()) else {
        return Ok(None);
    };
    let mut content = Vec::new();
    drive.open_content(inode)?.read_to_end(&mut content)?;
    let mode = match inode.mode & 0o100 {
        _ if !inode.is_file() => FileMode::Link,
        0 => FileMode::File,
        _ => FileMode::Executable,
    };
    Ok(Some(FileVersion { mode, content }))
}

fn hash_content(drive: &DriveReader, inode: DriveInode) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(drive.open_content(inode)?)?.finalize())
}

impl InputDrives {
    /// Adds the differences below the directory `root` to `edits`.
    pub fn collect_edits(&mut self, root: &[u8], edits: &mut HostEdits) -> io::Result<()> {
        let mut pending_directories = vec![root.to_vec()];
        while let Some(directory) = pending_directories.pop() {
            let mut names = BTreeSet::new();
            for drive in [&mut self.previous, &mut self.current] {
                if let Some(inode) = drive.find_inode(&directory)? {
                    names.extend(drive.list_names(inode)?.cloned());
                }
            }
            for name in names {
                let path = [&directory[..], b"/", &name].concat();
                let inodes = [self.previous.find_inode(&path)?, self.current.find_inode(&path)?];
                if inodes.iter().flatten().any(DriveInode::is_directory) {
                    pending_directories.push(path.clone());
                }
                if !self.are_equal(inodes)? {
                    edits.insert(path, inodes[1]);
                }
            }
        }
        Ok(())
    }

    /// Like git, this trusts an equal size and mtime. A generated file has no mtime.
    fn are_equal(&self, inodes: [Option<DriveInode>; 2]) -> io::Result<bool> {
        let [Some(previous), Some(current)] = inodes else { return Ok(false) };
        if previous.is_directory() && current.is_directory() {
            return Ok(true);
        }
        let has_same_mtime =
            previous.modified_time == current.modified_time && current.modified_time != (0, 0);
        Ok((previous.mode ^ current.mode) & (libc::S_IFMT | 0o100) == 0
            && previous.size == current.size
            && (has_same_mtime
                || hash_content(&self.previous, previous)?
                    == hash_content(&self.current, current)?))
    }
}
