//! Reads and copies ranges of files with few system calls.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

use super::format::BLOCK_BYTES;

const READ_AHEAD_BYTES: usize = 64 << 10;

/// Reads ranges of at most one block. Consecutive ones share a read.
#[derive(Default)]
pub struct ReadAheadBuffer<'a> {
    /// The file and the range that `bytes` starts with.
    source: Option<(&'a File, Range<u64>)>,
    bytes: Vec<u8>,
}

impl<'a> ReadAheadBuffer<'a> {
    pub fn read_range(&mut self, file: &'a File, range: Range<u64>) -> io::Result<&[u8]> {
        let buffer_offset = match &self.source {
            Some((source, buffered))
                if ptr::eq(*source, file)
                    && buffered.start <= range.start
                    && range.end <= buffered.end =>
            {
                buffered.start
            }
            _ => {
                self.bytes.resize(READ_AHEAD_BYTES, 0);
                let end_offset = range.start + file.read_at(&mut self.bytes, range.start)? as u64;
                if end_offset < range.end {
                    return Err(make_truncated_error());
                }
                self.source = Some((file, range.start..end_offset));
                range.start
            }
        };
        Ok(&self.bytes
            [(range.start - buffer_offset) as usize..(range.end - buffer_offset) as usize])
    }
}

/// Copies block-aligned ranges to a drive. Those that are adjacent in both files share one copy.
pub struct BlockCopier<'a> {
    cursor: &'a Mutex<&'a File>,
    /// The source, its range, and the drive offset.
    pending_copy: Option<(&'a File, Range<u64>, u64)>,
}

impl<'a> BlockCopier<'a> {
    pub fn new(cursor: &'a Mutex<&'a File>) -> Self {
        Self { cursor, pending_copy: None }
    }

    pub fn queue_copy(
        &mut self,
        file: &'a File,
        range: Range<u64>,
        drive_offset: u64,
    ) -> io::Result<()> {
        match &mut self.pending_copy {
            _ if range.is_empty() => {}
            Some((source, pending_range, pending_offset))
                if ptr::eq(*source, file)
                    && range.start == pending_range.end.next_multiple_of(BLOCK_BYTES)
                    && drive_offset == *pending_offset + range.start - pending_range.start =>
            {
                pending_range.end = range.end;
            }
            _ => {
                self.flush()?;
                self.pending_copy = Some((file, range, drive_offset));
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let Some((file, range, drive_offset)) = self.pending_copy.take() else { return Ok(()) };
        copy_extents(file, range, self.cursor, drive_offset)
    }
}

/// Copies `range` of `file` inside the kernel, which shares blocks on a filesystem with reflinks.
/// `cursor` is the drive. Its mutex guards the positions of both files.
pub fn copy_extents(
    mut file: &File,
    range: Range<u64>,
    cursor: &Mutex<&File>,
    drive_offset: u64,
) -> io::Result<()> {
    let mut drive = cursor.lock().unwrap_or_else(PoisonError::into_inner);
    let mut offset = range.start;
    // The drive is zero-filled, so the holes of `file` need no write.
    while offset < range.end
        && let Some(extent) = find_extent(file, offset..range.end)
    {
        let length = extent.end - extent.start;
        file.seek(SeekFrom::Start(extent.start))?;
        drive.seek(SeekFrom::Start(drive_offset + extent.start - range.start))?;
        if io::copy(&mut file.take(length), &mut *drive)? != length {
            return Err(make_truncated_error());
        }
        offset = extent.end;
    }
    (file.metadata()?.len() >= range.end).ok_or_else(make_truncated_error)
}

/// Returns the first part of `range` that is not in a hole, or `range` if `file` cannot report holes.
fn find_extent(file: &File, range: Range<u64>) -> Option<Range<u64>> {
    let seek =
        |offset: u64, whence| lseek(file, offset.cast_signed(), whence).map(i64::cast_unsigned);
    let start = match seek(range.start, Whence::SeekData) {
        Err(Errno::ENXIO) => return None,
        result => result.unwrap_or(range.start),
    };
    let hole_offset = seek(start, Whence::SeekHole).ok().filter(|offset| *offset > start);
    (start < range.end).then(|| start..hole_offset.unwrap_or(range.end).min(range.end))
}

pub fn make_truncated_error() -> io::Error {
    io::Error::other("the file was truncated while it was being copied; try again")
}
