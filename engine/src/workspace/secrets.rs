//! Screens the content of the files that go into a sandbox, except those in `allow_secrets`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use alibi_assets::erofs::DriveContent;
use alibi_schemas::OmittedPath;
use alibi_secrets::{ScreeningResult, is_configuration, screen_file, visit_masks_in_stream};
use tempfile::NamedTempFile;

use super::scan::{CREDENTIAL_REASON, DirectoryScan, ScannedEntry, UNREADABLE_REASON, is_in_git};
use crate::error::{Error, Result};

/// The maximum size of a file that is read into memory. A larger file is searched as a stream.
const MAX_READ_BYTES: u64 = 4 << 20;
/// An unchanged file up to this size is kept in memory, which saves opening it again.
const MAX_BUFFERED_FILE_BYTES: u64 = 32 << 10;
const MAX_BUFFERED_TOTAL_BYTES: u64 = 512 << 20;
const COPY_FAILED_REASON: &str =
    "holds a token, and its masked copy cannot be written to the cache";

/// A file's content on the drive, with the reason if it differs from the host's. The error is the reason why the file is omitted.
pub type ScreenResult = Result<(DriveContent, Option<&'static str>), &'static str>;

/// Returns whether the file at `path` in the workspace is screened. Git's objects are compressed
/// and its index has a checksum, so neither can be masked as a file.
pub fn is_screened(path: &Path) -> bool {
    let has_component = |component: &str| path.iter().any(|name| name == component);
    let is_object = || has_component("objects") && !has_component("lfs");
    !(is_in_git(path) && (is_object() || path.ends_with("index")))
}

pub struct SecretScreener {
    /// Absolute, in the sandbox.
    pub allowed_paths: Vec<PathBuf>,
    /// The directory for masked copies. It must exist until the drive is written.
    temporary_directory: PathBuf,
    buffered_bytes: AtomicU64,
}

impl SecretScreener {
    pub fn new(allowed_paths: Vec<PathBuf>, temporary_directory: &Path) -> Self {
        let temporary_directory = temporary_directory.into();
        Self { allowed_paths, temporary_directory, buffered_bytes: AtomicU64::new(0) }
    }

    pub fn is_allowed(&self, directory: &Path, relative_path: &Path) -> bool {
        self.allowed_paths.iter().any(|path| path.strip_prefix(directory) == Ok(relative_path))
    }

    /// Screens the first `size` bytes of the host's file `source` by the rules for the name `path`.
    pub fn screen_content(&self, source: &Path, path: &Path, size: u64) -> ScreenResult {
        let mut file = File::open(source).or(Err(UNREADABLE_REASON))?.take(size);
        let is_git_metadata = is_in_git(path) && !path.iter().any(|name| name == "lfs");
        if size > MAX_READ_BYTES && !is_configuration(path) && !is_git_metadata {
            return self.screen_large_file(source, file, size);
        }
        let mut bytes = Vec::with_capacity(size as usize);
        file.read_to_end(&mut bytes).or(Err(UNREADABLE_REASON))?;
        let (bytes, reason) = match screen_file(path, &bytes) {
            ScreeningResult::Excluded => return Err(CREDENTIAL_REASON),
            ScreeningResult::Copied
                if size <= MAX_BUFFERED_FILE_BYTES && self.reserve_memory(size) =>
            {
                return Ok((DriveContent::Bytes(bytes), None));
            }
            ScreeningResult::Copied => {
                return Ok((DriveContent::HostFile(source.into(), size), None));
            }
            ScreeningResult::Masked(bytes) => (bytes, OmittedPath::MASKED),
            ScreeningResult::Sanitized(bytes) => (bytes, OmittedPath::SCRUBBED),
        };
        let size = bytes.len() as u64;
        if self.reserve_memory(size) {
            return Ok((DriveContent::Bytes(bytes), Some(reason)));
        }
        let copy = self.create_copy(&bytes[..]).or(Err(COPY_FAILED_REASON))?;
        Ok((DriveContent::HostFile(copy.path().into(), size), Some(reason)))
    }

    fn screen_large_file(&self, source: &Path, file: impl Read, size: u64) -> ScreenResult {
        let mut masked_copy: Option<NamedTempFile> = None;
        let mut failure_reason = UNREADABLE_REASON;
        let result = visit_masks_in_stream(file, |edit| {
            failure_reason = COPY_FAILED_REASON;
            let copy = match &mut masked_copy {
                Some(copy) => copy,
                absent => absent.insert(self.create_copy(File::open(source)?.take(size))?),
            };
            copy.as_file().write_all_at(&edit.bytes, edit.offset)
        });
        result.or(Err(failure_reason))?;
        let path = masked_copy.as_ref().map_or(source, NamedTempFile::path);
        Ok((DriveContent::HostFile(path.into(), size), masked_copy.map(|_| OmittedPath::MASKED)))
    }

    fn reserve_memory(&self, size: u64) -> bool {
        self.buffered_bytes.fetch_add(size, Ordering::Relaxed) + size <= MAX_BUFFERED_TOTAL_BYTES
    }

    fn create_copy(&self, mut content: impl Read) -> io::Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        let mut copy = builder.disable_cleanup(true).tempfile_in(&self.temporary_directory)?;
        io::copy(&mut content, copy.as_file_mut())?;
        copy.flush().map(|()| copy)
    }
}

/// Adds to the `scan` of the directory `source`, which is placed at `destination`, each of
/// `allowed_paths` that it has omitted by name or because git ignores it. One that does not exist is
/// skipped, since an ignored file is often optional.
pub fn add_allowed_files(
    scan: &mut DirectoryScan,
    source: &Path,
    destination: &Path,
    allowed_paths: &[PathBuf],
) -> Result<()> {
    for relative_path in allowed_paths.iter().flat_map(|path| path.strip_prefix(destination)) {
        let host_path = source.join(relative_path);
        let Ok(resolved_path) = host_path.canonicalize() else { continue };
        if resolved_path != source.canonicalize().unwrap_or_default().join(relative_path)
            || !resolved_path.is_file()
        {
            let reason =
                "is in `allow_secrets`, but is not a regular file or its path contains a symlink";
            return Err(Error::NotCopied { path: host_path, reason });
        }
        let is_excluded_otherwise = |entry: &OmittedPath| {
            relative_path.starts_with(&entry.path) && entry.reason != CREDENTIAL_REASON
        };
        if scan.omitted_paths.iter().any(is_excluded_otherwise) {
            continue;
        }
        for path in relative_path.ancestors().filter(|path| !path.is_empty()) {
            if scan.entries.iter().any(|entry| entry.path == path) {
                break;
            }
            let Ok(metadata) = fs::symlink_metadata(source.join(path)) else { continue };
            scan.entries.push(ScannedEntry { path: path.into(), metadata });
        }
        scan.omitted_paths.retain(|entry| Path::new(&entry.path) != relative_path);
    }
    Ok(())
}
