//! Queries about an open file.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use nix::fcntl::OFlag;
use rustix::path::DecInt;

use crate::files::open_beneath;
use crate::sys;

/// A file's device and inode numbers.
pub type FileId = (u64, u64);

/// The attributes that show whether a file has been modified.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct FileStamp {
    pub size: u64,
    pub ctime_ns: i64,
}

impl FileStamp {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self { size: metadata.size(), ctime_ns: to_ns(metadata.ctime(), metadata.ctime_nsec()) }
    }
}

fn to_ns(seconds: i64, nanoseconds: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds)
}

pub fn get_modified_ns(metadata: &Metadata) -> i64 {
    to_ns(metadata.mtime(), metadata.mtime_nsec())
}

pub fn to_unix_ns(time: SystemTime) -> i64 {
    let duration = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// Returns whether a `write` from now on changes the file's stamp. Before Linux 6.13, all writes
/// within one timer tick get the same ctime.
pub fn is_stamp_reliable(metadata: &Metadata) -> bool {
    const MAX_TICK_NS: i64 = 20_000_000;
    to_unix_ns(SystemTime::now()) - MAX_TICK_NS > FileStamp::from_metadata(metadata).ctime_ns
}

/// Reads `length` bytes at `offset`, or fewer at the end of `file`.
pub fn read_range(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    let mut read_length = 0;
    while read_length < bytes.len() {
        match file.read_at(&mut bytes[read_length..], offset + read_length as u64)? {
            0 => break,
            length => read_length += length,
        }
    }
    bytes.truncate(read_length);
    Ok(bytes)
}

/// A mapping whose descriptor is closed counts as a writer only on the upper layer's file.
pub fn has_writable_mapping(upper_layer: &File, path: &Path) -> bool {
    open_beneath(upper_layer, path, OFlag::O_NONBLOCK).is_ok_and(|file| sys::has_writer(&file))
}

/// Removes the suffix with which the kernel marks a name that has been unlinked.
pub fn strip_deleted_suffix(path: &Path) -> Option<&Path> {
    Some(OsStr::from_bytes(path.as_os_str().as_bytes().strip_suffix(b" (deleted)")?).as_ref())
}

/// Returns the path by which `file` was opened, following renames, with a suffix if it is unlinked.
pub fn read_descriptor_link(file: &File) -> Option<PathBuf> {
    // Looking up this directory would take longer than reading the link.
    static FD_DIRECTORY: LazyLock<io::Result<File>> = LazyLock::new(|| File::open("/proc/self/fd"));
    let directory = FD_DIRECTORY.as_ref().ok()?;
    let target = rustix::fs::readlinkat(directory, DecInt::from_fd(file), Vec::new()).ok()?;
    Some(OsString::from_vec(target.into_bytes()).into())
}

/// Returns the current path of `file` or, if it has been unlinked, its last path.
pub fn read_file_path(file: &File) -> Option<PathBuf> {
    let target = read_descriptor_link(file)?;
    if let Some(path) = strip_deleted_suffix(&target)
        && file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    {
        return Some(path.into());
    }
    Some(target)
}
