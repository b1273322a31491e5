//! The files in which a continuation's initial workspace differs from the host's.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use alibi_results::FileVersion;
use alibi_schemas::FileState;

#[derive(Clone, Default)]
pub struct InheritedVersions {
    /// The content hash of each sandbox path. `None` if the file is deleted.
    pub(super) hashes: BTreeMap<String, Option<String>>,
    /// The parent's recorded content, named by its hash.
    pub(super) content_directory: PathBuf,
    /// The content that only the merge has produced, by hash.
    pub(super) merged_contents: HashMap<String, Vec<u8>>,
}

impl InheritedVersions {
    pub fn new(content_directory: PathBuf) -> Self {
        Self { content_directory, ..Self::default() }
    }

    pub fn add_recorded(&mut self, path: &str, state: Option<&FileState>) {
        self.hashes.insert(path.into(), state.and_then(|state| state.hash.clone()));
    }

    /// Adds content that the parent's record lacks.
    pub fn add_contents(&mut self, contents: Vec<Vec<u8>>) {
        for content in contents {
            self.merged_contents.insert(blake3::hash(&content).to_string(), content);
        }
    }

    pub fn add_merged(&mut self, path: &str, version: Option<&FileVersion>) {
        let hash = version.map(|version| {
            let hash = blake3::hash(&version.content).to_string();
            if !self.content_directory.join(&hash).exists() {
                self.merged_contents.insert(hash.clone(), version.content.clone());
            }
            hash
        });
        self.hashes.insert(path.into(), hash);
    }
}
