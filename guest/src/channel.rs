//! The message channel to the host. Messages are queued, so a slow host never blocks the supervisor.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Read, Write, stdin, stdout};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use alibi_schemas::wire::{
    FrameDecoder, MAX_CHUNK_BYTES, SERIAL_PORT_NAME, ToGuest, ToHost, VSOCK_PORT, encode_frame,
};
use anyhow::{Context, Result};
use fs_err as fs;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, VsockAddr, accept4, bind, listen, socket,
};

use crate::sys;

/// At this backlog the workload is frozen. Freezing is asynchronous, and the ring buffer, which is
/// still empty at that point, absorbs the records that are written in the meantime.
pub const HIGH_WATERMARK_BYTES: usize = 4 << 20;
/// At this backlog a frozen workload is thawed.
pub const LOW_WATERMARK_BYTES: usize = 1 << 20;

pub struct HostChannel {
    stream: File,
    vsock_listener: Option<OwnedFd>,
    /// Whether a snapshot, which resets vsock connections, may be taken. If it is false, a
    /// disconnection is fatal.
    pub may_reconnect: bool,
    relay_transport: RelayTransport,
    decoder: FrameDecoder,
    read_buffer: Vec<u8>,
    send_queue: VecDeque<u8>,
    /// The frames that must follow a message which is not known yet.
    deferred_frames: Option<Vec<u8>>,
}

/// The transport of the other two streams: the relay's and the published ports'.
enum RelayTransport {
    Vsock { relay_listener: OwnedFd, port_listener: OwnedFd },
    Serial,
    StandardOutput,
}

impl HostChannel {
    fn new(stream: File, vsock_listener: Option<OwnedFd>, relay_transport: RelayTransport) -> Self {
        Self {
            stream,
            vsock_listener,
            may_reconnect: true,
            relay_transport,
            decoder: FrameDecoder::default(),
            read_buffer: vec![0; MAX_CHUNK_BYTES],
            send_queue: VecDeque::new(),
            deferred_frames: None,
        }
    }

    /// Blocks until the host connects. The host enforces the timeout.
    pub fn connect_in_vm() -> Result<Self> {
        if std::env::var_os("VSOCK").is_none() {
            return Ok(Self::new(connect_serial(SERIAL_PORT_NAME)?, None, RelayTransport::Serial));
        }
        let relay_listener = listen_on_vsock(VSOCK_PORT + 1)?;
        let port_listener = listen_on_vsock(VSOCK_PORT + 2)?;
        let listener = listen_on_vsock(VSOCK_PORT)?;
        let stream = accept_connection(&listener)?;
        Ok(Self::new(
            stream,
            Some(listener),
            RelayTransport::Vsock { relay_listener, port_listener },
        ))
    }

