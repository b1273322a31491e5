//! A manifest file and its signatures.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use alibi_policy::Policy;
use alibi_recorder::{RunStore, Signer};
use alibi_schemas::error::IoContext;
use alibi_schemas::manifest::{EntrySource, EnvValue};
use alibi_schemas::text::escape_bytes;
use alibi_schemas::{SignedManifest, WORKSPACE};

use crate::error::{Error, Result};
use crate::mirrors::append_host_mirrors;

/// The file is read once, so the same bytes are displayed, signed and enforced.
#[derive(Clone, Debug)]
pub struct ManifestFile {
    path: PathBuf,
    /// The length of the file's content in the policy's bytes. The host's mirrors follow it.
    file_length: usize,
    pub policy: Policy,
}

/// The parser applies a lower size limit. A pipe or a device is an error, because a manifest is read
/// again for a detached run. The caller names `path`.
fn read_bounded_file(path: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    alibi_input::read_stream(File::open(path)?, alibi_input::MAX_CONFIG_BYTES)
}

impl ManifestFile {
    /// Reads and validates the manifest at `path`. It does not check the signature.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = read_bounded_file(path)
            .map_err(|source| Error::ReadManifest { path: path.into(), source })?;
        let file_name = path.to_string_lossy();
        let policy = Policy::parse(&file_name, &bytes)?;
        // Only the directory is canonicalized: if the file is a symbolic link, its sources are
        // relative to the link.
        let path = path::absolute(path).with_path("resolve", path)?;
        let directory = fs_err::canonicalize(path.parent().unwrap_or(&path))?;
        let policy = append_host_mirrors(policy, &file_name, &directory)?;
        let path = directory.join(path.file_name().unwrap_or_default());
        Ok(Self { path, file_length: bytes.len(), policy })
    }

    /// The file's content, without the host's mirrors.
    pub fn file_bytes(&self) -> &[u8] {
        &self.policy.bytes()[..self.file_length]
    }

    /// The absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the BLAKE3 hash of the content, in hexadecimal.
    pub fn compute_hash(&self) -> String {
        blake3::hash(self.policy.bytes()).to_string()
    }

    /// The directory that the manifest's sources are relative to.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn signature_path(&self) -> PathBuf {
        self.path.with_added_extension("sig")
    }

    /// Returns the trusted key that signed this content, in `store` or in the `.sig` file.
    pub fn find_signer(&self, store: &RunStore) -> Result<Option<Signer>> {
        // A signature does not cover the programs that the manifest runs on the host, so such a
        // manifest needs a local approval.
        let detached_signature =
            read_bounded_file(&self.signature_path()).ok().filter(|_| !self.policy.runs_on_host());
        Ok(store.keys().find_manifest_signer(
            &self.path,
            self.policy.bytes(),
            detached_signature,
        )?)
    }

    /// Describes the manifest for the record of a run under `policy`, which is this file's policy or
    /// its setup policy. Returns `NotSigned` unless a trusted key has signed it.
    pub(crate) fn verify_signature(
        &self,
        store: &RunStore,
        policy: &Policy,
    ) -> Result<SignedManifest> {
        let signer = self.find_signer(store)?.ok_or_else(|| Error::NotSigned(self.path.clone()))?;
        Ok(SignedManifest {
            path: escape_bytes(self.path.as_os_str().as_encoded_bytes()),
            text: escape_bytes(self.policy.bytes()),
            signer: signer.fingerprint(),
            capabilities: policy.manifest().capabilities.iter().map(ToString::to_string).collect(),
            mounts: Default::default(),
            is_setup: policy.is_setup(),
            personal: None,
            setup_stage: policy.stage(),
        })
    }

    /// Signs this content at this path for `store`, and returns the signature.
    pub fn approve(&self, store: &RunStore, signing_key: Option<&Path>) -> Result<String> {
        Ok(store.keys().approve_manifest(&self.path, self.policy.bytes(), signing_key)?)
    }

    /// Approves the manifest and writes its `.sig` file, for any store that trusts the key. Returns
    /// the path of that file.
    pub fn sign(&self, store: &RunStore, signing_key: Option<&Path>) -> Result<PathBuf> {
        let mut signature = self.approve(store, signing_key)?;
        // Each other machine approves its own mirrors.
        if self.file_bytes() != self.policy.bytes() {
            signature =
                store.keys().approve_manifest(&self.path, self.file_bytes(), signing_key)?;
        }
        let path = self.signature_path();
        // The file is renamed into place, because a cloned repository may have a symbolic link there.
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o644))
            .tempfile_in(self.directory())
            .with_path("write", &path)?;
        file.write_all(signature.as_bytes()).with_path("write", &path)?;
        file.persist(&path).with_path("write", &path)?;
        Ok(path)
    }

    /// Returns the directory in `store` of the `memory` capability.
    pub(crate) fn get_memory_path(&self, store: &RunStore) -> Option<PathBuf> {
        let path_hash = blake3::hash(self.path.as_os_str().as_encoded_bytes()).to_hex();
        let name = &self.policy.manifest().memory.as_ref()?.name;
        Some(store.root().join("memory").join(format!("{name}-{}", &path_hash[..16])))
    }
}

/// Returns the names, in the sandbox, of the variables whose values come from the host.
pub(crate) fn list_host_variable_names(policy: &Policy) -> Vec<String> {
    let variables = policy.manifest().env.iter();
    variables
        .filter(|(_, value)| matches!(value, EnvValue::Host(_)))
        .map(|(name, _)| name.clone())
        .collect()
}

/// Returns the paths, in the sandbox, of the manifest's mounts.
pub(crate) fn list_mount_paths(policy: &Policy) -> Vec<Vec<u8>> {
    let entries = policy.manifest().workspace.iter();
    entries
        .filter(|(_, entry)| matches!(entry.content, EntrySource::Mount(_)))
        .map(|(key, _)| format!("{WORKSPACE}/{key}").trim_end_matches("/.").into())
        .collect()
}
