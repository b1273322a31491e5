//! The store's signing key and its list of trusted signers. Keys are in OpenSSH format, and
//! signatures are in its SSHSIG format.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use alibi_input::{MAX_CONFIG_BYTES, read_file, read_text};
use alibi_schemas::error::IoContext;
use getrandom::SysRng;
use getrandom::rand_core::UnwrapErr;
use ssh_key::{Algorithm, HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};

use crate::private_files::{ensure_private_directory, lock_directory};
use crate::{Error, Result};

const STORE_KEY_FILE: &str = "signing";
const TRUSTED_LIST_FILE: &str = "trusted";

/// The public key of a signer of runs or manifests.
#[derive(Clone, Debug, PartialEq)]
pub struct Signer(pub(crate) PublicKey);

impl Signer {
    /// The SHA-256 fingerprint, as `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        self.0.fingerprint(HashAlg::Sha256).to_string()
    }

    /// Formats the key as a line of a `.pub` file.
    pub fn to_openssh_line(&self) -> String {
        self.0.to_string()
    }

    /// Reads one public key from each line of `path`, ignoring blank lines and comments.
    pub fn read_key_file(path: &Path) -> Result<Vec<Self>> {
        let text = read_text(path, MAX_CONFIG_BYTES)?;
        let mut signers = Vec::new();
        for (index, line) in text.lines().map(str::trim).enumerate() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let public_key = PublicKey::from_openssh(line)
                .map_err(|_| Error::InvalidPublicKey { path: path.into(), line: index + 1 })?;
            signers.push(Self(public_key));
        }
        Ok(signers)
    }

    /// Returns whether `signers` contains this key, ignoring key comments.
    pub fn is_in(&self, signers: &[Self]) -> bool {
        signers.iter().any(|signer| signer.0.key_data() == self.0.key_data())
    }
}

/// The directory with a store's signing key, trusted signers and manifest approvals.
pub struct KeyStore {
    directory: PathBuf,
}

impl KeyStore {
    pub(crate) fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    fn store_key_path(&self) -> PathBuf {
        self.directory.join(STORE_KEY_FILE)
    }

    fn trusted_list_path(&self) -> PathBuf {
        self.directory.join(TRUSTED_LIST_FILE)
    }

    /// Returns the store's own key, if it exists, followed by the keys in the trusted list.
    pub fn list_trusted_signers(&self) -> Result<Vec<Signer>> {
        let mut signers = Vec::new();
        if let Some(key) = read_private_key(&self.store_key_path())? {
            signers.push(Signer(key.public_key().clone()));
        }
        signers.extend(self.read_trusted_list()?);
        Ok(signers)
    }

    /// Appends each of `signers` to the trusted list, unless it is already there.
    pub fn add_trusted_signers(&self, signers: &[Signer]) -> Result<()> {
        let _lock = self.acquire_lock()?;
        let mut trusted_signers = self.read_trusted_list()?;
        let initial_count = trusted_signers.len();
        for signer in signers {
            if !signer.is_in(&trusted_signers) {
                tracing::info!(fingerprint = signer.fingerprint(), "adding a trusted signer");
                trusted_signers.push(signer.clone());
            }
        }
        if trusted_signers.len() > initial_count {
            self.write_trusted_list(&trusted_signers)?;
        }
        Ok(())
    }

    /// Removes the key with `fingerprint` from the trusted list.
    pub fn remove_trusted_signer(&self, fingerprint: &str) -> Result<()> {
        let _lock = self.acquire_lock()?;
        let mut trusted_signers = self.read_trusted_list()?;
        let index = trusted_signers
            .iter()
            .position(|signer| signer.fingerprint() == fingerprint)
            .ok_or_else(|| Error::NotTrusted(fingerprint.into()))?;
        tracing::info!(fingerprint, "removing a trusted signer");
        trusted_signers.remove(index);
        self.write_trusted_list(&trusted_signers)
    }

