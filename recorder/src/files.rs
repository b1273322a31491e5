//! Uniform read access to a run's files, in a directory or in a bundle.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alibi_schemas::error::IoContext;

use crate::bundle::format::Bundle;
use crate::{RECOVERED_DIRECTORY, Result};

/// The files of one record.
pub struct RunFiles {
    root: PathBuf,
    pub bundle: Option<Bundle>,
}

impl RunFiles {
    /// `root` is a run directory, a bundle, or a bundle's path followed by `/recovered`.
    pub fn new(root: &Path) -> Result<Self> {
        let bundle = match root.parent() {
            _ if root.is_file() => Some(Bundle::open(root)?),
            Some(parent) if root.ends_with(RECOVERED_DIRECTORY) && parent.is_file() => {
                Some(Bundle::open(parent)?.into_recovered())
            }
            _ => None,
        };
        Ok(Self { root: root.into(), bundle })
    }

    /// Returns the path of the file `name`. For a bundle, the path is only useful in messages.
    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn open_file(&self, name: &str) -> io::Result<RunFile> {
        let path = self.resolve_path(name);
        let Some(bundle) = &self.bundle else {
            let file = open_regular_file(&path).with_path("open", &path)?;
            return Ok(RunFile { path, file: file.into(), member_range: None, position: 0 });
        };
        let range = bundle.members.get(name).ok_or(ErrorKind::NotFound).with_path("open", &path)?;
        Ok(RunFile {
            path,
            file: bundle.file.clone(),
            member_range: Some(range.clone()),
            position: 0,
        })
    }

    pub fn open_if_exists(&self, name: &str) -> io::Result<Option<RunFile>> {
        match self.open_file(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }
}

fn open_regular_file(path: &Path) -> io::Result<File> {
    // Opening a FIFO would block until it has a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(path)
}

/// An open file of a record. Each error names its path.
pub struct RunFile {
    path: PathBuf,
    file: Arc<File>,
    /// The byte range in a bundle, or `None` for a standalone file, which can grow.
    member_range: Option<Range<u64>>,
    /// The cursor of the [`Read`] implementation.
    position: u64,
}

impl RunFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn query_size(&self) -> io::Result<u64> {
        match &self.member_range {
            Some(range) => Ok(range.end - range.start),
            None => Ok(self.file.metadata().with_path("read", &self.path)?.len()),
        }
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let Range { start, end } = self.member_range.clone().unwrap_or(0..u64::MAX);
        if offset.saturating_add(buffer.len() as u64) > end - start {
            return Err(ErrorKind::UnexpectedEof).with_path("read", &self.path);
        }
        self.file.read_exact_at(buffer, start + offset).with_path("read", &self.path)
    }

    /// Reads the entire file, or returns `None` if it is larger than `max_bytes`.
    pub fn read_with_limit(&self, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
        let size = self.query_size()?;
        if size > max_bytes {
            return Ok(None);
        }
        let mut bytes = vec![0; size as usize];
        self.read_exact_at(&mut bytes, 0)?;
        Ok(Some(bytes))
    }

    /// Returns whether a [`RunWriter`](crate::RunWriter) holds its exclusive lock on this file.
    pub fn has_writer(&self) -> io::Result<bool> {
        if self.member_range.is_some() {
            return Ok(false);
        }
        match self.file.try_lock_shared() {
            Ok(()) => self.file.unlock().map(|()| false).with_path("unlock", &self.path),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error).with_path("lock", &self.path),
        }
    }
}

impl Read for RunFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.query_size()?.saturating_sub(self.position).min(buffer.len() as u64);
        self.read_exact_at(&mut buffer[..length as usize], self.position)?;
        self.position += length;
        Ok(length as usize)
    }
}
