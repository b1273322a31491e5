//! Coalesces adjacent writes to a drive, so that a small file needs no write call of its own.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use super::file_ranges::{copy_extents, make_truncated_error};

/// Small enough to stay in the CPU cache.
const BUFFER_BYTES: u64 = 256 << 10;

pub struct WriteBuffer<'a> {
    drive: &'a File,
    /// The same file as `drive`. The mutex guards its file position, which all threads share.
    cursor: &'a Mutex<&'a File>,
    pending_bytes: Vec<u8>,
    /// The drive offset of the first byte of `pending`.
    pending_offset: u64,
}

impl<'a> WriteBuffer<'a> {
    pub fn new(drive: &'a File, cursor: &'a Mutex<&'a File>) -> Self {
        Self { drive, cursor, pending_bytes: Vec::new(), pending_offset: 0 }
    }

    /// Pads pending data with zeros up to `offset`. Flush first if another thread writes that range.
    pub fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        self.flush_if_full()?;
        if self.pending_bytes.is_empty() {
            self.pending_offset = offset;
        }
        self.pending_bytes.resize((offset - self.pending_offset) as usize, 0);
        Ok(())
    }

    pub fn append_bytes(&mut self, bytes: &[u8]) {
        self.pending_bytes.extend_from_slice(bytes);
    }

    /// Copies the first `size` bytes of `source`, which may have grown since it was listed.
    pub fn copy_file(&mut self, source: &Path, size: u64) -> io::Result<()> {
        let file = File::open(source)?;
        if size <= BUFFER_BYTES {
            return self.copy_range(&file, 0, size);
        }
        self.flush()?;
        copy_extents(&file, 0..size, self.cursor, self.pending_offset)?;
        self.pending_offset += size;
        Ok(())
    }

    pub fn copy_range(&mut self, file: &File, offset: u64, size: u64) -> io::Result<()> {
        for copied_bytes in (0..size).step_by(BUFFER_BYTES as usize) {
            self.flush_if_full()?;
            let start = self.pending_bytes.len();
            self.pending_bytes.resize(start + BUFFER_BYTES.min(size - copied_bytes) as usize, 0);
            match file.read_exact_at(&mut self.pending_bytes[start..], offset + copied_bytes) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    return Err(make_truncated_error());
                }
                result => result?,
            }
        }
        Ok(())
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.pending_bytes.len() as u64 >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.drive.write_all_at(&self.pending_bytes, self.pending_offset)?;
        self.pending_offset += self.pending_bytes.len() as u64;
        self.pending_bytes.clear();
        Ok(())
    }
}
