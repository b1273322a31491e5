//! The signature of a bundle's inputs. A run's seal does not cover its inputs, so whoever exports
//! them signs their hash together with the run's id.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use alibi_schemas::error::IoContext;
use ssh_key::{LineEnding, PublicKey, SshSig};

use crate::layout::{INPUTS_FILE, INPUTS_SIGNATURE_FILE};
use crate::{Error, KeyStore, Result, RunReader, Signer};

const INPUTS_NAMESPACE: &str = "alibi-inputs";
const MAX_SIGNATURE_BYTES: u64 = 64 << 10;
const COPY_BUFFER_BYTES: usize = 1 << 20;

/// A file to add to a bundle as its inputs.
pub struct SignedInputs {
    pub(crate) path: PathBuf,
    /// In the format of `ssh-keygen -Y sign`.
    pub(crate) signature: String,
}

/// Inputs that match their signature. The caller decides whether to trust `signer`.
pub struct VerifiedInputs {
    pub signer: Signer,
    /// The BLAKE3 hash, in hex.
    pub hash: String,
}

fn format_message(run_id: &str, hash: blake3::Hash) -> String {
    format!("{run_id} {hash}")
}

impl KeyStore {
    /// Signs the file at `path` as the inputs of the run `run_id`, with `user_key` or by default
    /// with the store's key.
    pub fn sign_inputs(
        &self,
        run_id: &str,
        path: PathBuf,
        user_key: Option<&Path>,
    ) -> Result<SignedInputs> {
        let hash = blake3::Hasher::new().update_reader(fs_err::File::open(&path)?)?.finalize();
        let signature = self
            .sign_message(INPUTS_NAMESPACE, user_key, format_message(run_id, hash).as_bytes())?
            .to_pem(LineEnding::LF)
            .map_err(io::Error::other)
            .with_path("encode the signature of", &path)?;
        Ok(SignedInputs { path, signature })
    }
}

impl RunReader {
    /// Copies the run's inputs to `output`, and verifies the copied bytes. Returns `None` if the run
    /// has none.
    pub fn copy_inputs(&self, mut output: impl Write) -> Result<Option<VerifiedInputs>> {
        let Some(mut file) = self.files().open_if_exists(INPUTS_FILE)? else { return Ok(None) };
        let mut hasher = blake3::Hasher::new();
        let mut buffer = vec![0; COPY_BUFFER_BYTES];
        while let byte_count @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..byte_count]);
            output.write_all(&buffer[..byte_count])?;
        }
        let hash = hasher.finalize();
        let pem = match self.files().open_if_exists(INPUTS_SIGNATURE_FILE)? {
            Some(signature_file) => signature_file.read_with_limit(MAX_SIGNATURE_BYTES)?,
            None => None,
        };
        let signer = pem.and_then(|pem| SshSig::from_pem(pem).ok()).and_then(|signature| {
            let public_key = PublicKey::from(signature.public_key().clone());
            let message = format_message(&self.plan().id, hash);
            public_key.verify(INPUTS_NAMESPACE, message.as_bytes(), &signature).ok()?;
            Some(Signer(public_key))
        });
        let reason = "the inputs do not match their signature";
        let signer =
            signer.ok_or(Error::Corrupt { path: file.path().into(), offset: 0, reason })?;
        Ok(Some(VerifiedInputs { signer, hash: hash.to_string() }))
    }
}
