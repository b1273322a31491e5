//! An async byte stream that uses only `read`, `write` and `poll`, so it works on a virtio-serial port.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{UnixAddr, getsockname};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

/// `ReadBuf` zeroes the memory that it provides, so each read requests at most this many bytes.
const MAX_READ_BYTES: usize = 64 << 10;

pub(crate) struct FdStream {
    stream: AsyncFd<File>,
    /// A duplicate descriptor, registered for writability only while a write would block. With a
    /// permanent registration, each read by the peer would wake this process.
    write_waiter: Option<AsyncFd<File>>,
    /// A short read from a Unix socket shows that it is empty, which saves the read that would fail.
    /// A serial port returns only one of its buffers for each read.
    is_unix_socket: bool,
}

impl FdStream {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        let flags = OFlag::from_bits_retain(fcntl(&descriptor, FcntlArg::F_GETFL)?);
        fcntl(&descriptor, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
        Ok(Self {
            is_unix_socket: getsockname::<UnixAddr>(descriptor.as_raw_fd()).is_ok(),
            stream: register_file(descriptor.into(), Interest::READABLE)?,
            write_waiter: None,
        })
    }
}

#[expect(unsafe_code, reason = "tokio cannot verify that a `File` keeps its descriptor open")]
fn register_file(file: File, interest: Interest) -> io::Result<AsyncFd<File>> {
    // SAFETY: the `File` owns the descriptor, and is never replaced or mutably borrowed.
    Ok(unsafe { AsyncFd::register_with_interest(file, interest) }?)
}

impl AsyncRead for FdStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut readiness = ready!(self.stream.poll_read_ready(context))?;
            let requested_bytes = buffer.remaining().min(MAX_READ_BYTES);
            let unfilled_buffer = buffer.initialize_unfilled_to(requested_bytes);
            if let Ok(result) = readiness.try_io(|file| file.get_ref().read(unfilled_buffer)) {
                let byte_count = result?;
                if self.is_unix_socket && (1..requested_bytes).contains(&byte_count) {
                    readiness.clear_ready();
                }
                buffer.advance(byte_count);
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl AsyncWrite for FdStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        loop {
            if let Some(write_waiter) = &self.write_waiter {
                drop(ready!(write_waiter.poll_write_ready(context))?);
                self.write_waiter = None;
            }
            match self.stream.get_ref().write_vectored(slices) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let duplicate = self.stream.get_ref().try_clone()?;
                    self.write_waiter = Some(register_file(duplicate, Interest::WRITABLE)?);
                }
                result => return Poll::Ready(result),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
