//! The server's side of SSH (RFC 4253, 4252 and 4254), for a client that runs it as its
//! `ProxyCommand`. Sessions become the user's commands in a live run, and forwarded connections go to
//! that run's loopback.
//!
//! The client is a process of the same user, at the other end of a pipe. It needs no authentication,
//! because the run's control socket checks the user id, and the encryption protects nothing. One
//! algorithm of each kind is therefore enough. No byte from the sandbox is parsed here.

mod channel;
mod connection;
mod error;
mod forwarding;
mod key_exchange;
mod message;
mod packet;
mod session;

pub use connection::serve_connection;
pub use error::Error;
pub use key_exchange::{CIPHER_ALGORITHM, HOST_KEY_ALGORITHM, KEY_EXCHANGE_ALGORITHM};
pub use session::SshTarget;
