//! Resolves the names of servers and proxies on the host.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use tokio::task::spawn_blocking;

/// Maps a host name to socket addresses.
pub trait NameResolver: Send + Sync {
    /// Resolves `name`, which is never an IP address. This call may block.
    fn resolve_name(&self, name: &str, port: u16) -> io::Result<Vec<SocketAddr>>;
}

/// Resolves names with `getaddrinfo`.
pub struct SystemResolver;

impl NameResolver for SystemResolver {
    fn resolve_name(&self, name: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        Ok((name, port).to_socket_addrs()?.collect())
    }
}

/// Calls `resolver` on a blocking thread, unless `host` is already an IP address.
pub async fn resolve_host(
    resolver: &Arc<dyn NameResolver>,
    host: String,
    port: u16,
) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok(vec![SocketAddr::new(address, port)]);
    }
    let resolver = resolver.clone();
    spawn_blocking(move || resolver.resolve_name(&host, port)).await?
}