    /// Opens the channel on standard input, which outside a VM is a socket to the run process.
    pub fn from_stdin() -> Result<Self> {
        fcntl(stdin(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
            .context("cannot make standard input non-blocking")?;
        let stream = stdin().as_fd().try_clone_to_owned().context("cannot duplicate stdin")?;
        Ok(Self::new(stream.into(), None, RelayTransport::StandardOutput))
    }

    /// Opens the stream to the gateway.
    pub fn open_relay_stream(&self) -> Result<OwnedFd> {
        Ok(match &self.relay_transport {
            RelayTransport::Vsock { relay_listener, .. } => {
                accept_connection(relay_listener)?.into()
            }
            RelayTransport::Serial => connect_serial(&format!("{SERIAL_PORT_NAME}.flows"))?.into(),
            RelayTransport::StandardOutput => {
                stdout().as_fd().try_clone_to_owned().context("cannot duplicate stdout")?
            }
        })
    }

    /// Opens the published ports' stream, after the host has opened its end.
    pub fn open_port_stream(&self) -> Result<OwnedFd> {
        Ok(match &self.relay_transport {
            RelayTransport::Vsock { port_listener, .. } => accept_connection(port_listener)?.into(),
            RelayTransport::Serial => connect_serial(&format!("{SERIAL_PORT_NAME}.ports"))?.into(),
            RelayTransport::StandardOutput => {
                sys::duplicate_inherited_fd(std::env::var("PORT_STREAM_FD")?.parse()?)?
            }
        })
    }

    /// Accepts and closes the host's vsock connection for the relay. If it stayed in the listen
    /// queue, a checkpoint would save it, and clones would accept it instead of their own.
    pub fn discard_relay_stream(&self) -> Result<()> {
        if let RelayTransport::Vsock { relay_listener, .. } = &self.relay_transport {
            accept_connection(relay_listener)?;
        }
        Ok(())
    }

    pub fn queue_message(&mut self, message: &ToHost) -> Result<()> {
        if let Some(frames) = &mut self.deferred_frames {
            return Ok(encode_frame(message, frames)?);
        }
        let mut frame = Vec::new();
        encode_frame(message, &mut frame)?;
        self.send_queue.extend(&frame);
        Ok(())
    }

    /// Makes later messages wait for [`queue_reserved_message`](Self::queue_reserved_message).
    pub fn reserve_message(&mut self) {
        self.deferred_frames.get_or_insert_default();
    }

    /// Queues `message` before those that have been queued since the reservation.
    pub fn queue_reserved_message(&mut self, message: &ToHost) -> Result<()> {
        let frames = self.deferred_frames.take().unwrap_or_default();
        self.queue_message(message)?;
        self.send_queue.extend(&frames);
        Ok(())
    }

    /// The number of bytes that are queued but not yet written.
    pub fn backlog_bytes(&self) -> usize {
        self.send_queue.len() + self.deferred_frames.as_ref().map_or(0, Vec::len)
    }

    /// Returns whether the backlog is below `HIGH_WATERMARK_BYTES`.
    pub fn has_capacity(&self) -> bool {
        self.backlog_bytes() < HIGH_WATERMARK_BYTES
    }

    /// Writes queued bytes until the stream would block.
    pub fn flush(&mut self) -> Result<()> {
        while !self.send_queue.is_empty() {
            match self.stream.write(self.send_queue.as_slices().0) {
                Ok(length) => drop(self.send_queue.drain(..length)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).context("cannot write to the host"),
            }
        }
        Ok(())
    }

    /// Flushes repeatedly for one second, so that the host can read a final message.
    pub fn flush_before_exit(&mut self) -> Result<()> {
        self.send_queue.extend(self.deferred_frames.take().unwrap_or_default());
        for _ in 0..20 {
            self.flush()?;
            sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// Returns the next message, or `None` if no complete frame has arrived.
    pub fn receive_message(&mut self) -> Result<Option<ToGuest>> {
        loop {
            if let Some(message) = self.decoder.next_message()? {
                return Ok(Some(message));
            }
            match self.stream.read(&mut self.read_buffer) {
                Ok(length @ 1..) => self.decoder.push_bytes(&self.read_buffer[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                _ => {
                    let listener = self.vsock_listener.as_ref().filter(|_| self.may_reconnect);
                    self.stream = accept_connection(listener.context("the host disconnected")?)?;
                }
            }
        }
    }
}

impl AsFd for HostChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

fn listen_on_vsock(port: u32) -> Result<OwnedFd> {
    let create_listener = || -> nix::Result<_> {
        let listener =
            socket(AddressFamily::Vsock, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
        bind(listener.as_raw_fd(), &VsockAddr::new(libc::VMADDR_CID_ANY, port))?;
        listen(&listener, Backlog::new(1)?)?;
        Ok(listener)
    };
    create_listener().with_context(|| format!("cannot listen on vsock port {port}"))
}

fn accept_connection(listener: &OwnedFd) -> Result<File> {
    let stream = accept4(listener, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK);
    Ok(stream.context("cannot accept a vsock connection")?.into())
}

/// The driver learns the port's name, and then that the host is connected, some time after it has
/// loaded. The port reports POLLHUP until the host is connected.
fn connect_serial(name: &str) -> Result<File> {
    let port = retry_until_some(|| open_serial_port(name))?;
    retry_until_some(|| {
        let mut poll_fds = [PollFd::new(port.as_fd(), PollFlags::empty())];
        let ready_count = poll(&mut poll_fds, PollTimeout::ZERO)
            .with_context(|| format!("cannot poll the serial port {name}"))?;
        Ok((ready_count == 0).then_some(()))
    })?;
    Ok(port)
}

fn retry_until_some<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    loop {
        match attempt()? {
            Some(value) => return Ok(value),
            None => sleep(Duration::from_millis(2)),
        }
    }
}

fn open_serial_port(expected_name: &str) -> Result<Option<File>> {
    for port in fs::read_dir("/sys/class/virtio-ports")? {
        let port = port?;
        let name = fs::read_to_string(port.path().join("name"));
        if name.is_ok_and(|name| name.trim() == expected_name) {
            let path = Path::new("/dev").join(port.file_name());
            let mut options = File::options();
            let device = options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&path);
            return device.with_context(|| format!("cannot open {}", path.display())).map(Some);
        }
    }
    Ok(None)
}