    /// Signs `message` with `user_key`, which is added to the trusted list, or by default with the
    /// store's key.
    pub(crate) fn sign_message(
        &self,
        namespace: &str,
        user_key: Option<&Path>,
        message: &[u8],
    ) -> Result<SshSig> {
        let Some(key_path) = user_key else {
            return self
                .load_or_generate_key(&self.store_key_path())?
                .sign(namespace, HashAlg::Sha512, message)
                .map_err(|error| create_signing_error(&self.store_key_path(), error));
        };
        let signature = sign_with_ssh_keygen(namespace, key_path, message)
            .map_err(|error| create_signing_error(key_path, error))?;
        self.add_trusted_signers(&[Signer(signature.public_key().clone().into())])?;
        Ok(signature)
    }

    /// Replaces `path` by renaming a temporary file with mode 0600 over it.
    pub(crate) fn write_atomically(&self, path: &Path, content: &str) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.directory).with_path("write", path)?;
        file.write_all(content.as_bytes()).with_path("write", path)?;
        file.as_file().sync_all().with_path("sync", path)?;
        file.persist(path).with_path("replace", path)?;
        Ok(())
    }

    /// Serializes changes to the directory, which it creates if necessary.
    fn acquire_lock(&self) -> Result<File> {
        ensure_private_directory(&self.directory)?;
        Ok(lock_directory(&self.directory)?)
    }

    pub(crate) fn load_or_generate_key(&self, path: &Path) -> Result<PrivateKey> {
        let _lock = self.acquire_lock()?;
        if let Some(key) = read_private_key(path)? {
            return Ok(key);
        }
        let mut key = PrivateKey::random(&mut UnwrapErr(SysRng), Algorithm::Ed25519)
            .map_err(|error| create_signing_error(path, error))?;
        key.set_comment("alibi");
        let public_line = key.public_key().to_string() + "\n";
        self.write_atomically(&path.with_extension("pub"), &public_line)?;
        let pem =
            key.to_openssh(LineEnding::LF).map_err(|error| create_signing_error(path, error))?;
        self.write_atomically(path, &pem)?;
        tracing::info!(?path, "generated a key");
        Ok(key)
    }

    fn read_trusted_list(&self) -> Result<Vec<Signer>> {
        let path = self.trusted_list_path();
        if path.exists() { Signer::read_key_file(&path) } else { Ok(Vec::new()) }
    }

    fn write_trusted_list(&self, signers: &[Signer]) -> Result<()> {
        let text: String = signers.iter().map(|signer| signer.to_openssh_line() + "\n").collect();
        self.write_atomically(&self.trusted_list_path(), &text)
    }
}

fn read_private_key(path: &Path) -> Result<Option<PrivateKey>> {
    let pem = match read_file(path, MAX_CONFIG_BYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result?,
    };
    PrivateKey::from_openssh(pem).map(Some).map_err(|error| create_signing_error(path, error))
}

pub(crate) fn create_signing_error(key_path: &Path, reason: impl ToString) -> Error {
    Error::CannotSign { key: key_path.into(), reason: reason.to_string() }
}

/// Delegates to OpenSSH, which supports passphrases, agents and hardware tokens.
fn sign_with_ssh_keygen(namespace: &str, key_path: &Path, message: &[u8]) -> io::Result<SshSig> {
    tracing::debug!(namespace, ?key_path, "signing with ssh-keygen");
    // ssh-keygen opens the key several times, and would wait for the writer of a pipe.
    if key_path.exists() && !key_path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    read_file(key_path, MAX_CONFIG_BYTES)?;
    let mut input = tempfile::tempfile().context("create a temporary file")?;
    input.write_all(message).context("write a temporary file")?;
    input.rewind().context("rewind a temporary file")?;
    let output = Command::new("ssh-keygen")
        .args(["-Y", "sign", "-n", namespace, "-f"])
        .arg(key_path)
        .stdin(input)
        .output()
        .context("run ssh-keygen")?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    let signature = SshSig::from_pem(output.stdout)
        .map_err(|_| io::Error::other(stderr.lines().last().unwrap_or_default()))?;
    // Verifying now stops a run from starting with a signature that could never be verified.
    PublicKey::from(signature.public_key().clone())
        .verify(namespace, message, &signature)
        .map_err(io::Error::other)?;
    Ok(signature)
}
