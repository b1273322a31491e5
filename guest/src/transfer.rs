//! Reads or writes one file for a sandbox's client. The host checks the path against the manifest
//! as text, which is sound only because no symlink is followed here.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use alibi_schemas::wire::{FileChunk, FileTransfer, MAX_READ_BYTES};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};

use crate::files::{create_directories, open_beneath};
use crate::user_mapping::UserMapping;

/// Runs with the permissions of `request.uid`. Returns the bytes that were read, or an errno.
pub fn handle_transfer(
    root: &File,
    request: &FileTransfer,
    users: &UserMapping,
) -> Result<Vec<u8>, i32> {
    run_as_user(users.to_host_id(request.uid), || transfer_chunk(root, request))
}

/// Calls `operation` with the file permissions of `host_uid`. The error is an errno.
pub fn run_as_user<T>(host_uid: u32, operation: impl FnOnce() -> io::Result<T>) -> Result<T, i32> {
    set_filesystem_ids(host_uid);
    let result = operation();
    set_filesystem_ids(0);
    result.map_err(|error| error.raw_os_error().unwrap_or(libc::EIO))
}

fn set_filesystem_ids(id: u32) {
    setfsgid(Gid::from_raw(id));
    setfsuid(Uid::from_raw(id));
}

fn transfer_chunk(root: &File, request: &FileTransfer) -> io::Result<Vec<u8>> {
    let FileTransfer { path, offset, write_chunk, .. } = request;
    let path = Path::new(path);
    let (parent_path, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
    let parent = match write_chunk {
        Some(_) => create_directories(root, parent_path, &|_| Ok(()))?,
        None => open_beneath(root, parent_path, OFlag::O_PATH | OFlag::O_DIRECTORY)?,
    };
    let access = match (write_chunk, offset) {
        (None, _) => OFlag::O_RDONLY,
        (Some(_), 0) => OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC,
        (Some(_), _) => OFlag::O_WRONLY,
    };
    let flags = access | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let mut file = File::from(openat(parent, name, flags, Mode::from_bits_truncate(0o644))?);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(if metadata.is_dir() { Errno::EISDIR } else { Errno::EINVAL }.into());
    }
    file.seek(SeekFrom::Start(*offset))?;

    let mut content = Vec::new();
    if let Some(FileChunk { bytes, is_executable }) = write_chunk {
        file.write_all(bytes)?;
        if *is_executable {
            fchmod(&file, Mode::from_bits_truncate(0o755))?;
        }
    } else {
        file.take(MAX_READ_BYTES as u64).read_to_end(&mut content)?;
    }
    Ok(content)
}
