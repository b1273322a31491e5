//! Decodes connect, message and listen records.

use std::net::IpAddr;

use alibi_schemas::text::escape_bytes;
use alibi_schemas::{ConnectEvent, EventKind, TransportProtocol};
use nix::libc;

use crate::errno::format_errno;
use crate::layout::{KIND_LISTEN, KIND_MESSAGE, RecordHeader};

/// Returns `None` if `address` is truncated or has another family, such as the `AF_UNSPEC` that
/// disconnects a socket.
pub fn decode_socket_event(header: &RecordHeader, address: &[u8]) -> Option<EventKind> {
    let (family, payload) = address.split_first_chunk()?;
    let error = format_errno(header.first_value);
    let is_connect = header.kind != KIND_LISTEN;
    let family = match i32::from(u16::from_ne_bytes(*family)) {
        // `udp_sendmsg` treats AF_UNSPEC as AF_INET.
        libc::AF_UNSPEC if header.kind == KIND_MESSAGE => libc::AF_INET,
        family => family,
    };
    let host = match family {
        libc::AF_INET => IpAddr::from(*payload.get(2..)?.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*payload.get(6..)?.first_chunk::<16>()?).to_canonical(),
        libc::AF_UNIX => {
            let address = match payload.split_first()? {
                (0, name) => format!("@{}", escape_bytes(name)),
                _ => escape_bytes(payload.split(|byte| *byte == 0).next()?),
            };
            return Some(EventKind::Unix {
                op: if is_connect { "connect" } else { "bind" }.into(),
                address,
                error,
            });
        }
        _ => return None,
    };
    let port = u16::from_be_bytes(*payload.first_chunk()?);
    if !is_connect {
        return Some(EventKind::Listen { host: host.to_string(), port, error });
    }
    let protocol = match header.second_value.try_into() {
        Ok(libc::IPPROTO_TCP) => TransportProtocol::Tcp,
        Ok(libc::IPPROTO_UDP) => TransportProtocol::Udp,
        _ => TransportProtocol::Other,
    };
    let is_allowed = host.is_loopback() || host.is_unspecified();
    Some(EventKind::Connect(ConnectEvent {
        error,
        ..ConnectEvent::new(host.to_string(), port, protocol, is_allowed)
    }))
}
