//! Edits the kept files of an earlier run before the workload starts, to merge the host's edits or to
//! rewind. That run chose the file types, so no symlink is followed.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use alibi_schemas::wire::{FileAttributes, FileEdit, FileEditAction, MAX_CHUNK_BYTES};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, readlinkat, renameat};
use nix::sys::stat::{
    FchmodatFlags, Mode, SFlag, UtimensatFlags, fchmodat, fstatat, mkdirat, mknodat, utimensat,
};
use nix::sys::time::{TimeSpec, TimeValLike};
use nix::unistd::{UnlinkatFlags, fchownat, linkat, symlinkat, syncfs, unlinkat};

use crate::files::{open_beneath, open_regular_file};
use crate::user_mapping::UserMapping;

/// Appended to the name of an entry that is in the way of a host's file, and cannot be merged.
const DISPLACED_SUFFIX: &str = ".sandbox-files";

/// The layers that edits need besides the merged root.
pub struct EditLayers {
    pub inputs: File,
    pub upper: File,
}

pub struct FileEditor<'a> {
    pub root: &'a File,
    pub layers: &'a EditLayers,
    pub users: &'a UserMapping,
    /// The uid and gid of each new entry.
    pub owner: u32,
}

impl FileEditor<'_> {
    /// Returns once the edits are on the scratch drive.
    pub fn apply_edits(&self, edits: &[FileEdit]) -> Result<()> {
        for FileEdit { path, action } in edits {
            let path = Path::new(OsStr::from_bytes(path));
            self.apply_edit(path, action)
                .with_context(|| format!("cannot update {}", path.display()))?;
        }
        syncfs(&self.layers.upper).context("cannot sync the scratch drive")
    }

    fn apply_edit(&self, path: &Path, action: &FileEditAction) -> io::Result<()> {
        match action {
            FileEditAction::Remove => self.remove_entry(path),
            FileEditAction::CreateDirectory => self.create_directory(path).map(drop),
            FileEditAction::Reset { updates_mtime } => self.reset_file(path, *updates_mtime),
            FileEditAction::Link(target) => self.create_link(path, OsStr::from_bytes(target)),
            FileEditAction::Write { bytes, is_executable } => {
                self.create_file(path, if *is_executable { 0o755 } else { 0o644 })?.write_all(bytes)
            }
            FileEditAction::Append(bytes) => {
                open_beneath(self.root, path, OFlag::O_WRONLY | OFlag::O_APPEND)?.write_all(bytes)
            }
            FileEditAction::Overwrite(bytes) => self.truncate_file(path)?.write_all(bytes),
            FileEditAction::SetLength(length) => {
                open_beneath(self.root, path, OFlag::O_WRONLY)?.set_len(*length)
            }
            FileEditAction::RemoveTree => self.remove_tree(path),
            FileEditAction::MoveFrom(source) => {
                let (source_parent, source_name) = self.open_parent(OsStr::from_bytes(source))?;
                let (parent, name) = self.prepare_destination(path)?;
                Ok(renameat(source_parent, source_name, parent, name)?)
            }
            FileEditAction::HardLink(source) => {
                let (source_parent, source_name) = self.open_parent(OsStr::from_bytes(source))?;
                let (parent, name) = self.prepare_destination(path)?;
                Ok(linkat(source_parent, source_name, parent, name, AtFlags::empty())?)
            }
            FileEditAction::CreateNode(mode) => {
                let (parent, name) = self.prepare_destination(path)?;
                let is_socket = mode & libc::S_IFMT == libc::S_IFSOCK;
                let kind = if is_socket { SFlag::S_IFSOCK } else { SFlag::S_IFIFO };
                mknodat(parent, name, kind, Mode::from_bits_truncate(*mode), 0)?;
                let owner = Some([self.owner; 2]);
                self.set_attributes(path, FileAttributes { mode: None, owner, modified_ns: None })
            }
            FileEditAction::SetAttributes(attributes) => self.set_attributes(path, *attributes),
        }
    }

    fn open_parent<'p>(&self, path: &'p OsStr) -> io::Result<(File, &'p OsStr)> {
        let (parent_path, name) = split_path(Path::new(path))?;
        Ok((open_beneath(self.root, parent_path, OFlag::O_PATH | OFlag::O_DIRECTORY)?, name))
    }

    fn truncate_file(&self, path: &Path) -> io::Result<File> {
        let flags = OFlag::O_WRONLY | OFlag::O_TRUNC | OFlag::O_NONBLOCK;
        match open_beneath(self.root, path, flags) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.create_file(path, 0o644),
            result => result,
        }
    }

    fn remove_tree(&self, path: &Path) -> io::Result<()> {
        let Ok((parent, name)) = self.open_parent(path.as_os_str()) else { return Ok(()) };
        match unlink_entry(&parent, name) {
            Err(Errno::ENOTEMPTY) => {
                let parent_path = format!("/proc/self/fd/{}", parent.as_raw_fd());
                std::fs::remove_dir_all(Path::new(&parent_path).join(name))
            }
            result => Ok(result?),
        }
    }

    fn set_attributes(&self, path: &Path, attributes: FileAttributes) -> io::Result<()> {
        let (parent, name) = self.open_parent(path.as_os_str())?;
        let flags = AtFlags::AT_SYMLINK_NOFOLLOW;
        // A change of owner clears the set-user-id bit, so it comes first.
        if let Some(owner) = attributes.owner {
            let [uid, gid] = owner.map(|id| self.users.to_host_id(id));
            fchownat(&parent, name, Some(uid.into()), Some(gid.into()), flags)?;
        }
        if let Some(mode) = attributes.mode
            && fstatat(&parent, name, flags)?.st_mode & libc::S_IFMT != libc::S_IFLNK
        {
            fchmodat(&parent, name, Mode::from_bits_truncate(mode), FchmodatFlags::FollowSymlink)?;
        }
        if let Some(modified_ns) = attributes.modified_ns {
            let time = TimeSpec::nanoseconds(modified_ns);
            utimensat(&parent, name, &time, &time, UtimensatFlags::NoFollowSymlink)?;
        }
        Ok(())
    }

    /// A directory is removed only if it is empty.
    fn remove_entry(&self, path: &Path) -> io::Result<()> {
        let (parent_path, name) = split_path(path)?;
        let Ok(parent) = open_beneath(self.root, parent_path, OFlag::O_PATH | OFlag::O_DIRECTORY)
        else {
            return Ok(());
        };
        match unlink_entry(&parent, name) {
            Err(Errno::ENOTEMPTY) => Ok(()),
            result => Ok(result?),
        }
    }

    fn create_directory(&self, path: &Path) -> io::Result<File> {
        let open_directory = || open_beneath(self.root, path, OFlag::O_DIRECTORY);
        if let Ok(directory) = open_directory() {
            return Ok(directory);
        }
        let (parent_path, name) = split_path(path)?;
        let parent = self.create_directory(parent_path)?;
        displace_entry(&parent, name)?;
        mkdirat(&parent, name, Mode::from_bits_truncate(0o755))?;
        let directory = open_directory()?;
        self.users.set_owner(&directory, self.owner, self.owner)?;
        Ok(directory)
    }

    /// Returns the parent directory and the name of `path`, at which no entry exists any longer.
    fn prepare_destination<'p>(&self, path: &'p Path) -> io::Result<(File, &'p OsStr)> {
        let (parent_path, name) = split_path(path)?;
        let parent = self.create_directory(parent_path)?;
        match unlink_entry(&parent, name) {
            Err(Errno::ENOTEMPTY) => displace_entry(&parent, name)?,
            result => result?,
        }
        Ok((parent, name))
    }

    fn create_file(&self, path: &Path, permissions: u32) -> io::Result<File> {
        let (parent, name) = self.prepare_destination(path)?;
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = File::from(openat(&parent, name, flags, Mode::empty())?);
        self.users.set_owner(&file, self.owner, self.owner)?;
        file.set_permissions(Permissions::from_mode(permissions))?;
        Ok(file)
    }

    fn create_link(&self, path: &Path, target: &OsStr) -> io::Result<()> {
        let (parent, name) = self.prepare_destination(path)?;
        symlinkat(target, &parent, name)?;
        let id = self.users.to_host_id(self.owner);
        Ok(fchownat(&parent, name, Some(id.into()), Some(id.into()), AtFlags::AT_SYMLINK_NOFOLLOW)?)
    }

    /// Copies `path` from the inputs drive, unless the merged root already has that content.
    fn reset_file(&self, path: &Path, updates_mtime: bool) -> io::Result<()> {
        let inputs = &self.layers.inputs;
        let Some(mut source) = open_regular_file(inputs, path) else {
            let link = open_beneath(inputs, path, OFlag::O_PATH | OFlag::O_NOFOLLOW)?;
            return self.create_link(path, &readlinkat(&link, "")?);
        };
        if !updates_mtime
            && let Some(current_file) = open_regular_file(self.root, path)
            && are_files_equal(open_beneath(inputs, path, OFlag::O_RDONLY)?, current_file)?
        {
            return Ok(());
        }
        let mut file = self.create_file(path, source.metadata()?.mode() & 0o777)?;
        io::copy(&mut source, &mut file).map(drop)
    }
}

