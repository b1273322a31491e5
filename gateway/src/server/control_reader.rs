//! Reads control messages, and the file descriptors attached to them, from the run process.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use alibi_schemas::wire::FrameDecoder;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;

use crate::control::ToGateway;
use crate::error::BoxError;
use crate::event_queue::EventQueue;

pub struct ControlMessage {
    pub message: ToGateway,
    /// For `ReplaceRelayStream`, the most recently received file descriptor.
    pub relay_stream: Option<OwnedFd>,
}

const READ_BUFFER_BYTES: usize = 16 << 10;

/// Returns once `control_socket` or the channel of `sender` is closed. `Committed` goes directly to
/// `event_queue`, and all other messages go to `sender`.
pub async fn read_control_messages(
    control_socket: UnixStream,
    event_queue: &EventQueue,
    sender: mpsc::Sender<ControlMessage>,
) -> Result<(), BoxError> {
    let control_socket = register_socket(control_socket)?;
    let mut decoder = FrameDecoder::default();
    let mut buffer = vec![0; READ_BUFFER_BYTES];
    let mut received_fd = None;
    loop {
        let mut readiness = control_socket.readable().await?;
        let Ok(result) = readiness
            .try_io(|socket| receive_bytes(socket.get_ref(), &mut buffer, &mut received_fd))
        else {
            continue;
        };
        let byte_count = result?;
        if byte_count == 0 {
            return Ok(());
        }
        decoder.push_bytes(&buffer[..byte_count]);
        let mut is_drained = byte_count < READ_BUFFER_BYTES;
        while let Some(message) = decoder.next_message()? {
            if let ToGateway::Committed(sequence_number) = message {
                event_queue.acknowledge_commit(sequence_number);
                continue;
            }
            // A read also ends after a message with a file descriptor.
            is_drained = false;
            let relay_stream =
                received_fd.take_if(|_| matches!(message, ToGateway::ReplaceRelayStream));
            if sender.send(ControlMessage { message, relay_stream }).await.is_err() {
                return Ok(());
            }
        }
        if is_drained {
            readiness.clear_ready();
        }
    }
}

/// tokio's own `UnixStream` would also be woken by each read of the peer, and must be non-blocking,
/// whereas the writer thread blocks on this socket.
#[expect(unsafe_code, reason = "tokio cannot verify that a `UnixStream` keeps its descriptor open")]
fn register_socket(socket: UnixStream) -> io::Result<AsyncFd<UnixStream>> {
    // SAFETY: the `UnixStream` owns the descriptor, and is never replaced or mutably borrowed.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}

/// Reads into `buffer` without blocking, and stores an attached descriptor in `received_fd`.
fn receive_bytes(
    socket: &UnixStream,
    buffer: &mut [u8],
    received_fd: &mut Option<OwnedFd>,
) -> io::Result<usize> {
    let mut ancillary_buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut ancillary_buffer);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    let message = recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut ancillary, flags)?;
    if let Some(RecvAncillaryMessage::ScmRights(mut fds)) = ancillary.drain().next() {
        *received_fd = fds.next();
    }
    Ok(message.bytes)
}
