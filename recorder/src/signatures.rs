//! A run's `signatures` file. It is separate from the events, so signing adds no event.
//!
//! The signer certifies a per-run key that exists only in the recorder's memory, and that key signs
//! each chain head and the seal. A passphrase or hardware token is therefore needed once per run.

use std::io;
use std::path::Path;

use alibi_schemas::error::IoContext;
use ed25519_dalek::{SIGNATURE_LENGTH, Signature, Signer as _, SigningKey, VerifyingKey};
use ssh_key::{LineEnding, PublicKey, SshSig};

use crate::block::HashBytes;
use crate::{KeyStore, Result, Signer, generate_random_bytes};

/// The SSHSIG namespace, which prevents reuse of a signature made for another purpose.
const RUN_NAMESPACE: &str = "alibi-run";
const PEM_FOOTER: &[u8] = b"-----END SSH SIGNATURE-----\n";

/// A signed statement that the chain's hash was `chain_head` after `event_count` events.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, packed)]
pub struct SignedChainHead {
    /// 1 for the final record of a run.
    pub is_seal: u8,
    pub event_count: u64,
    pub chain_head: HashBytes,
    /// Signs the hash of all preceding bytes in the file, so records cannot be removed or
    /// reordered.
    signature: [u8; SIGNATURE_LENGTH],
}

/// Returns the text that the signer signs to certify `run_key`.
fn format_statement(run_id: &str, run_key: &VerifyingKey) -> String {
    format!("run {run_id} is signed by {}\n", blake3::Hash::from_bytes(run_key.to_bytes()))
}

/// Signs the chain heads of one run.
pub struct ChainSigner {
    run_key: SigningKey,
    certificate: Vec<u8>,
    /// Has consumed all bytes written to the signatures file.
    file_hasher: blake3::Hasher,
}

impl ChainSigner {
    /// Generates a key for `run_id`, and certifies it with `user_key` or by default the store's
    /// key.
    pub fn new(run_id: &str, keys: &KeyStore, user_key: Option<&Path>) -> Result<Self> {
        let run_key = SigningKey::from_bytes(&generate_random_bytes()?);
        let statement = format_statement(run_id, &run_key.verifying_key());
        let pem = keys
            .sign_message(RUN_NAMESPACE, user_key, statement.as_bytes())?
            .to_pem(LineEnding::LF)
            .map_err(io::Error::other)
            .context("encode the signature of the run's key")?;
        let certificate = (statement + &pem).into_bytes();
        let mut file_hasher = blake3::Hasher::new();
        file_hasher.update(&certificate);
        Ok(Self { run_key, certificate, file_hasher })
    }

    /// The bytes that must start the signatures file: the statement and the signer's signature of
    /// it.
    pub fn certificate(&self) -> &[u8] {
        &self.certificate
    }

    /// Passes a [`SignedChainHead`] to `append_record`. If that fails, the signer's state is
    /// unchanged.
    pub fn sign_head(
        &mut self,
        is_seal: bool,
        event_count: u64,
        chain_head: HashBytes,
        append_record: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        const SIGNED_BYTES: usize = size_of::<SignedChainHead>() - SIGNATURE_LENGTH;
        let mut record = SignedChainHead {
            is_seal: is_seal.into(),
            event_count,
            chain_head,
            signature: [0; SIGNATURE_LENGTH],
        };
        let mut file_hasher = self.file_hasher.clone();
        let digest = file_hasher.update(&bytemuck::bytes_of(&record)[..SIGNED_BYTES]).finalize();
        record.signature = self.run_key.sign(digest.as_bytes()).to_bytes();
        file_hasher.update(&record.signature);
        append_record(bytemuck::bytes_of(&record))?;
        self.file_hasher = file_hasher;
        Ok(())
    }
}

/// The content of a valid signatures file.
pub struct VerifiedSignatures {
    pub signer: Signer,
    pub heads: Vec<SignedChainHead>,
}

/// Verifies the `content` of a signatures file. A truncated last record is ignored, unless it
/// follows the seal. The error describes the defect.
pub fn verify_signatures_file(
    run_id: &str,
    content: &[u8],
) -> Result<VerifiedSignatures, &'static str> {
    let footer_offset = content
        .windows(PEM_FOOTER.len())
        .position(|window| window == PEM_FOOTER)
        .ok_or("its signer's signature is missing")?;
    let (certificate, records) = content.split_at(footer_offset + PEM_FOOTER.len());
    let (signer, run_key) =
        verify_certificate(run_id, certificate).ok_or("its signer's signature is not valid")?;

    let (records, remainder) = records.as_chunks::<{ size_of::<SignedChainHead>() }>();
    let heads: Vec<SignedChainHead> =
        records.iter().map(|record| bytemuck::pod_read_unaligned(record)).collect();
    if let Some(seal_index) = heads.iter().position(|head| head.is_seal != 0)
        && (seal_index + 1 < heads.len() || !remainder.is_empty())
    {
        return Err("its signatures file has data after the seal");
    }
    // The last signature covers all preceding bytes, so the others need no verification.
    if let Some(last_head) = heads.last() {
        let digest = blake3::hash(&content[..content.len() - remainder.len() - SIGNATURE_LENGTH]);
        run_key
            .verify_strict(digest.as_bytes(), &Signature::from_bytes(&last_head.signature))
            .map_err(|_| "its signatures are not valid")?;
    }
    Ok(VerifiedSignatures { signer, heads })
}

/// Returns the signer and the run key that it certified for `run_id`.
fn verify_certificate(run_id: &str, certificate: &[u8]) -> Option<(Signer, VerifyingKey)> {
    let (statement, pem) = str::from_utf8(certificate).ok()?.split_once('\n')?;
    let key_bytes = blake3::Hash::from_hex(statement.rsplit(' ').next()?).ok()?;
    let run_key = VerifyingKey::from_bytes(key_bytes.as_bytes()).ok()?;
    let signature = SshSig::from_pem(pem).ok()?;
    let signer = PublicKey::from(signature.public_key().clone());
    signer.verify(RUN_NAMESPACE, format_statement(run_id, &run_key).as_bytes(), &signature).ok()?;
    Some((Signer(signer), run_key))
}
