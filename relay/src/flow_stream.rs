//! The byte stream of one flow, with half-close, reset and backpressure.

use std::future::poll_fn;
use std::io;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use nix::libc;
use nix::sys::socket::{MsgFlags, recv, setsockopt, sockopt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::ReadHalf;

use crate::limits::MAX_FRAME_BYTES;

const RESET_DELAY: Duration = Duration::from_millis(1);

/// One TCP connection or DNS query. Dropping it before `shutdown` sends a reset to the peer.
pub struct FlowStream {
    writer: FlowWriter,
    reader: FlowReader,
    buffered_bytes: Bytes,
}

/// Counts the bytes that this end of a flow has read and written.
#[derive(Debug, Default)]
pub struct TrafficCounters {
    bytes_read: AtomicU64,
    bytes_written: AtomicU64,
}

impl TrafficCounters {
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Relaxed)
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes_written.load(Relaxed)
    }
}

pub(crate) enum ReceiveState {
    /// The relay writes before the HTTP/2 response arrives, which saves a round trip.
    AwaitingResponse(ResponseFuture),
    Open(RecvStream),
}

impl FlowStream {
    pub(crate) fn new(stream: SendStream<Bytes>, receive_state: ReceiveState) -> Self {
        let traffic = Arc::<TrafficCounters>::default();
        let writer = FlowWriter { stream, traffic: traffic.clone(), is_finished: false };
        Self { writer, reader: FlowReader { receive_state, traffic }, buffered_bytes: Bytes::new() }
    }

    pub fn traffic_counters(&self) -> Arc<TrafficCounters> {
        self.writer.traffic.clone()
    }

    /// Returns the next bytes without consuming them. The slice is empty at the end of the stream.
    pub async fn peek(&mut self) -> io::Result<&[u8]> {
        poll_fn(|context| self.poll_fill_buffer(context)).await?;
        Ok(&self.buffered_bytes)
    }

    /// Copies data in both directions until both have ended. If the future fails or is dropped, both
    /// the flow and `socket` are reset.
    pub async fn splice(self, mut socket: TcpStream) -> io::Result<()> {
        let Self { mut writer, mut reader, mut buffered_bytes } = self;
        // With zero linger, closing `socket` sends RST, so its peer cannot mistake a failure for EOF.
        // That also applies if this process is killed, as a checkpoint's relay is in each clone.
        socket.set_zero_linger()?;
        socket.set_nodelay(true)?;
        let (socket_reader, mut socket_writer) = socket.split();
        let copy_to_socket = async {
            loop {
                socket_writer.write_all(&std::mem::take(&mut buffered_bytes)).await?;
                match poll_fn(|context| reader.poll_next(context)).await? {
                    Some(bytes) => buffered_bytes = bytes,
                    None => break,
                }
            }
            socket_writer.shutdown().await?;
            // This direction is complete, and a reset would now discard its unsent bytes.
            let no_linger = libc::linger { l_onoff: 0, l_linger: 0 };
            Ok(setsockopt(socket_writer.as_ref(), sockopt::Linger, &no_linger)?)
        };
        let result = tokio::try_join!(copy_to_socket, writer.copy_from_socket(socket_reader));
        if result.is_err() {
            writer.send_final_bytes(&socket).await;
        }
        result.map(drop)
    }

    fn poll_fill_buffer(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while self.buffered_bytes.is_empty()
            && let Some(bytes) = ready!(self.reader.poll_next(context))?
        {
            self.buffered_bytes = bytes;
        }
        Poll::Ready(Ok(()))
    }
}

struct FlowReader {
    receive_state: ReceiveState,
    traffic: Arc<TrafficCounters>,
}

impl FlowReader {
    fn poll_next(&mut self, context: &mut Context) -> Poll<io::Result<Option<Bytes>>> {
        let stream = loop {
            match &mut self.receive_state {
                ReceiveState::Open(stream) => break stream,
                ReceiveState::AwaitingResponse(response) => {
                    let response = ready!(Pin::new(response).poll(context))
                        .map_err(|_| create_reset_error())?;
                    self.receive_state = ReceiveState::Open(response.into_body());
                }
            }
        };
        Poll::Ready(match ready!(stream.poll_data(context)) {
            Some(Ok(bytes)) => {
                self.traffic.bytes_read.fetch_add(bytes.len() as u64, Relaxed);
                stream
                    .flow_control()
                    .release_capacity(bytes.len())
                    .map_err(|_| create_reset_error())?;
                Ok(Some(bytes))
            }
            // A peer that has sent all of its data stops reading with a `NO_ERROR` reset.
            Some(Err(error)) if error.is_reset() && error.reason() == Some(Reason::NO_ERROR) => {
                Ok(None)
            }
            Some(Err(_)) => Err(create_reset_error()),
            None => Ok(None),
        })
    }
}

