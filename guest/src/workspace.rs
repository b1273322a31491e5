//! Inspects and edits workspace files for `alibi sync`. It uses the same overlay as the workload, so
//! the workload's inotify watches fire. The workload is frozen meanwhile.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use alibi_schemas::FileMode;
use alibi_schemas::wire::MAX_READ_BYTES;
use alibi_schemas::wire_workspace::{InspectedEntry, InspectedFile, LiveEdit, MAX_HASHED_BYTES};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

use crate::files::{create_directories, open_beneath};
use crate::sys;
use crate::transfer::run_as_user;

/// Outside the workspace, so that a killed VM leaves no partial file among the results.
const STAGING_DIRECTORY: &str = "/tmp";
const STAGING_NAME: &str = ".alibi-sync";

pub fn inspect_entry(root: &File, path: &[u8]) -> Result<InspectedEntry, i32> {
    match read_entry(root, Path::new(OsStr::from_bytes(path))) {
        Ok(entry) => Ok(entry),
        Err(error) => match error.raw_os_error().unwrap_or(libc::EIO) {
            libc::ENOENT | libc::ENOTDIR | libc::ELOOP => Ok(InspectedEntry::Absent),
            errno => Err(errno),
        },
    }
}

fn read_entry(root: &File, path: &Path) -> io::Result<InspectedEntry> {
    let handle = open_beneath(root, path, OFlag::O_PATH | OFlag::O_NOFOLLOW)?;
    let metadata = handle.metadata()?;
    let size = metadata.size();
    if metadata.is_symlink() {
        let hash = Some(blake3::hash(readlinkat(&handle, "")?.as_bytes()).into());
        let link = InspectedFile { mode: FileMode::Link, size, hash, has_writer: false };
        return Ok(InspectedEntry::File(link));
    } else if !metadata.is_file() {
        return Ok(InspectedEntry::Other);
    }
    let file = open_beneath(root, path, OFlag::O_RDONLY | OFlag::O_NONBLOCK)?;
    let has_writer = !sys::acquire_read_lease(&file);
    let mut hash = None;
    if size <= MAX_HASHED_BYTES {
        hash = Some(blake3::hash(&read_prefix(&file, size)?).into());
    }
    let mode = if metadata.mode() & 0o100 != 0 { FileMode::Executable } else { FileMode::File };
    Ok(InspectedEntry::File(InspectedFile { mode, size, hash, has_writer }))
}

fn read_prefix(file: &File, size: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut content)?;
    Ok(content)
}

/// Runs with the permissions of `host_uid`. The error is an errno.
pub fn apply_edit(root: &File, path: &[u8], host_uid: u32, edit: &LiveEdit) -> Result<(), i32> {
    run_as_user(host_uid, || edit_path(root, Path::new(OsStr::from_bytes(path)), edit))
}

fn edit_path(root: &File, path: &Path, edit: &LiveEdit) -> io::Result<()> {
    let (parent_path, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
    let open_parent = || open_beneath(root, parent_path, OFlag::O_PATH | OFlag::O_DIRECTORY);
    let create_parent = || create_directories(root, parent_path, &|_| Ok(()));
    match edit {
        LiveEdit::Remove => unlinkat(open_parent()?, name, UnlinkatFlags::NoRemoveDir)?,
        LiveEdit::RemoveDirectory => unlinkat(open_parent()?, name, UnlinkatFlags::RemoveDir)?,
        LiveEdit::CreateDirectory => drop(create_directories(root, path, &|_| Ok(()))?),
        LiveEdit::SetPermissions(permissions) => {
            set_permissions(&open_entry(&open_parent()?, name, OFlag::O_RDONLY)?, *permissions)?;
        }
        LiveEdit::CreateSymlink { target } => {
            stage_entry(root, |staging_directory| {
                remove_staged_entry(staging_directory);
                symlinkat(OsStr::from_bytes(target), staging_directory, STAGING_NAME)?;
                Ok(renameat(staging_directory, STAGING_NAME, create_parent()?, name)?)
            })?;
        }
        LiveEdit::Write { offset, bytes, size, permissions } => {
            let is_only_chunk = bytes.len() as u64 == *size;
            if is_only_chunk && write_in_place(&create_parent()?, name, bytes, *permissions)? {
                return Ok(());
            }
            stage_entry(root, |staging_directory| {
                let file = append_staged_chunk(staging_directory, *offset, bytes)?;
                if offset + bytes.len() as u64 == *size {
                    set_permissions(&file, *permissions)?;
                    renameat(staging_directory, STAGING_NAME, create_parent()?, name)?;
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

fn open_entry(directory: &File, name: &OsStr, access: OFlag) -> io::Result<File> {
    let flags = access | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    Ok(openat(directory, name, flags, Mode::from_bits_truncate(0o600))?.into())
}

fn set_permissions(file: &File, permissions: u32) -> io::Result<()> {
    if file.metadata()?.mode() & 0o7777 == permissions {
        return Ok(());
    }
    file.set_permissions(Permissions::from_mode(permissions))
}

/// Keeps the inode, so that a watch on the file itself survives, and so does a read-only mount of it.
/// Returns false if the entry must be replaced instead.
fn write_in_place(parent: &File, name: &OsStr, bytes: &[u8], permissions: u32) -> io::Result<bool> {
    let write_content = |file: &File, content: &[u8]| {
        file.write_all_at(content, 0)?;
        file.set_len(content.len() as u64)
    };
    if let Ok(file) = open_entry(parent, name, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL) {
        let result = write_content(&file, bytes).and_then(|()| set_permissions(&file, permissions));
        if result.is_err() {
            unlinkat(parent, name, UnlinkatFlags::NoRemoveDir)?;
        }
        return result.map(|()| true);
    }
    // This fails for a symbolic link, a running program and a file without write permission.
    let Ok(file) = open_entry(parent, name, OFlag::O_RDWR) else { return Ok(false) };
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.nlink() > 1 || metadata.size() > MAX_READ_BYTES as u64 {
        return Ok(false);
    }
    let old_content = read_prefix(&file, metadata.size())?;
    let result = write_content(&file, bytes).and_then(|()| set_permissions(&file, permissions));
    if result.is_err() {
        // The old content's blocks are still allocated, so this succeeds on a full disk.
        write_content(&file, &old_content)?;
    }
    result.map(|()| true)
}

/// Calls `write_entry` with the staging directory, and removes the staged entry if it fails.
fn stage_entry(root: &File, write_entry: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY;
    let staging_directory = open_beneath(root, Path::new(STAGING_DIRECTORY), flags)?;
    write_entry(&staging_directory).inspect_err(|_| remove_staged_entry(&staging_directory))
}

fn remove_staged_entry(staging_directory: &File) {
    // It usually does not exist. Any other failure is reported when the entry is created.
    let _ = unlinkat(staging_directory, STAGING_NAME, UnlinkatFlags::NoRemoveDir);
}

/// After a failed chunk the staged file is gone, so each later chunk fails too.
fn append_staged_chunk(staging_directory: &File, offset: u64, bytes: &[u8]) -> io::Result<File> {
    let mut access = OFlag::O_WRONLY;
    if offset == 0 {
        remove_staged_entry(staging_directory);
        access |= OFlag::O_CREAT | OFlag::O_EXCL;
    }
    let file = open_entry(staging_directory, STAGING_NAME.as_ref(), access)?;
    file.write_all_at(bytes, offset)?;
    Ok(file)
}
