//! The stream type and TLS provider of test clients and servers.

use std::io::{BufReader, Read, Write};
use std::sync::Arc;

pub trait DuplexStream: Read + Write + Send {}
impl<T: Read + Write + Send> DuplexStream for T {}
pub type BufferedStream = BufReader<Box<dyn DuplexStream>>;

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is our provider")]
pub fn create_crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
