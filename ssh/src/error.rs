use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error that ends an SSH connection.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot communicate with the SSH client")]
    Io(#[from] io::Error),
    #[error("SSH protocol error: {0}")]
    Protocol(&'static str),
    #[error("SSH protocol error: malformed message")]
    Malformed(#[from] ssh_encoding::Error),
    #[error("SSH protocol error: invalid key or authentication tag")]
    Cryptography(#[from] ring::error::Unspecified),
    #[error("the SSH client does not offer `{0}`, which the output of `alibi ssh-config` enables")]
    MissingAlgorithm(&'static str),
}