struct FlowWriter {
    stream: SendStream<Bytes>,
    traffic: Arc<TrafficCounters>,
    is_finished: bool,
}

impl FlowWriter {
    /// Returns how many of `requested_bytes` the flow-control window allows.
    fn poll_send_capacity(
        &mut self,
        context: &mut Context,
        requested_bytes: usize,
    ) -> Poll<io::Result<usize>> {
        self.stream.reserve_capacity(requested_bytes);
        while requested_bytes > 0 && self.stream.capacity() == 0 {
            ready!(self.stream.poll_capacity(context))
                .and_then(Result::ok)
                .ok_or_else(create_reset_error)?;
        }
        Poll::Ready(Ok(self.stream.capacity().min(requested_bytes)))
    }

    fn send_data(&mut self, bytes: Bytes) -> io::Result<()> {
        self.traffic.bytes_written.fetch_add(bytes.len() as u64, Relaxed);
        self.stream.send_data(bytes, false).map_err(|_| create_reset_error())
    }

    fn send_end_of_stream(&mut self) {
        if !self.is_finished {
            self.is_finished = true;
            // `send_data` fails only if the peer has already closed the stream.
            let _ = self.stream.send_data(Bytes::new(), true);
        }
    }

    /// Sends the bytes that a failed `socket` has already received, ahead of the flow's reset. A server
    /// that responds and closes without reading the complete request sends both at once.
    async fn send_final_bytes(&mut self, socket: &TcpStream) {
        let mut buffer = vec![0; MAX_FRAME_BYTES as usize];
        if let Ok(length @ 1..) = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT) {
            buffer.truncate(length);
            // This fails if it is the flow that was reset.
            let _ = self.send_data(buffer.into());
        }
        // The connection must be polled first, because a reset discards the queued frames. h2 has no
        // flush for one stream, and a yield does not guarantee that order.
        tokio::time::sleep(RESET_DELAY).await;
    }

    /// Returns an error only if `socket` fails. If the peer stops reading, the data that it has sent
    /// must still be delivered, and the read side reports whether the flow ended cleanly.
    async fn copy_from_socket(&mut self, mut socket: ReadHalf<'_>) -> io::Result<()> {
        loop {
            tokio::select! {
                biased;
                readable = socket.readable() => readable?,
                _ = poll_fn(|context| self.stream.poll_reset(context)) => return Ok(()),
            }
            let requested_bytes = MAX_FRAME_BYTES as usize;
            let Ok(capacity) =
                poll_fn(|context| self.poll_send_capacity(context, requested_bytes)).await
            else {
                return Ok(());
            };
            // The buffer is allocated for each read, so that an idle flow uses none.
            let mut buffer = BytesMut::with_capacity(capacity);
            tokio::select! {
                biased;
                result = socket.read_buf(&mut buffer) => result?,
                () = std::future::ready(()) => {
                    tokio::task::consume_budget().await;
                    continue;
                }
            };
            if buffer.is_empty() {
                self.send_end_of_stream();
                return Ok(());
            }
            // A short read is copied, so that it does not keep a large allocation in the send queue.
            let is_sparse = buffer.len() < capacity / 2;
            let bytes = if is_sparse { Bytes::copy_from_slice(&buffer) } else { buffer.freeze() };
            if self.send_data(bytes).is_err() {
                return Ok(());
            }
        }
    }
}

fn create_reset_error() -> io::Error {
    io::ErrorKind::ConnectionReset.into()
}

impl AsyncRead for FlowStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_fill_buffer(context))?;
        let byte_count = self.buffered_bytes.len().min(buffer.remaining());
        buffer.put_slice(&self.buffered_bytes.split_to(byte_count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for FlowStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let requested_bytes = slices.iter().map(|slice| slice.len()).sum();
        let capacity = ready!(self.writer.poll_send_capacity(context, requested_bytes))?;
        let mut bytes = Vec::with_capacity(capacity);
        for slice in slices {
            bytes.extend_from_slice(&slice[..slice.len().min(capacity - bytes.len())]);
        }
        if capacity > 0 {
            self.writer.send_data(bytes.into())?;
        }
        Poll::Ready(Ok(capacity))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.writer.send_end_of_stream();
        Poll::Ready(Ok(()))
    }
}