fn split_path(path: &Path) -> io::Result<(&Path, &OsStr)> {
    Ok(path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidFilename)?)
}

/// Removes a file, a link or an empty directory, if it exists.
fn unlink_entry(parent: &File, name: &OsStr) -> nix::Result<()> {
    match unlinkat(parent, name, UnlinkatFlags::NoRemoveDir) {
        Err(Errno::ENOENT) => Ok(()),
        Err(Errno::EISDIR) => unlinkat(parent, name, UnlinkatFlags::RemoveDir),
        result => result,
    }
}

fn displace_entry(parent: &File, name: &OsStr) -> nix::Result<()> {
    let mut new_name = name.to_owned();
    new_name.push(DISPLACED_SUFFIX);
    match renameat(parent, name, parent, &*new_name) {
        Err(Errno::ENOENT) => Ok(()),
        result => result,
    }
}

fn are_files_equal(mut input_file: File, mut merged_file: File) -> io::Result<bool> {
    let [input, merged] = [input_file.metadata()?, merged_file.metadata()?];
    if input.size() != merged.size() || (input.mode() ^ merged.mode()) & 0o100 != 0 {
        return Ok(false);
    }
    // With `xino`, overlayfs puts the layer's index in the high bits of the inode number.
    if input.ino() << 8 == merged.ino() << 8
        && (input.ctime(), input.ctime_nsec()) == (merged.ctime(), merged.ctime_nsec())
    {
        return Ok(true);
    }
    let read_chunk = |file: &mut File| {
        let mut chunk = Vec::with_capacity(MAX_CHUNK_BYTES);
        file.take(MAX_CHUNK_BYTES as u64).read_to_end(&mut chunk).map(|_| chunk)
    };
    loop {
        let chunk = read_chunk(&mut input_file)?;
        if chunk != read_chunk(&mut merged_file)? {
            return Ok(false);
        } else if chunk.is_empty() {
            return Ok(true);
        }
    }
}
