//! A temporary copy, on the host, of part of a guest's git directory.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use alibi_schemas::error::IoContext;
use alibi_schemas::text::escape_path;
use tempfile::TempDir;

use super::fetch::{CollectionError, Result};

/// An error that the guest's file names cause affects only one repository. Any other I/O error
/// fails the collection, because a run that is sealed with results loses its drives.
pub(super) struct GitMirror(TempDir);

impl GitMirror {
    pub fn create_in(parent: &Path) -> Result<Self> {
        let directory =
            tempfile::tempdir_in(parent).with_path("create a temporary directory in", parent)?;
        Ok(Self(directory))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Creates the file at `relative_path`, and its parent directories.
    pub fn create_file(&self, relative_path: &Path) -> Result<fs_err::File> {
        let path = self.path().join(relative_path);
        fs_err::create_dir_all(path.parent().unwrap_or(self.path()))
            .and_then(|()| fs_err::File::create(&path))
            .map_err(|error| classify_create_error(relative_path, error))
    }

    pub fn write_file(&self, relative_path: &Path, content: &[u8]) -> Result<()> {
        Ok(self.create_file(relative_path)?.write_all(content)?)
    }
}

fn classify_create_error(relative_path: &Path, error: io::Error) -> CollectionError {
    match error.kind() {
        // The name is invalid on the host, or the guest listed it as both a file and a directory.
        kind @ (ErrorKind::InvalidFilename
        | ErrorKind::InvalidInput
        | ErrorKind::AlreadyExists
        | ErrorKind::IsADirectory
        | ErrorKind::NotADirectory) => CollectionError::Incomplete(format!(
            "cannot copy .git/{}: {kind}",
            escape_path(relative_path)
        )),
        _ => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::SessionError;

    fn create_mirror() -> GitMirror {
        GitMirror(tempfile::tempdir().unwrap())
    }

    #[test]
    fn a_full_host_filesystem_fails_the_collection() {
        let mirror = create_mirror();
        std::os::unix::fs::symlink("/dev/full", mirror.path().join("HEAD")).unwrap();
        let result = mirror.write_file("HEAD".as_ref(), b"ref: refs/heads/main");
        assert!(
            matches!(result, Err(CollectionError::Session(SessionError::Host(error))) if error.is_storage_full())
        );
    }

    #[test]
    fn a_missing_temporary_directory_fails_the_collection() {
        let result = GitMirror::create_in(&create_mirror().path().join("missing"));
        assert!(matches!(result, Err(CollectionError::Session(SessionError::Host(_)))));
    }

    #[test]
    fn invalid_guest_names_affect_only_their_repository() {
        let mirror = create_mirror();
        assert!(mirror.write_file("refs/heads/main".as_ref(), b"").is_ok());
        for path in ["refs/heads/main/child", "refs/heads", &"x".repeat(300)] {
            let result = mirror.write_file(path.as_ref(), b"");
            assert!(matches!(result, Err(CollectionError::Incomplete(_))), "{path}");
        }
    }
}
