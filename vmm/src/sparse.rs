//! Reads and copies sparse files.

use std::io;
use std::os::unix::fs::FileExt;

use alibi_schemas::error::IoContext;
use fs_err::File;
use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

const CHUNK_BYTES: u64 = 64 << 10;

/// Uses a reflink if the filesystem supports it, and otherwise [`copy_nonzero_chunks`].
pub fn copy_sparse_file(source: &File, destination: &File) -> io::Result<()> {
    rustix::fs::ioctl_ficlone(destination, source)
        .or_else(|_| copy_nonzero_chunks(source, destination))
}

/// Leaves a hole in `destination` for each chunk of `source` that has only zeros.
pub fn copy_nonzero_chunks(source: &File, destination: &File) -> io::Result<()> {
    destination.set_len(source.metadata()?.len())?;
    visit_nonzero_chunks(source, |offset, chunk| {
        destination.file().write_all_at(chunk, offset).with_path("write", destination.path())
    })
}

/// Calls `visit` with the offset and bytes of each chunk that has a non-zero byte. Chunks are
/// aligned to `CHUNK_BYTES`, so the calls do not depend on where the file's holes are.
pub fn visit_nonzero_chunks(
    file: &File,
    mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    static ZEROS: [u8; CHUNK_BYTES as usize] = [0; _];
    let size = file.metadata()?.len();
    let mut buffer = ZEROS.to_vec();
    let mut next_offset = 0;
    while next_offset < size {
        let data_offset = match lseek(file, next_offset.cast_signed(), Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            result => result.with_path("seek in", file.path())?.cast_unsigned(),
        };
        let offset = data_offset / CHUNK_BYTES * CHUNK_BYTES;
        let chunk = &mut buffer[..CHUNK_BYTES.min(size.saturating_sub(offset)) as usize];
        file.file().read_exact_at(chunk, offset).with_path("read", file.path())?;
        if !ZEROS.starts_with(chunk) {
            visit(offset, chunk)?;
        }
        next_offset = offset + CHUNK_BYTES;
    }
    Ok(())
}
