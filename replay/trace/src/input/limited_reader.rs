use std::cell::Cell;
use std::io::{self, ErrorKind, Read};

use crate::limits::TraceLimit;

/// Adds the number of bytes read to `byte_count`, and fails when `check_limit` rejects the total.
pub struct LimitedReader<'a, R, F> {
    pub inner: R,
    pub byte_count: &'a Cell<u64>,
    pub check_limit: F,
}

impl<R: Read, F: Fn(u64) -> Result<(), TraceLimit>> Read for LimitedReader<'_, R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match self.inner.read(buffer) {
            // A truncated zstd stream is handled like a truncated uncompressed file.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => 0,
            result => result?,
        };
        self.byte_count.set(self.byte_count.get() + length as u64);
        (self.check_limit)(self.byte_count.get()).map_err(io::Error::other)?;
        Ok(length)
    }
}
