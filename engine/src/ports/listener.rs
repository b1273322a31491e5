//! Binds ports on the host's loopback.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use alibi_schemas::PortMapping;
use nix::sys::socket::{Backlog, listen};

use crate::protocol::{MAX_PUBLISHED_PORT_COUNT, PortError};

/// A free IPv4 port can be in use on IPv6, so another one is then selected.
const MAX_FREE_PORT_ATTEMPT_COUNT: usize = 16;

/// The non-blocking sockets of one published port: 127.0.0.1, and ::1 if the host has IPv6. Clients
/// try `localhost` on both, so a port that is in use on either cannot be published.
pub struct HostListener {
    /// `host_port` is never 0.
    pub mapping: PortMapping,
    pub(super) sockets: Vec<TcpListener>,
}

/// Binds each of `mappings`, in addition to the run's `published_ports`.
pub fn bind_host_listeners(
    mappings: &[PortMapping],
    published_ports: &[PortMapping],
) -> Result<Vec<HostListener>, PortError> {
    if mappings.len() + published_ports.len() > MAX_PUBLISHED_PORT_COUNT {
        return Err(PortError::TooMany);
    }
    let mut listeners: Vec<HostListener> = Vec::new();
    for mapping in mappings {
        let has_same_host_port = |other: &PortMapping| other.host_port == mapping.host_port;
        if let Some(published_port) = published_ports.iter().copied().find(has_same_host_port) {
            return Err(PortError::AlreadyPublished(published_port));
        }
        if listeners.iter().any(|listener| has_same_host_port(&listener.mapping)) {
            return Err(PortError::Duplicate(mapping.host_port));
        }
        listeners.push(bind_mapping(*mapping)?);
    }
    Ok(listeners)
}

fn bind_mapping(mapping: PortMapping) -> Result<HostListener, PortError> {
    let host_port = mapping.host_port;
    let mut result = bind_loopback_addresses(mapping);
    for _ in 1..MAX_FREE_PORT_ATTEMPT_COUNT {
        if host_port == 0 && result.is_err() {
            result = bind_loopback_addresses(mapping);
        }
    }
    result.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => PortError::InUse(host_port),
        ErrorKind::PermissionDenied => PortError::Privileged(host_port),
        _ => PortError::Listen { host_port, reason: error.to_string() },
    })
}

fn bind_loopback_addresses(mapping: PortMapping) -> io::Result<HostListener> {
    let ipv4_socket = bind_address((Ipv4Addr::LOCALHOST, mapping.host_port).into())?;
    let host_port = ipv4_socket.local_addr()?.port();
    let mut sockets = vec![ipv4_socket];
    match bind_address((Ipv6Addr::LOCALHOST, host_port).into()) {
        Err(error)
            if matches!(error.raw_os_error(), Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT)) => {}
        result => sockets.push(result?),
    }
    Ok(HostListener { mapping: PortMapping { host_port, ..mapping }, sockets })
}

fn bind_address(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = TcpListener::bind(address)?;
    listen(&socket, Backlog::MAXCONN)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bind_host_ports(host_ports: &[u16]) -> Result<Vec<HostListener>, PortError> {
        let mappings = host_ports.iter().map(|&host_port| PortMapping { host_port, port: 80 });
        bind_host_listeners(&Vec::from_iter(mappings), &[])
    }

    #[test]
    fn free_ports_are_distinct_and_only_on_loopback() {
        let listeners = bind_host_ports(&[0, 0]).unwrap();
        assert_ne!(listeners[0].mapping, listeners[1].mapping);
        for socket in &listeners[0].sockets {
            let address = socket.local_addr().unwrap();
            assert!(address.ip().is_loopback());
            assert_eq!(address.port(), listeners[0].mapping.host_port);
        }
    }

    #[test]
    fn port_in_use_on_either_address_is_rejected() {
        for address in ["127.0.0.1:0", "[::1]:0"] {
            // The host may have no IPv6.
            let Ok(socket) = TcpListener::bind(address) else { continue };
            let host_port = socket.local_addr().unwrap().port();
            assert_eq!(bind_host_ports(&[host_port]).err(), Some(PortError::InUse(host_port)));
        }
    }

    #[test]
    fn too_many_ports_are_rejected() {
        let result = bind_host_ports(&[0; MAX_PUBLISHED_PORT_COUNT + 1]);
        assert_eq!(result.err(), Some(PortError::TooMany));
    }
}
