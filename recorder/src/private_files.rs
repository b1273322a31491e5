//! Creates files and directories that only their owner can access.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use alibi_schemas::error::IoContext;

/// Creates `path` for appending. Fails if it exists.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().append(true).create_new(true).mode(0o600).open(path).with_path("create", path)
}

/// Creates the directory `path`. Fails if it exists.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path).with_path("create", path)
}

/// Creates the directory `path` and its ancestors, unless they exist.
pub fn ensure_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).with_path("create", path)
}

/// Blocks until it has an exclusive lock on `path`. Dropping the returned file releases the lock.
pub fn lock_directory(path: &Path) -> io::Result<File> {
    let lock = File::open(path).with_path("lock", path)?;
    lock.lock().with_path("lock", path)?;
    Ok(lock)
}
