//! Both ends of the HTTP/2 connection that multiplexes the flows.

use std::os::fd::OwnedFd;

use alibi_schemas::error::IoContext;
use bytes::Bytes;
use h2::client::SendRequest;
use tokio::io::{DuplexStream, Join, ReadHalf};
use tokio::task::JoinSet;

use crate::error::Error;
use crate::fd_stream::FdStream;
use crate::flow_stream::{FlowStream, ReceiveState};
use crate::header::FlowHeader;
use crate::limits::{MAX_FLOW_COUNT, raise_file_limit};
use crate::write_batching::batch_writes;

/// The maximum number of unread bytes at the receiving end of one flow.
pub(crate) const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// Exceeds the sum of all stream windows, so that stalled flows never block another flow.
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = STREAM_WINDOW_BYTES * (MAX_FLOW_COUNT as u32 + 1);

/// Configures an h2 builder. It is a macro because h2's client and server builders share no trait.
macro_rules! configure_builder {
    ($builder:expr) => {
        $builder
            .initial_window_size($crate::multiplexer::STREAM_WINDOW_BYTES)
            .initial_connection_window_size($crate::multiplexer::CONNECTION_WINDOW_BYTES)
            .max_frame_size($crate::limits::MAX_FRAME_BYTES)
            .max_send_buffer_size($crate::limits::MAX_FRAME_BYTES as usize)
            .max_header_list_size($crate::header::MAX_HEADER_BYTES)
            // A workload may reset any number of flows without closing the HTTP/2 connection.
            .max_concurrent_reset_streams($crate::limits::MAX_FLOW_COUNT)
            .max_pending_accept_reset_streams($crate::limits::MAX_FLOW_COUNT)
            .max_local_error_reset_streams(None)
    };
}
pub(crate) use configure_builder;

/// The gateway's end of the connection. All of its input is untrusted.
pub struct FlowAcceptor {
    connection: h2::server::Connection<Join<ReadHalf<FdStream>, DuplexStream>, Bytes>,
    /// The task that writes the connection's frames. Dropping it aborts the task.
    _writer_task: JoinSet<()>,
}

impl FlowAcceptor {
    /// Waits for the relay's handshake, and returns `None` if `stream` closes first. This raises the
    /// process's limit on open files.
    pub async fn new(stream: OwnedFd) -> Result<Option<Self>, Error> {
        raise_file_limit()?;
        let stream = FdStream::new(stream).context("register the stream from the relay")?;
        let (reader, writer) = tokio::io::split(stream);
        let (queue_writer, send_queued_bytes) = batch_writes(writer);
        let mut writer_task = JoinSet::new();
        writer_task.spawn(send_queued_bytes);
        let handshake = configure_builder!(h2::server::Builder::new())
            .max_concurrent_streams(MAX_FLOW_COUNT as u32)
            .handshake(tokio::io::join(reader, queue_writer));
        let connection = ignore_disconnect(handshake.await)?;
        Ok(connection.map(|connection| Self { connection, _writer_task: writer_task }))
    }

    /// Returns the next flow, or `None` once the relay has disconnected. Open flows make progress
    /// only while this future is polled.
    pub async fn accept_flow(&mut self) -> Result<Option<(FlowHeader, FlowStream)>, Error> {
        loop {
            let accepted_stream =
                ignore_disconnect(self.connection.accept().await.transpose())?.flatten();
            let Some((request, mut responder)) = accepted_stream else { return Ok(None) };
            if let Some(header) = FlowHeader::decode(request.headers())
                && let Ok(send_stream) = responder.send_response(http::Response::new(()), false)
            {
                let stream = FlowStream::new(send_stream, ReceiveState::Open(request.into_body()));
                return Ok(Some((header, stream)));
            }
        }
    }
}

/// The relay's end of the connection.
#[derive(Clone)]
pub(crate) struct FlowOpener(SendRequest<Bytes>);

impl FlowOpener {
    /// Flows make progress only while the returned future is polled. It completes when the gateway
    /// disconnects.
    pub async fn new(
        stream: OwnedFd,
    ) -> Result<(Self, impl Future<Output = Result<(), Error>>), Error> {
        raise_file_limit()?;
        let stream = FdStream::new(stream).context("register the stream to the gateway")?;
        let handshake = configure_builder!(h2::client::Builder::new()).handshake(stream);
        let (sender, connection) = handshake.await?;
        Ok((Self(sender), async { ignore_disconnect(connection.await).map(drop) }))
    }

    pub async fn open_flow(self, header: FlowHeader) -> Option<FlowStream> {
        let request = header.encode().ok()?;
        let (response, send_stream) =
            self.0.ready().await.ok()?.send_request(request, false).ok()?;
        Some(FlowStream::new(send_stream, ReceiveState::AwaitingResponse(response)))
    }
}

/// Maps an I/O error to `None`, because either process can be killed during a normal shutdown.
fn ignore_disconnect<T>(result: Result<T, h2::Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is_io() => Ok(None),
        result => Ok(Some(result?)),
    }
}
