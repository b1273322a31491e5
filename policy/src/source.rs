//! Resolves source paths. This is the crate's only filesystem access.

use std::io;
use std::path::{Path, PathBuf};

use alibi_schemas::manifest::RelativePath;
use alibi_schemas::text::escape_control_characters;

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("cannot find the source `{path}` in {}", format_path(directory))]
    Unresolvable { path: RelativePath, directory: PathBuf, source: io::Error },
    #[error(
        "the source `{path}` is outside the manifest's directory: a symbolic link leads to {}",
        format_path(target)
    )]
    OutsideDirectory { path: RelativePath, target: PathBuf },
}

/// Returns the canonical path of the source `path`, which must be inside the manifest's
/// `directory`. The caller must copy symbolic links inside a source directory as links, and never
/// follow them.
pub fn resolve_source(directory: &Path, path: &RelativePath) -> Result<PathBuf, SourceError> {
    let to_error = |source| SourceError::Unresolvable {
        path: path.clone(),
        directory: directory.into(),
        source,
    };
    // The parent of a bare file name is the empty path, which `canonicalize` rejects.
    let root = Path::new(".").join(directory).canonicalize().map_err(to_error)?;
    let target = root.join(path.as_str()).canonicalize().map_err(to_error)?;
    if target.starts_with(&root) {
        Ok(target)
    } else {
        Err(SourceError::OutsideDirectory { path: path.clone(), target })
    }
}

fn format_path(path: &Path) -> String {
    escape_control_characters(&path.to_string_lossy()).into()
}
