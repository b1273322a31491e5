//! The relay process inside the sandbox.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use alibi_schemas::TransportProtocol;
use alibi_schemas::error::IoContext;
use alibi_schemas::network::{RESOLVER_ADDRESS, SocketOwner};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::Semaphore;

use crate::error::Error;
use crate::header::{FlowDestination, FlowHeader};
use crate::limits::{MAX_CONNECTION_COUNT, MAX_DNS_QUERY_BYTES, MAX_DNS_QUERY_COUNT};
use crate::multiplexer::FlowOpener;

/// Prevents a busy loop when `accept` fails because file descriptors are exhausted.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(10);

/// Accepts the sandbox's connections and DNS queries, and forwards them to the gateway.
pub struct Relay {
    /// A socket or a character device that is connected to the gateway.
    pub gateway_stream: OwnedFd,
    /// Every outbound connection of the sandbox is redirected to this listener.
    pub listener: std::net::TcpListener,
    pub dns_socket: std::net::UdpSocket,
}

impl Relay {
    /// Blocks until the gateway disconnects, and raises the process's limit on open files.
    ///
    /// `find_owner` receives a socket's source and destination addresses. IPv4 addresses are never
    /// IPv4-mapped, even on a dual-stack listener.
    pub fn serve(
        self,
        find_owner: impl Fn(TransportProtocol, SocketAddr, SocketAddr) -> Option<SocketOwner>,
    ) -> Result<(), Error> {
        self.serve_with_destinations(find_owner, |local_address, _| local_address)
    }

    /// Like [`Self::serve`], for a redirect that does not preserve the original destination.
    /// `find_destination` receives the local and peer addresses of each accepted socket.
    pub fn serve_with_destinations(
        self,
        find_owner: impl Fn(TransportProtocol, SocketAddr, SocketAddr) -> Option<SocketOwner>,
        find_destination: impl Fn(SocketAddr, SocketAddr) -> SocketAddr,
    ) -> Result<(), Error> {
        self.listener.set_nonblocking(true).context("configure the TCP listener")?;
        self.dns_socket.set_nonblocking(true).context("configure the DNS socket")?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .context("create the async runtime")?;
        runtime.block_on(async {
            let listener =
                TcpListener::from_std(self.listener).context("register the TCP listener")?;
            let dns_socket =
                UdpSocket::from_std(self.dns_socket).context("register the DNS socket")?;
            let (opener, connection) = FlowOpener::new(self.gateway_stream).await?;
            let build_header = |local_address, peer_address| FlowHeader {
                destination: FlowDestination::Tcp(find_destination(local_address, peer_address)),
                owner: find_owner(TransportProtocol::Tcp, peer_address, local_address),
            };
            tokio::select! {
                join_result = tokio::spawn(connection) => join_result.map_err(io::Error::other)?,
                () = forward_connections(listener, &opener, build_header) => Ok(()),
                () = forward_dns_queries(dns_socket.into(), &opener, &find_owner) => Ok(()),
            }
        })
    }
}

async fn forward_connections(
    listener: TcpListener,
    opener: &FlowOpener,
    build_header: impl Fn(SocketAddr, SocketAddr) -> FlowHeader,
) {
    let semaphore = Arc::new(Semaphore::new(MAX_CONNECTION_COUNT));
    loop {
        let Ok((socket, peer_address)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let permit = semaphore.clone().try_acquire_owned();
        let (Ok(permit), Ok(local_address)) = (permit, socket.local_addr()) else {
            let _ = socket.set_zero_linger();
            continue;
        };
        let header = build_header(to_canonical(local_address), to_canonical(peer_address));
        let opener = opener.clone();
        tokio::spawn(async move {
            // On failure the socket is reset, which reports the error to the workload.
            let _ = match opener.open_flow(header).await {
                Some(stream) => stream.splice(socket).await,
                None => socket.set_zero_linger(),
            };
            drop(permit);
        });
    }
}

async fn forward_dns_queries(
    socket: Arc<UdpSocket>,
    opener: &FlowOpener,
    find_owner: impl Fn(TransportProtocol, SocketAddr, SocketAddr) -> Option<SocketOwner>,
) {
    let semaphore = Arc::new(Semaphore::new(MAX_DNS_QUERY_COUNT));
    let mut buffer = vec![0; MAX_DNS_QUERY_BYTES];
    while let Ok(permit) = semaphore.clone().acquire_owned().await {
        let Ok((length, peer_address)) = socket.recv_from(&mut buffer).await else { continue };
        let owner =
            find_owner(TransportProtocol::Udp, to_canonical(peer_address), RESOLVER_ADDRESS);
        let header = FlowHeader { destination: FlowDestination::Resolver, owner };
        let query = buffer[..length].to_vec();
        let opener = opener.clone();
        let socket = socket.clone();
        // A failed query gets no response, and its client retries as after any UDP packet loss.
        tokio::spawn(async move {
            let _permit = permit;
            let mut stream = opener.open_flow(header).await?;
            stream.write_all(&query).await.ok()?;
            stream.shutdown().await.ok()?;
            let mut response = Vec::new();
            stream.read_to_end(&mut response).await.ok()?;
            socket.send_to(&response, peer_address).await.ok()
        });
    }
}

fn to_canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
