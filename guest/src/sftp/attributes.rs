//! Converts between SFTP's file attributes and a file's metadata.

use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use nix::sys::stat::utimes;
use nix::sys::time::TimeVal;
use nix::unistd::truncate;

use super::packet::{FieldReader, FieldWriter};

const HAS_SIZE: u32 = 1;
const HAS_OWNER: u32 = 2;
const HAS_MODE: u32 = 4;
const HAS_TIMES: u32 = 8;

/// The attributes that a request sets.
pub struct FileAttributes {
    size: Option<u64>,
    /// The uid and the gid.
    owner: Option<(u32, u32)>,
    pub mode: Option<u32>,
    /// The access time and the modification time, in seconds since 1970.
    times: Option<(u32, u32)>,
}

impl FileAttributes {
    pub fn read(fields: &mut FieldReader<'_>) -> io::Result<Self> {
        let flags: u32 = fields.read_field()?;
        let has_flag = |flag| flags & flag != 0;
        let read_pair = |fields: &mut FieldReader<'_>| -> io::Result<_> {
            Ok((fields.read_field()?, fields.read_field()?))
        };
        Ok(Self {
            size: has_flag(HAS_SIZE).then(|| fields.read_field()).transpose()?,
            owner: has_flag(HAS_OWNER).then(|| read_pair(fields)).transpose()?,
            mode: has_flag(HAS_MODE).then(|| fields.read_field()).transpose()?,
            times: has_flag(HAS_TIMES).then(|| read_pair(fields)).transpose()?,
        })
    }

    pub fn apply_to(&self, path: &Path) -> io::Result<()> {
        if let Some(size) = self.size {
            truncate(path, size as i64)?;
        }
        if let Some(mode) = self.mode {
            fs::set_permissions(path, Permissions::from_mode(mode & 0o7777))?;
        }
        if let Some((access_time, modification_time)) = self.times {
            let to_time = |seconds: u32| TimeVal::new(seconds.into(), 0);
            utimes(path, &to_time(access_time), &to_time(modification_time))?;
        }
        self.owner.map_or(Ok(()), |(uid, gid)| chown(path, Some(uid), Some(gid)))
    }

    /// Uses `file` for the size, because a writable descriptor can refer to a read-only file, as
    /// when scp copies one.
    pub fn apply_to_file(mut self, file: &fs::File) -> io::Result<()> {
        if let Some(size) = self.size.take() {
            file.set_len(size)?;
        }
        self.apply_to(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())
    }
}

pub fn encode_metadata(metadata: &Metadata) -> FieldWriter {
    FieldWriter::default()
        .with_field(HAS_SIZE | HAS_OWNER | HAS_MODE | HAS_TIMES)
        .with_field(metadata.size())
        .with_field(metadata.uid())
        .with_field(metadata.gid())
        .with_field(metadata.mode())
        .with_field(metadata.atime() as u32)
        .with_field(metadata.mtime() as u32)
}

/// Encodes one entry of a `NAME` response: the name, the text for `ls -l`, and the attributes.
pub fn encode_entry(name: &OsStr, metadata: Option<&Metadata>) -> FieldWriter {
    let entry = FieldWriter::default().with_field(name.as_bytes());
    let Some(metadata) = metadata else {
        return entry.with_field(name.as_bytes()).with_field(0u32);
    };
    let columns = format!(
        "{} {:>3} {:<8} {:<8} {:>10} ",
        format_mode(metadata.mode()),
        metadata.nlink(),
        metadata.uid(),
        metadata.gid(),
        metadata.size()
    );
    let long_name = [columns.as_bytes(), name.as_bytes()].concat();
    entry.with_field(long_name).with_fields(encode_metadata(metadata))
}

fn format_mode(mode: u32) -> String {
    let file_type = char::from(b"?pc?d?b?-?l?s???"[(mode >> 12 & 15) as usize]);
    let permissions = "rwxrwxrwx"
        .char_indices()
        .map(|(index, letter)| if mode & 0o400 >> index == 0 { '-' } else { letter });
    [file_type].into_iter().chain(permissions).collect()
}
