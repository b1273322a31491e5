//! Connects to the Unix sockets in Firecracker's working directory.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use alibi_assets::cache::WorkDirectory;
use alibi_schemas::error::IoContext;

use crate::process::VmmProcess;

pub const API_SOCKET: &str = "api";
pub const VSOCK_SOCKET: &str = "vsock";

const API_RETRY_INTERVAL: Duration = Duration::from_micros(500);
const VSOCK_RETRY_INTERVAL: Duration = Duration::from_millis(10);
const MAX_HANDSHAKE_BYTES: usize = "OK 4294967295\n".len();

/// The parameters that all connections to one Firecracker process share.
pub struct SocketConnector<'a> {
    pub directory: &'a WorkDirectory,
    pub process: &'a VmmProcess,
    pub timeout: Duration,
}

impl SocketConnector<'_> {
    /// Retries until Firecracker has created its API socket.
    pub fn wait_for_api(&self) -> io::Result<UnixStream> {
        self.retry_connection(API_RETRY_INTERVAL, || self.connect_socket(API_SOCKET))
            .context("connect to Firecracker's API socket")
    }

    /// Retries until the guest listens on the vsock `port`.
    pub fn wait_for_vsock(&self, port: u32) -> io::Result<UnixStream> {
        self.retry_connection(VSOCK_RETRY_INTERVAL, || self.connect_vsock(port))
            .with_context(|| format!("connect to the guest's vsock port {port}"))
    }

    /// Firecracker sends one line once the guest has accepted, and closes the socket if the guest is
    /// not listening on `port`.
    pub fn connect_vsock(&self, port: u32) -> io::Result<UnixStream> {
        let mut stream = self.connect_socket(VSOCK_SOCKET)?;
        stream.set_read_timeout(Some(self.timeout))?;
        stream.write_all(format!("CONNECT {port}\n").as_bytes())?;
        // The reads are unbuffered, because the guest's data directly follows the line.
        for _ in 0..MAX_HANDSHAKE_BYTES {
            let mut byte = [0];
            stream.read_exact(&mut byte)?;
            if byte == *b"\n" {
                return Ok(stream);
            }
        }
        Err(io::Error::new(ErrorKind::InvalidData, "the vsock handshake response is too long"))
    }

    /// Resolves `name` through the directory's descriptor, because a socket path is limited to 107
    /// bytes.
    fn connect_socket(&self, name: &str) -> io::Result<UnixStream> {
        UnixStream::connect(format!("/proc/self/fd/{}/{name}", self.directory.handle.as_raw_fd()))
    }

    /// Calls `connect` until it succeeds, the VMM exits, or the timeout expires.
    fn retry_connection(
        &self,
        interval: Duration,
        connect: impl Fn() -> io::Result<UnixStream>,
    ) -> io::Result<UnixStream> {
        let start_time = Instant::now();
        loop {
            match connect() {
                Err(error) if start_time.elapsed() > self.timeout => {
                    let message = format!("timed out; the last attempt failed with: {error}");
                    return Err(io::Error::new(ErrorKind::TimedOut, message));
                }
                Err(_) if self.process.poll_exit_status().is_none() => sleep(interval),
                result => return result,
            }
        }
    }
}
