//! Random bytes for ids, keys and nonces.

use std::io;

use alibi_schemas::error::IoContext;

/// Returns `N` bytes from the operating system's secure random number generator.
pub fn generate_random_bytes<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).context("generate random bytes")?;
    Ok(bytes)
}
