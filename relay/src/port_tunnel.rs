//! The host's end of the connection that carries the published ports.

use std::io;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use h2::client::SendRequest;

use crate::flow_stream::{FlowStream, ReceiveState};
use crate::header::parse_header_value;
use crate::multiplexer::configure_builder;
use crate::port_transport::{TransportEnd, open_transport};

/// The request header with the port to connect to.
pub(crate) const PORT_HEADER: &str = "port";
/// The response header with the errno of a failed `connect`.
pub(crate) const ERRNO_HEADER: &str = "errno";

/// Opens connections to a sandbox's loopback, through its port forwarder. All input is untrusted,
/// and the caller applies the timeouts.
#[derive(Clone)]
pub struct PortTunnel(SendRequest<Bytes>);

impl PortTunnel {
    /// Waits for the forwarder that was started with `nonce`. Connections make progress only while
    /// the returned future is polled. It completes when the forwarder disconnects.
    pub async fn new(stream: OwnedFd, nonce: u64) -> io::Result<(Self, impl Future<Output = ()>)> {
        let (transport, send_queued_bytes) =
            open_transport(stream, nonce, TransportEnd::Host).await?;
        let handshake =
            configure_builder!(h2::client::Builder::new()).enable_push(false).handshake(transport);
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        let drive_connection = async {
            tokio::select! {
                biased;
                _ = connection => {}
                () = send_queued_bytes => {}
            }
        };
        Ok((Self(sender), drive_connection))
    }

    /// Returns once a server in the sandbox has accepted, or with the error of its `connect` call.
    pub async fn connect(self, port: u16) -> io::Result<FlowStream> {
        let request = http::Request::post("http://sandbox/").header(PORT_HEADER, port).body(());
        let request = request.map_err(io::Error::other)?;
        let send_request = async {
            let (response, send_stream) = self.0.ready().await?.send_request(request, false)?;
            Ok::<_, h2::Error>((response.await?, send_stream))
        };
        let (response, send_stream) =
            send_request.await.or(Err(io::ErrorKind::ConnectionAborted))?;
        match parse_header_value(response.headers(), ERRNO_HEADER) {
            Some(errno) => Err(io::Error::from_raw_os_error(errno)),
            None => Ok(FlowStream::new(send_stream, ReceiveState::Open(response.into_body()))),
        }
    }
}
