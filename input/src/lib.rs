//! Reads a user's file into memory, up to a size limit. A path can name a device or a pipe that
//! never ends, so the limit applies to the bytes that are read, and not to the file's metadata.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use alibi_schemas::error::IoContext;
use alibi_schemas::manifest::HumanSize;
use encoding_rs_io::DecodeReaderBytesBuilder;
use rustix::fs::{Mode, OFlags};

/// The limit for keys, certificates, settings and other small text files.
pub const MAX_CONFIG_BYTES: u64 = 4 << 20;

/// Returns the content of `path`. Errors name `path`. More than `max_bytes` of content is an error
/// of the kind [`ErrorKind::FileTooLarge`].
pub fn read_file(path: impl AsRef<Path>, max_bytes: u64) -> io::Result<Vec<u8>> {
    let path = path.as_ref();
    open_file(path).and_then(|file| read_stream(file, max_bytes)).with_path("read", path)
}

/// Like [`read_file`], and decodes the content with [`decode_text`].
pub fn read_text(path: impl AsRef<Path>, max_bytes: u64) -> io::Result<String> {
    decode_text(&read_file(&path, max_bytes)?).with_path("read", path)
}

/// Reads `reader` to its end. More than `max_bytes` is an error of the kind
/// [`ErrorKind::FileTooLarge`].
pub fn read_stream(reader: impl Read, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        let message = format!("it is larger than the limit of {}", HumanSize(max_bytes));
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// Decodes UTF-8, or UTF-16 that has a byte order mark. The mark is removed.
pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    io::read_to_string(
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes),
    )
}

/// Opens `path` for blocking reads. A named pipe that has no writer is empty, whereas
/// [`File::open`] would wait for one without a timeout.
pub fn open_file(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    let descriptor = rustix::fs::open(path, flags, Mode::empty())?;
    rustix::fs::fcntl_setfl(&descriptor, OFlags::empty())?;
    Ok(descriptor.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limit_is_inclusive_and_ends_an_endless_file() {
        assert_eq!(read_stream(&b"abc"[..], 3).unwrap(), b"abc");
        assert_eq!(read_stream(&b"abcd"[..], 3).unwrap_err().kind(), ErrorKind::FileTooLarge);
        assert_eq!(
            read_file("/dev/zero", 1024).unwrap_err().to_string(),
            "cannot read /dev/zero: it is larger than the limit of 1 KiB"
        );
    }

    #[test]
    fn named_pipe_without_a_writer_is_empty() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("pipe");
        assert_eq!(read_file(&path, 1).unwrap_err().kind(), ErrorKind::NotFound);
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, Mode::RUSR).unwrap();
        assert_eq!(read_file(&path, 1).unwrap(), b"");
    }

    #[test]
    fn byte_order_marks_select_the_encoding() {
        for bytes in [&b"a"[..], b"\xef\xbb\xbfa", b"\xff\xfea\0", b"\xfe\xff\0a"] {
            assert_eq!(decode_text(bytes).unwrap(), "a");
        }
        assert!(decode_text(b"a\xff").is_err());
    }
}
