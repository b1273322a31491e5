//! Reads tar archives, and appends the content of their entries to one unnamed temporary file.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alibi_assets::erofs::DriveContent;
use alibi_schemas::error::IoContext;
use liblzma::stream::{CONCATENATED, Stream};
use tar::EntryType;

use crate::digest::HashingReader;
use crate::error::ImageBuildError;
use crate::layer_entry::LayerEntry;
use crate::limits::{DOCUMENT_TOO_LARGE, LimitTracker, MAX_DOCUMENT_BYTES};

const BUFFER_BYTES: usize = 256 << 10;
/// Twice the memory that decoding `xz -9` needs. zstd enforces its own limit.
const MAX_XZ_MEMORY_BYTES: u64 = 128 << 20;

pub struct SpoolFile {
    file: Arc<File>,
    /// The directory that contains `file`, for error messages.
    directory: PathBuf,
    length: u64,
    buffer: Vec<u8>,
}

impl SpoolFile {
    pub fn new(directory: &Path) -> io::Result<Self> {
        let file = tempfile::tempfile_in(directory).with_path("create a file in", directory)?;
        let buffer = vec![0; BUFFER_BYTES];
        Ok(Self { file: Arc::new(file), directory: directory.into(), length: 0, buffer })
    }

    /// Reads a tar archive, which may be compressed, to its end. Returns its entries and the digest
    /// of its uncompressed bytes. `component` names the archive in errors.
    pub fn read_tar(
        &mut self,
        component: &str,
        reader: impl Read,
        limits: &mut LimitTracker,
    ) -> Result<(Vec<LayerEntry>, String), ImageBuildError> {
        self.read_entries(reader, limits)
            .map_err(|error| ImageBuildError::from_read_error(component, error))
    }

    fn read_entries(
        &mut self,
        reader: impl Read,
        limits: &mut LimitTracker,
    ) -> io::Result<(Vec<LayerEntry>, String)> {
        // The tar crate reads a long name of any declared size into memory, so headers are limited.
        let remaining_bytes = Cell::new(MAX_DOCUMENT_BYTES);
        let mut tar_reader = HashingReader::new(open_decoder(reader)?);
        let mut archive = tar::Archive::new(LimitedReader {
            reader: &mut tar_reader,
            remaining_bytes: &remaining_bytes,
        });
        let mut entries = Vec::new();
        for entry in archive.entries()? {
            let mut entry = entry?;
            // The declared size is checked before any content is decompressed.
            let header_bytes = MAX_DOCUMENT_BYTES - remaining_bytes.get();
            limits.add_entry()?;
            limits.add_uncompressed_bytes(entry.size().saturating_add(header_bytes))?;
            remaining_bytes.set(u64::MAX);
            let content = self.append_content(entry.size(), &mut entry)?;
            remaining_bytes.set(MAX_DOCUMENT_BYTES);
            if entry.header().entry_type() != EntryType::XGlobalHeader {
                entries.push(LayerEntry::from_tar_entry(&mut entry, content, limits)?);
            }
        }
        // The digest includes the padding after the last entry.
        loop {
            match tar_reader.read(&mut self.buffer)? {
                0 => return Ok((entries, tar_reader.into_digest())),
                length => limits.add_uncompressed_bytes(length as u64)?,
            }
        }
    }

    fn append_content(&mut self, size: u64, reader: &mut impl Read) -> io::Result<DriveContent> {
        for copied_bytes in (0..size).step_by(BUFFER_BYTES) {
            let length = (size - copied_bytes).min(BUFFER_BYTES as u64) as usize;
            let chunk = &mut self.buffer[..length];
            reader.read_exact(chunk).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => io::Error::other("the archive is truncated"),
                _ => error,
            })?;
            // The conversion marks a write failure as an error of the host, not of the archive.
            let result = self.file.write_all(chunk).with_path("write to", &self.directory);
            result.map_err(ImageBuildError::from)?;
        }
        let offset = self.length;
        self.length += size;
        Ok(DriveContent::FileRange { file: self.file.clone(), offset, size })
    }
}

/// Detects the compression from the magic bytes, because archives have no media type and a
/// registry's media type can be wrong.
fn open_decoder<'a>(mut reader: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    reader.by_ref().take(6).read_to_end(&mut magic)?;
    let input =
        BufReader::with_capacity(BUFFER_BYTES, io::Cursor::new(magic.clone()).chain(reader));
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        // The second pattern is a skippable zstd frame, which may precede the data.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(input)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0] => {
            let stream = Stream::new_stream_decoder(MAX_XZ_MEMORY_BYTES, CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
        }
        _ => Box::new(input),
    })
}

/// Fails once more than `remaining_bytes` have been read. The caller can reset that count.
struct LimitedReader<'a, R> {
    reader: R,
    remaining_bytes: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        let remaining_bytes = self.remaining_bytes.get().checked_sub(length as u64);
        self.remaining_bytes.set(remaining_bytes.ok_or(DOCUMENT_TOO_LARGE)?);
        Ok(length)
    }
}
