//! The key with which `alibi ssh-proxy` identifies itself. It never enters a sandbox.

use std::path::PathBuf;

use crate::keys::create_signing_error;
use crate::{KeyStore, Result};

const HOST_KEY_FILE: &str = "ssh_host";
const KNOWN_HOSTS_FILE: &str = "ssh_known_hosts";
/// The host name in the store's `known_hosts` file, for every run.
pub const SSH_HOST_KEY_ALIAS: &str = "alibi";

pub struct SshHostKey {
    /// The Ed25519 private key.
    pub seed: [u8; 32],
    /// A `known_hosts` file that has only this key.
    pub known_hosts_path: PathBuf,
}

impl KeyStore {
    /// Generates the key and its `known_hosts` file if they are missing.
    pub fn load_ssh_host_key(&self) -> Result<SshHostKey> {
        let key_path = self.directory().join(HOST_KEY_FILE);
        let key = self.load_or_generate_key(&key_path)?;
        let keypair = (key.key_data().ed25519())
            .ok_or_else(|| create_signing_error(&key_path, "it is not a plain Ed25519 key"))?;
        let known_hosts_path = self.directory().join(KNOWN_HOSTS_FILE);
        let line = format!("{SSH_HOST_KEY_ALIAS} {}\n", key.public_key().to_string());
        if fs_err::read_to_string(&known_hosts_path).ok().as_ref() != Some(&line) {
            self.write_atomically(&known_hosts_path, &line)?;
        }
        Ok(SshHostKey { seed: keypair.private.to_bytes(), known_hosts_path })
    }
}
