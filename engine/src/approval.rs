//! Finds a run's manifest, and obtains the user's approval of it.

use std::io;
use std::path::Path;

use alibi_policy::MANIFEST_FILE_NAME;
use alibi_recorder::RunStore;

use crate::error::{Error, Result};
use crate::manifest::ManifestFile;

impl ManifestFile {
    /// Reads the manifest at `path`, or else `alibi.toml` in the current directory if it exists.
    pub fn find(path: Option<&Path>) -> Result<Option<Self>> {
        // A dangling symlink must be an error, not a run without a manifest.
        let default_path =
            Some(Path::new(MANIFEST_FILE_NAME)).filter(|path| path.symlink_metadata().is_ok());
        path.or(default_path).map(Self::read).transpose()
    }

    /// Ensures that a trusted key has signed this exact content. If none has, calls `confirm`, and
    /// then signs with `signing_key` (by default the store's key) or returns [`Error::NotSigned`].
    pub fn ensure_manifest_approved(
        &self,
        store: &RunStore,
        signing_key: Option<&Path>,
        confirm: impl FnOnce() -> io::Result<bool>,
    ) -> Result<()> {
        if self.find_signer(store)?.is_some() {
            return Ok(());
        }
        if !confirm()? {
            return Err(Error::NotSigned(self.path().into()));
        }
        self.approve(store, signing_key)?;
        tracing::info!(path = %self.path().display(), hash = self.compute_hash(), "approved the manifest");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn confirmation_is_required_once_for_each_manifest_content() {
        let directory = tempfile::tempdir().unwrap();
        let store = RunStore::new(directory.path().join("store"));
        let path = directory.path().join(MANIFEST_FILE_NAME);
        for text in ["version = 1\n", "version = 1\ncapabilities = ['shell']\n"] {
            std::fs::write(&path, text).unwrap();
            let manifest = ManifestFile::find(Some(&path)).unwrap().unwrap();
            let result = manifest.ensure_manifest_approved(&store, None, || Ok(false));
            assert!(matches!(result, Err(Error::NotSigned(_))), "{result:?}");
            manifest.ensure_manifest_approved(&store, None, || Ok(true)).unwrap();
            manifest
                .ensure_manifest_approved(&store, None, || panic!("the manifest is signed"))
                .unwrap();
        }
    }
}
