//! Connects a sandbox that has no network card to the gateway. A route makes every address local,
//! and a relay process accepts the connections to those addresses.

use std::net::{IpAddr, Ipv6Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use alibi_ebpf::{RELAY_PORT, SANDBOX_ADDRESSES, SocketRedirect};
use alibi_relay::Relay;
use alibi_schemas::TransportProtocol;
use alibi_schemas::network::RESOLVER_ADDRESS;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::socket::{
    AddressFamily, Backlog, MsgFlags, SockFlag, SockProtocol, SockType, listen, recv, send, socket,
};
use nix::unistd::{Gid, Pid, Uid, setgid, setgroups, setuid};

use crate::sys;
use crate::user_mapping::UserMapping;

const LOOPBACK_INTERFACE_INDEX: u32 = 1;

/// Configures the routes, forks the relay, and returns its pid.
pub fn start_relay(
    redirect: &mut SocketRedirect,
    gateway_stream: OwnedFd,
    users: &UserMapping,
) -> Result<Pid> {
    for address in SANDBOX_ADDRESSES {
        add_local_route(address).with_context(|| format!("cannot add the route for {address}"))?;
    }
    let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, RELAY_PORT))
        .context("cannot bind the relay's TCP port")?;
    listen(&listener, Backlog::MAXCONN).context("cannot listen on the relay's TCP port")?;
    redirect.set_listener(&listener)?;
    let dns_socket = UdpSocket::bind(RESOLVER_ADDRESS).context("cannot bind the DNS port")?;
    let relay = Relay { gateway_stream, listener, dns_socket };
    if let Some(pid) = sys::fork_process().context("cannot fork the relay")? {
        return Ok(pid);
    }
    let result = run_relay(relay, redirect, users.service_id());
    sys::exit_child(result.is_err().into())
}

/// Runs in the child. The relay handles the workload's traffic, so it first closes all unneeded
/// descriptors and changes its uid and gid to `id`.
fn run_relay(relay: Relay, redirect: &SocketRedirect, id: u32) -> Result<()> {
    let _ = setrlimit(Resource::RLIMIT_NOFILE, 1 << 14, 1 << 14);
    let _ = setrlimit(Resource::RLIMIT_RTPRIO, 1, 1);
    sys::close_all_except(&[
        relay.gateway_stream.as_fd(),
        relay.listener.as_fd(),
        relay.dns_socket.as_fd(),
        redirect.as_fd(),
    ])?;
    switch_to_service_user(id)?;
    Ok(relay.serve(|protocol, peer, destination| {
        let tcp_destination = (protocol == TransportProtocol::Tcp).then_some(destination);
        // The kernel skips every kprobe on a CPU while a map lookup is preempted there.
        sys::run_unpreempted(|| redirect.find_socket_owner(peer.port(), tcp_destination))
    })?)
}

/// Drops all groups, and sets the uid and the gid to `id`.
pub fn switch_to_service_user(id: u32) -> nix::Result<()> {
    setgroups(&[])?;
    setgid(Gid::from_raw(id))?;
    setuid(Uid::from_raw(id))
}

/// Equivalent to `ip address add ADDRESS dev lo` and `ip route add local default dev lo src ADDRESS`.
/// `getaddrinfo` queries an address family only if it has a non-loopback address.
fn add_local_route(address: IpAddr) -> nix::Result<()> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET as u8, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6 as u8, address.octets().to_vec()),
    };
    let interface_index = LOOPBACK_INTERFACE_INDEX.to_ne_bytes();
    let prefix_length = octets.len() as u8 * 8;
    let ifaddrmsg = [[family, prefix_length, libc::IFA_F_NODAD as u8, 0], interface_index];
    send_netlink_request(
        libc::RTM_NEWADDR,
        ifaddrmsg.as_flattened(),
        &[(libc::IFA_LOCAL, &octets)],
    )?;

    let route_type =
        [libc::RT_TABLE_LOCAL, libc::RTPROT_STATIC, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
    let rtmsg = [[family, 0, 0, 0], route_type, [0; 4]];
    let mut attributes = vec![(libc::RTA_OIF, &interface_index[..])];
    // IPv6 selects this source address by default, and rejects a source that is still tentative.
    if address.is_ipv4() {
        attributes.push((libc::RTA_PREFSRC, &octets));
    }
    send_netlink_request(libc::RTM_NEWROUTE, rtmsg.as_flattened(), &attributes)
}

/// The length of `payload` and of each attribute must be a multiple of 4, as no padding is added.
fn send_netlink_request(
    message_type: u16,
    payload: &[u8],
    attributes: &[(u16, &[u8])],
) -> nix::Result<()> {
    const HEADER_BYTES: usize = 16;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let mut message =
        [&[0; 4][..], &message_type.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], payload].concat();
    for (attribute_type, value) in attributes {
        message.extend((4 + value.len() as u16).to_ne_bytes());
        message.extend(attribute_type.to_ne_bytes());
        message.extend(*value);
    }
    let length = message.len() as u32;
    message[..4].copy_from_slice(&length.to_ne_bytes());

    let protocol = SockProtocol::NetlinkRoute;
    let netlink = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    let mut response = [[0; 4]; HEADER_BYTES / 4 + 1];
    send(netlink.as_raw_fd(), &message, MsgFlags::empty())?;
    recv(netlink.as_raw_fd(), response.as_flattened_mut(), MsgFlags::empty())?;
    match i32::from_ne_bytes(response[HEADER_BYTES / 4]) {
        // After a checkpoint, the address and the route already exist.
        status if status == 0 || status == -libc::EEXIST => Ok(()),
        status => Err(Errno::from_raw(-status)),
    }
}
