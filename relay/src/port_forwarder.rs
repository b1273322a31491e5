//! The process inside the sandbox that connects the host's clients to its servers.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;

use alibi_schemas::error::IoContext;
use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{Request, Response, StatusCode};
use nix::libc;
use tokio::net::TcpStream;

use crate::error::Error;
use crate::flow_stream::{FlowStream, ReceiveState};
use crate::header::parse_header_value;
use crate::limits::{MAX_FLOW_COUNT, raise_file_limit};
use crate::multiplexer::configure_builder;
use crate::port_transport::{TransportEnd, open_transport};
use crate::port_tunnel::{ERRNO_HEADER, PORT_HEADER};

/// The maximum number of unread bytes of one connection. It is smaller than on the host, because it
/// uses the sandbox's memory.
const STREAM_WINDOW_BYTES: u32 = 64 << 10;

/// Serves the [`PortTunnel`](crate::PortTunnel) that has the same `nonce`, until it disconnects.
/// This raises the process's limit on open files.
pub fn serve_port_forwarder(stream: OwnedFd, nonce: u64) -> Result<(), Error> {
    raise_file_limit()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("create the async runtime")?;
    // A spawned task runs after the tasks that were woken before it, so it sends their frames as one
    // batch. The future of `block_on` is not queued in that way.
    let task = runtime.spawn(accept_connections(stream, nonce));
    runtime.block_on(task).map_err(io::Error::other)?
}

async fn accept_connections(stream: OwnedFd, nonce: u64) -> Result<(), Error> {
    let (transport, send_queued_bytes) =
        open_transport(stream, nonce, TransportEnd::Sandbox).await?;
    let handshake = configure_builder!(h2::server::Builder::new())
        .initial_window_size(STREAM_WINDOW_BYTES)
        .max_concurrent_streams(MAX_FLOW_COUNT as u32)
        .handshake(transport);
    let accept_requests = async {
        let mut connection = handshake.await?;
        while let Some((request, responder)) = connection.accept().await.transpose()? {
            tokio::spawn(forward_connection(request, responder));
        }
        Ok(())
    };
    tokio::select! {
        biased;
        result = accept_requests => result,
        () = send_queued_bytes => Ok(()),
    }
}

/// On `None`, the stream and the socket are reset, which reports the failure to both peers.
async fn forward_connection(
    request: Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
) -> Option<()> {
    let port = parse_header_value(request.headers(), PORT_HEADER)?;
    let connect_result = tokio::select! {
        result = connect_to_loopback(port) => result,
        _ = poll_fn(|context| responder.poll_reset(context)) => return None,
    };
    match connect_result {
        Ok(socket) => {
            socket.set_zero_linger().ok()?;
            let send_stream = responder.send_response(Response::new(()), false).ok()?;
            let flow = FlowStream::new(send_stream, ReceiveState::Open(request.into_body()));
            flow.splice(socket).await.ok()
        }
        Err(error) => {
            let errno = error.raw_os_error().unwrap_or(libc::EIO);
            let response =
                Response::builder().status(StatusCode::BAD_GATEWAY).header(ERRNO_HEADER, errno);
            responder.send_response(response.body(()).ok()?, true).ok().map(drop)
        }
    }
}

/// A server that binds `localhost` can get either address. If both fail, returns the IPv4 error.
async fn connect_to_loopback(port: u16) -> io::Result<TcpStream> {
    match connect_to_address(Ipv4Addr::LOCALHOST.into(), port).await {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            connect_to_address(Ipv6Addr::LOCALHOST.into(), port).await.or(Err(error))
        }
        result => result,
    }
}

async fn connect_to_address(address: IpAddr, port: u16) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((address, port)).await?;
    // If nothing listens on `port`, the kernel can select it as the source port, and the socket then
    // connects to itself.
    if socket.local_addr()?.port() == port {
        socket.set_zero_linger()?;
        return Err(io::Error::from_raw_os_error(libc::ECONNREFUSED));
    }
    Ok(socket)
}
