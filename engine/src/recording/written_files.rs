//! The files that were written before a checkpoint, or by a continued run. They count as base files.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use alibi_recorder::RunReader;
use alibi_schemas::error::format_error_chain;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::inherited_versions::InheritedVersions;
use crate::error::Result;

const CONTENT_DIRECTORY_NAME: &str = "content";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WrittenFiles {
    /// The content hashes by path, for the files that this run has not changed yet. `None` if the
    /// content was not stored.
    hashes: BTreeMap<String, Option<String>>,
    /// Contains each version, named by its hash, until the checkpoint is deleted.
    #[serde(skip)]
    content_directory: PathBuf,
    /// The versions that are not in `content_directory`, by hash.
    #[serde(skip)]
    merged_contents: HashMap<String, Vec<u8>>,
}

impl From<InheritedVersions> for WrittenFiles {
    fn from(versions: InheritedVersions) -> Self {
        let InheritedVersions { mut hashes, content_directory, merged_contents } = versions;
        hashes.retain(|_, hash| hash.is_some());
        Self { hashes, content_directory, merged_contents }
    }
}

impl WrittenFiles {
    /// Returns these files plus those that `run` has written. Their content is hard-linked into
    /// `checkpoint_directory`, because the checkpoint can outlive the run.
    pub fn save_to_checkpoint(&self, run: &RunReader, checkpoint_directory: &Path) -> Result<Self> {
        let mut hashes = self.hashes.clone();
        hashes.extend(alibi_recorder::list_written_files(run)?);
        let content_directory = checkpoint_directory.join(CONTENT_DIRECTORY_NAME);
        fs_err::create_dir(&content_directory)?;
        for hash in hashes.values().flatten() {
            let link_path = content_directory.join(hash);
            // If the link fails, a clone still records that the file existed, without its content.
            let result = fs_err::hard_link(run.content_path(hash), &link_path)
                .or_else(|_| fs_err::hard_link(self.content_directory.join(hash), &link_path));
            if let Err(error) = result
                && !link_path.exists()
            {
                warn!(error = %format_error_chain(&error), "the checkpoint lacks a file version");
            }
        }
        Ok(Self { hashes, content_directory, merged_contents: HashMap::new() })
    }

    pub fn set_checkpoint_directory(&mut self, checkpoint_directory: &Path) {
        self.content_directory = checkpoint_directory.join(CONTENT_DIRECTORY_NAME);
    }

    /// Removes `path`, and returns `None` if it was absent. The inner value is `None` if the
    /// content is missing, corrupt or larger than `max_bytes`.
    pub fn take_content(&mut self, path: &str, max_bytes: u64) -> Option<Option<Vec<u8>>> {
        let hash = self.hashes.remove(path)?;
        Some(hash.and_then(|hash| self.read_version(&hash, max_bytes)))
    }

    /// Returns the file that has the inherited version of `path`, if that was stored.
    pub fn locate_version(&self, path: &str) -> Option<PathBuf> {
        let hash = self.hashes.get(path)?.as_ref()?;
        (!self.merged_contents.contains_key(hash)).then(|| self.content_directory.join(hash))
    }

    fn read_version(&self, hash: &str, max_bytes: u64) -> Option<Vec<u8>> {
        if let Some(content) = self.merged_contents.get(hash) {
            return (content.len() as u64 <= max_bytes).then(|| content.clone());
        }
        let path = self.content_directory.join(hash);
        if path.metadata().ok()?.len() > max_bytes {
            return None;
        }
        fs_err::read(path).ok().filter(|bytes| *blake3::hash(bytes).to_hex() == *hash)
    }

    pub fn rename_directory(&mut self, old_path: &str, new_path: &str) {
        // `0` is the character after `/`, so this range has exactly the descendants.
        let descendant_range = format!("{old_path}/")..format!("{old_path}0");
        let descendants: Vec<_> = self.hashes.extract_if(descendant_range, |_, _| true).collect();
        for (path, hash) in descendants {
            self.hashes.insert(format!("{new_path}{}", &path[old_path.len()..]), hash);
        }
    }
}
