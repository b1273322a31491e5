//! Framed messages on a Unix socket to the supervisor, the host probe helper, the gateway or a
//! control client.

use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use alibi_schemas::error::IoContext;
use alibi_schemas::wire::{FrameDecoder, ToGuest, ToHost, encode_frame};
use alibi_vmm::{Error as VmmError, Machine};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::clock::{GuestClock, read_host_time};

/// The timeout for a running peer to respond or to accept a write.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
const READ_BUFFER_BYTES: usize = 256 << 10;

/// Why a message could not be sent or received.
#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    #[error("the connection is closed")]
    Closed,
    #[error("no response within {0:?}")]
    Timeout(Duration),
    #[error("protocol error: {0}")]
    Protocol(String),
    /// The supervisor reported a fatal error.
    #[error("supervisor error: {0}")]
    Supervisor(String),
}

impl ChannelError {
    /// Kills `machine` if it disconnected or timed out, to add its exit status and console output.
    pub fn into_vmm_error(self, machine: &mut Machine) -> VmmError {
        match self {
            Self::Closed => VmmError::VmExited(machine.kill_and_report()),
            Self::Timeout(timeout) => {
                VmmError::GuestTimeout { timeout, report: machine.kill_and_report() }
            }
            Self::Protocol(reason) => VmmError::Protocol(reason),
            Self::Supervisor(reason) => VmmError::Supervisor(reason),
        }
    }
}

/// Writes `message` to `stream` as one frame.
pub fn send_message(mut stream: &UnixStream, message: &impl Serialize) -> Result<(), ChannelError> {
    let mut frame = Vec::new();
    encode_frame(message, &mut frame).map_err(|error| ChannelError::Protocol(error.to_string()))?;
    stream.write_all(&frame).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => ChannelError::Timeout(RESPONSE_TIMEOUT),
        _ => ChannelError::Closed,
    })
}

/// The result of a `Hello` exchange with the supervisor or the host probe helper.
pub struct Handshake {
    pub receiver: MessageReceiver<ToHost>,
    pub clock: GuestClock,
    /// The names of the attached probes.
    pub hooks: Vec<String>,
}

/// Sends `Hello`, and waits up to `timeout` for a `Ready` with the same nonce.
pub fn perform_handshake(
    stream: &UnixStream,
    timeout: Duration,
) -> Result<Handshake, ChannelError> {
    let mut receiver = MessageReceiver::new(stream).or(Err(ChannelError::Closed))?;
    let nonce_bytes = alibi_recorder::generate_random_bytes().or(Err(ChannelError::Closed))?;
    let expected_nonce = u64::from_ne_bytes(nonce_bytes);
    // A peer that has disconnected may have sent `Fatal` first, which explains more than this error.
    let _ = send_message(stream, &ToGuest::Hello { nonce: expected_nonce });
    match receiver.receive(Some(timeout))? {
        ToHost::Ready { nonce, hooks, guest_ns } if nonce == expected_nonce => {
            Ok(Handshake { receiver, clock: GuestClock::new(guest_ns, read_host_time()), hooks })
        }
        ToHost::Fatal(reason) => Err(ChannelError::Supervisor(reason)),
        _ => {
            Err(ChannelError::Protocol("expected a `Ready` message with the `Hello` nonce".into()))
        }
    }
}

/// Decodes messages of type `M` from a socket.
pub struct MessageReceiver<M> {
    message_type: PhantomData<M>,
    stream: UnixStream,
    decoder: FrameDecoder,
    read_buffer: Vec<u8>,
}

impl<M: DeserializeOwned + Send + 'static> MessageReceiver<M> {
    /// Wraps `stream`, and sets its write timeout to [`RESPONSE_TIMEOUT`].
    pub fn new(stream: &UnixStream) -> io::Result<Self> {
        stream.set_write_timeout(Some(RESPONSE_TIMEOUT)).context("set a socket's write timeout")?;
        Ok(Self {
            message_type: PhantomData,
            stream: stream.try_clone().context("duplicate a socket")?,
            decoder: FrameDecoder::default(),
            read_buffer: vec![0; READ_BUFFER_BYTES],
        })
    }

    /// Decodes the following messages as `N`, without losing buffered bytes.
    pub fn with_message_type<N>(self) -> MessageReceiver<N> {
        let Self { stream, decoder, read_buffer, .. } = self;
        MessageReceiver { message_type: PhantomData, stream, decoder, read_buffer }
    }

    /// Calls `handle_message` on a new thread for each message. The thread exits after the first
    /// error, or when `handle_message` returns false.
    pub fn spawn_reader(
        mut self,
        handle_message: impl Fn(Result<M, ChannelError>) -> bool + Send + 'static,
    ) {
        thread::spawn(move || {
            loop {
                let message = self.receive(None);
                let is_error = message.is_err();
                if !handle_message(message) || is_error {
                    return;
                }
            }
        });
    }

    /// `timeout` applies to the complete message, so a guest cannot extend it by sending single bytes.
    pub fn receive(&mut self, timeout: Option<Duration>) -> Result<M, ChannelError> {
        let start_time = Instant::now();
        loop {
            if let Some(message) = self.take_buffered_message()? {
                return Ok(message);
            }
            let remaining_time =
                timeout.map(|timeout| timeout.saturating_sub(start_time.elapsed()));
            if let Some(timeout) = timeout
                && remaining_time == Some(Duration::ZERO)
            {
                return Err(ChannelError::Timeout(timeout));
            }
            self.stream.set_read_timeout(remaining_time).or(Err(ChannelError::Closed))?;
            self.fill_buffer()?;
        }
    }

    /// Returns the next message if it is completely buffered.
    pub fn take_buffered_message(&mut self) -> Result<Option<M>, ChannelError> {
        self.decoder.next_message().map_err(|error| ChannelError::Protocol(error.to_string()))
    }

    /// Reads from the socket once, which blocks unless it is readable.
    pub fn fill_buffer(&mut self) -> Result<(), ChannelError> {
        match self.stream.read(&mut self.read_buffer) {
            Ok(byte_count @ 1..) => self.decoder.push_bytes(&self.read_buffer[..byte_count]),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => return Err(ChannelError::Closed),
        }
        Ok(())
    }
}

impl<M> AsFd for MessageReceiver<M> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
