//! `alibi trust`.

use std::io::Write;
use std::path::PathBuf;

use alibi_recorder::{RunStore, Signer};
use alibi_schemas::text::escape_control_characters;
use anyhow::{Result, ensure};
use clap::Args;

use crate::output;

#[derive(Args)]
pub struct TrustArguments {
    /// A file of OpenSSH public keys to trust
    file: Option<PathBuf>,
    /// Stop trusting a key
    #[arg(long, value_name = "FINGERPRINT")]
    remove: Vec<String>,
}

/// Applies the changes in `arguments`, then lists the trusted signers.
pub fn update_trusted_signers(store: &RunStore, arguments: &TrustArguments) -> Result<()> {
    let key_store = store.keys();
    if let Some(path) = &arguments.file {
        let signers = Signer::read_key_file(path)?;
        ensure!(!signers.is_empty(), "{} contains no public key; pass a .pub file", path.display());
        key_store.add_trusted_signers(&signers)?;
    }
    for fingerprint in &arguments.remove {
        key_store.remove_trusted_signer(fingerprint)?;
    }
    let mut stdout = output::lock_stdout();
    for signer in key_store.list_trusted_signers()? {
        let public_key = signer.to_openssh_line();
        writeln!(stdout, "{} {}", signer.fingerprint(), escape_control_characters(&public_key))?;
    }
    Ok(stdout.flush()?)
}
