//! Collects the files and variables for one run.

use std::io;

use alibi_assets::EnvironmentVariables;
use alibi_policy::Policy;
use alibi_schemas::path::is_within_any;
use alibi_schemas::wire::GuestFile;

use super::image_paths::resolve_symlinks;
use crate::recording::BaseFiles;

pub struct ImageAdapter<'a> {
    pub policy: &'a Policy,
    pub base_files: &'a mut BaseFiles,
    /// The directories whose final content becomes a shared image. They must get no file of a run.
    pub setup_directories: &'a [&'a str],
    pub files: Vec<GuestFile>,
    pub variables: EnvironmentVariables,
}

impl ImageAdapter<'_> {
    /// Resolves the symbolic links among the ancestors of `file`, because the supervisor follows
    /// none. Returns false if the file cannot be added.
    pub fn add_file(&mut self, mut file: GuestFile) -> io::Result<bool> {
        let Some((parent, name)) = file.path.rsplit_once('/') else { return Ok(false) };
        let Some(parent) = resolve_symlinks(self.base_files, parent)? else { return Ok(false) };
        let path = format!("{parent}/{name}");
        // A link in the image must not redirect a file into the workspace, where it would be a result.
        let is_redirected = path != file.path && path.starts_with(alibi_schemas::WORKSPACE);
        if is_redirected || is_within_any(&path, self.setup_directories) {
            return Ok(false);
        }
        file.path = path;
        self.files.push(file);
        Ok(true)
    }

    /// Returns whether the image has `path`, which may be a dangling symbolic link.
    pub fn has_entry(&mut self, path: &str) -> io::Result<bool> {
        let Some((parent, name)) = path.rsplit_once('/') else { return Ok(false) };
        let Some(parent) = resolve_symlinks(self.base_files, parent)? else { return Ok(false) };
        Ok(self.base_files.find_inode(format!("{parent}/{name}").as_bytes())?.is_some())
    }

    /// Reads the regular file that `path` resolves to in the image, unless it exceeds `max_bytes`.
    pub fn read_file(&mut self, path: &str, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
        let Some(path) = resolve_symlinks(self.base_files, path)? else { return Ok(None) };
        match self.base_files.find_inode(path.as_bytes())? {
            Some(inode) if inode.is_file() && inode.size <= max_bytes => {
                self.base_files.read_file(path.as_bytes())
            }
            _ => Ok(None),
        }
    }
}
