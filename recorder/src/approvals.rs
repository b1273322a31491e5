//! Manifest signatures. The store indexes its signatures by a manifest's path and content, so an
//! approval does not apply to a copy of the manifest in another directory.

use std::io;
use std::path::{Path, PathBuf};

use alibi_schemas::error::IoContext;
use ssh_key::{LineEnding, PublicKey, SshSig};

use crate::private_files::ensure_private_directory;
use crate::{KeyStore, Result, Signer};

const MANIFEST_NAMESPACE: &str = "alibi-manifest";
const APPROVALS_DIRECTORY: &str = "approved";

impl KeyStore {
    fn compute_approval_path(&self, manifest_path: &Path, content: &[u8]) -> PathBuf {
        let mut hasher = blake3::Hasher::new();
        hasher.update(manifest_path.as_os_str().as_encoded_bytes()).update(&[0]).update(content);
        self.directory().join(APPROVALS_DIRECTORY).join(format!("{}.sig", hasher.finalize()))
    }

    /// Signs `content` with `user_key`, or by default with the store's key, and stores the
    /// signature. Returns it in the format of `ssh-keygen -Y sign`.
    pub fn approve_manifest(
        &self,
        manifest_path: &Path,
        content: &[u8],
        user_key: Option<&Path>,
    ) -> Result<String> {
        let approval_path = self.compute_approval_path(manifest_path, content);
        let signature = self
            .sign_message(MANIFEST_NAMESPACE, user_key, content)?
            .to_pem(LineEnding::LF)
            .map_err(io::Error::other)
            .with_path("encode the signature of", manifest_path)?;
        ensure_private_directory(&self.directory().join(APPROVALS_DIRECTORY))?;
        self.write_atomically(&approval_path, &signature)?;
        tracing::info!(manifest = ?manifest_path, "manifest approved");
        Ok(signature)
    }

    /// Returns a trusted key that has signed `content`, in a stored approval or in
    /// `detached_signature`.
    pub fn find_manifest_signer(
        &self,
        manifest_path: &Path,
        content: &[u8],
        detached_signature: Option<Vec<u8>>,
    ) -> Result<Option<Signer>> {
        let trusted_signers = self.list_trusted_signers()?;
        let stored_signature =
            fs_err::read(self.compute_approval_path(manifest_path, content)).ok();
        Ok(stored_signature
            .into_iter()
            .chain(detached_signature)
            .filter_map(|pem| verify_manifest_signature(pem, content))
            .find(|signer| signer.is_in(&trusted_signers)))
    }
}

/// Returns the signer if `pem` is a valid signature of `content`.
fn verify_manifest_signature(pem: Vec<u8>, content: &[u8]) -> Option<Signer> {
    let text = String::from_utf8(pem).ok()?.replace("\r\n", "\n");
    let signature = SshSig::from_pem(text.trim_start_matches('\u{feff}').trim()).ok()?;
    let public_key = PublicKey::from(signature.public_key().clone());
    public_key.verify(MANIFEST_NAMESPACE, content, &signature).ok()?;
    Some(Signer(public_key))
}
