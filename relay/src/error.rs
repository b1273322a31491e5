use std::io;

/// An error that ends all flows between the relay and the gateway.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up the relay's sockets")]
    Setup(#[from] io::Error),
    #[error("HTTP/2 error on the stream between the sandbox and the gateway")]
    Protocol(#[from] h2::Error),
}
