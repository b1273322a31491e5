//! Reads and writes the files in the store's `databases` directory.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use alibi_schemas::error::IoContext;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::error::{Error, Result};

/// Atomically replaces `path` with a file that only this user can read. The file is exclusively
/// locked until the returned handle is dropped.
pub fn write_locked_file(path: &Path, content: &[u8]) -> Result<File> {
    let write_file = || -> io::Result<File> {
        let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
        file.write_all(content)?;
        file.as_file().lock()?;
        Ok(file.persist(path)?)
    };
    write_file().with_path("write", path).map_err(Error::Io)
}

/// Serializes `value` as JSON, and writes it with [`write_locked_file`].
pub fn write_locked_json(path: &Path, value: &impl Serialize) -> Result<File> {
    let json = serde_json::to_vec(value).with_path("serialize", path).map_err(Error::Io)?;
    write_locked_file(path, &json)
}

/// Returns `None` if `path` does not exist.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs_err::read(path) {
        Ok(json) => serde_json::from_slice(&json).with_path("parse", path).map_err(Error::Io),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::Io(error)),
    }
}
