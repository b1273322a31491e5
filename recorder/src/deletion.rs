//! Deletes a run's blobs. The chain contains only their hashes, so it remains valid.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::PathBuf;

use crate::bodies::list_blob_files;
use crate::layout::{
    BLOB_DIRECTORIES, BODY_INDEX_DIRECTORY, CHUNK_DIRECTORY, CONTENT_DIRECTORY, INPUTS_FILE,
};
use crate::{BlobSelection, Error, Result, RunDirectory};

impl RunDirectory {
    /// Deletes the file version or HTTP body whose BLAKE3 hash is `hash`.
    pub fn delete_blob(&self, hash: &str) -> Result<()> {
        self.check_mutable()?;
        let Ok(file_name) = blake3::Hash::from_hex(hash).map(|hash| hash.to_string()) else {
            return Err(Error::BlobNotFound(hash.into()));
        };
        let mut paths = vec![
            self.path.join(CONTENT_DIRECTORY).join(&file_name),
            self.path.join(BODY_INDEX_DIRECTORY).join(&file_name),
        ];
        if let Some(recovered_run) = self.find_recovered() {
            paths.push(recovered_run.path.join(CONTENT_DIRECTORY).join(&file_name));
        }
        paths.retain(|path| path.exists());
        if paths.is_empty() {
            return Err(Error::BlobNotFound(hash.into()));
        }
        // The inputs can contain the same content.
        paths.extend(Some(self.path.join(INPUTS_FILE)).filter(|path| path.exists()));
        let mut body_hashes = self.list_file_names(BODY_INDEX_DIRECTORY)?;
        if body_hashes.remove(&file_name) {
            let retained_names = list_blob_files(self.open()?.files(), &body_hashes)?;
            paths.extend(self.list_files_except(CHUNK_DIRECTORY, &retained_names)?);
        }
        // The index is deleted after its chunks, so that an interrupted call can be repeated.
        for path in paths.iter().rev() {
            fs_err::remove_file(path)?;
        }
        tracing::info!(run_id = %self.id, file_count = paths.len(), "blob deleted");
        Ok(())
    }

    /// Deletes the blobs in `selection`. A blob that is both an HTTP body and a file version is
    /// deleted if either category is selected.
    pub fn delete_blobs(&self, selection: BlobSelection) -> Result<()> {
        self.check_mutable()?;
        let paths = self.list_selected_files(selection)?;
        for path in &paths {
            fs_err::remove_file(path)?;
        }
        tracing::info!(run_id = %self.id, ?selection, file_count = paths.len(), "blobs deleted");
        Ok(())
    }

    /// Returns the number of bytes that [`delete_blobs`](Self::delete_blobs) would free.
    pub fn compute_blob_size(&self, selection: BlobSelection) -> Result<u64> {
        let paths = self.list_selected_files(selection)?;
        Ok(paths
            .iter()
            .filter_map(|path| path.metadata().ok())
            .map(|metadata| metadata.len())
            .sum())
    }

    fn list_selected_files(&self, selection: BlobSelection) -> Result<Vec<PathBuf>> {
        let mut paths: Vec<_> =
            selection.packs().map(|pack| self.path.join(pack.file_name())).collect();
        paths.extend(selection.content.then(|| self.path.join(INPUTS_FILE)));
        paths.retain(|path| path.exists());
        if let Some(recovered_run) = self.find_recovered() {
            paths.extend(recovered_run.list_selected_files(selection)?);
        }
        if !selection.content && !selection.bodies {
            return Ok(paths);
        }
        // A crash can leave a blob that no event refers to, so everything not retained is selected.
        let mut retained_names = BTreeSet::new();
        if selection.content != selection.bodies {
            let reader = self.open()?;
            let complement = BlobSelection {
                content: !selection.content,
                bodies: !selection.bodies,
                ..selection
            };
            let retained_hashes = &reader.list_content_hashes(complement)?
                - &reader.list_content_hashes(selection)?;
            retained_names = list_blob_files(reader.files(), &retained_hashes)?;
        }
        for directory in BLOB_DIRECTORIES {
            paths.extend(self.list_files_except(directory, &retained_names)?);
        }
        Ok(paths)
    }

    /// `directory` and `retained_names` are relative to the run directory.
    fn list_files_except(
        &self,
        directory: &str,
        retained_names: &BTreeSet<String>,
    ) -> Result<Vec<PathBuf>> {
        Ok(self
            .list_file_names(directory)?
            .into_iter()
            .map(|file_name| format!("{directory}/{file_name}"))
            .filter(|name| !retained_names.contains(name))
            .map(|name| self.path.join(name))
            .collect())
    }

    fn list_file_names(&self, directory: &str) -> Result<BTreeSet<String>> {
        let entries = match fs_err::read_dir(self.path.join(directory)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeSet::new()),
            result => result?,
        };
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }
}
