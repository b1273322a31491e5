//! Advisory locks on directories that another process may delete.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use alibi_schemas::error::IoContext;

/// Takes an exclusive lock without blocking. Returns `None` if `directory` is locked or deleted.
pub fn try_lock_directory(directory: &Path) -> io::Result<Option<File>> {
    let result = File::open(directory).and_then(|lock| Ok(lock.try_lock().map(|()| lock)?));
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::WouldBlock) => {
            Ok(None)
        }
        result => Ok(Some(result.with_path("lock", directory)?).filter(is_linked)),
    }
}

/// Returns false if `directory` was deleted after it was opened.
pub fn is_linked(directory: &File) -> bool {
    directory.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
}
