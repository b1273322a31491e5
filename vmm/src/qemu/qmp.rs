//! A client for the QEMU Machine Protocol, whose messages are lines of JSON.

use std::io::{self, BufRead, BufReader, IoSlice, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use alibi_schemas::error::IoContext;
use fs_err::File;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde_json::{Value, json};
use tracing::debug;

use crate::control::ControlError;

const MAX_LINE_BYTES: u64 = 1 << 20;
const MIGRATION_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The state that a migration stream contains.
#[derive(Clone, Copy, PartialEq)]
enum MigrationScope {
    /// The memory stays in its file.
    DevicesOnly,
    DevicesAndMemory,
}

pub struct QmpClient {
    socket: BufReader<UnixStream>,
    timeout: Duration,
}

impl QmpClient {
    /// Negotiates capabilities on `socket`. `timeout` applies to each read.
    pub fn connect(socket: UnixStream, timeout: Duration) -> Result<Self, ControlError> {
        socket.set_read_timeout(Some(timeout)).context("set the QMP socket's timeout")?;
        let mut client = Self { socket: BufReader::new(socket), timeout };
        client.execute_command("qmp_capabilities", json!({}))?;
        Ok(client)
    }

    pub fn execute_command(
        &mut self,
        command: &str,
        arguments: Value,
    ) -> Result<Value, ControlError> {
        debug!(command, %arguments, "QMP request");
        self.send_request(command, arguments, &[])
    }

    /// Sends `command` with `fds` attached, and returns the `return` field of the response.
    fn send_request(
        &mut self,
        command: &str,
        arguments: Value,
        fds: &[RawFd],
    ) -> Result<Value, ControlError> {
        let request = json!({"execute": command, "arguments": arguments}).to_string();
        let buffers = [IoSlice::new(request.as_bytes())];
        let rights = if fds.is_empty() { &[][..] } else { &[ControlMessage::ScmRights(fds)] };
        let socket = self.socket.get_ref().as_raw_fd();
        sendmsg::<()>(socket, &buffers, rights, MsgFlags::MSG_NOSIGNAL, None)
            .with_context(|| format!("send the QMP command {command}"))?;
        // The greeting and asynchronous events can precede the response.
        loop {
            let mut message = self
                .read_message()
                .with_context(|| format!("read the response to the QMP command {command}"))?;
            if let Some(reason) = message["error"]["desc"].as_str() {
                let request = command.into();
                return Err(ControlError::Rejected { request, reason: reason.into() });
            }
            if let Some(value) = message.get_mut("return") {
                return Ok(value.take());
            }
        }
    }

    fn read_message(&mut self) -> io::Result<Value> {
        let mut line = String::new();
        self.socket.by_ref().take(MAX_LINE_BYTES).read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }

    /// Starts a migration over `socket`. `command` is `migrate` or `migrate-incoming`.
    fn start_migration(
        &mut self,
        command: &str,
        socket: UnixStream,
        scope: MigrationScope,
    ) -> Result<(), ControlError> {
        let skips_memory = scope == MigrationScope::DevicesOnly;
        let capabilities =
            json!({"capabilities": [{"capability": "x-ignore-shared", "state": skips_memory}]});
        self.execute_command("migrate-set-capabilities", capabilities)?;
        self.send_request("getfd", json!({"fdname": "state"}), &[socket.as_raw_fd()])?;
        self.execute_command(command, json!({"uri": "fd:state"})).map(drop)
    }

    /// Returns the host's end of the migration socket.
    fn start_device_migration(&mut self, command: &str) -> Result<UnixStream, ControlError> {
        let (host_end, vmm_end) = create_migration_sockets()?;
        host_end
            .set_read_timeout(Some(self.timeout))
            .and_then(|()| host_end.set_write_timeout(Some(self.timeout)))
            .context("set the migration socket's timeout")?;
        self.start_migration(command, vmm_end, MigrationScope::DevicesOnly)?;
        Ok(host_end)
    }

    /// Times out only if the remaining memory has not decreased for `timeout`.
    fn wait_for_migration(&mut self) -> Result<(), ControlError> {
        let mut last_progress_time = Instant::now();
        let mut min_remaining_bytes = u64::MAX;
        loop {
            let migration = self.send_request("query-migrate", json!({}), &[])?;
            if let Some(remaining_bytes) = migration["ram"]["remaining"].as_u64()
                && (1..min_remaining_bytes).contains(&remaining_bytes)
            {
                last_progress_time = Instant::now();
                min_remaining_bytes = remaining_bytes;
            }
            match migration["status"].as_str() {
                Some("completed") => return Ok(()),
                Some("failed") => {
                    return Err(ControlError::Rejected {
                        request: "migrate".into(),
                        reason: migration["error-desc"].to_string(),
                    });
                }
                _ if last_progress_time.elapsed() > self.timeout => {
                    let reason = "the migration made no progress";
                    return Err(io::Error::new(io::ErrorKind::TimedOut, reason).into());
                }
                _ => sleep(MIGRATION_POLL_INTERVAL),
            }
        }
    }

    pub fn save_device_state(&mut self, path: &Path) -> Result<(), ControlError> {
        let mut socket = self.start_device_migration("migrate")?;
        io::copy(&mut socket, File::create(path)?.file_mut())
            .with_path("save the device state to", path)?;
        drop(socket);
        self.wait_for_migration()
    }

    /// Copies a paused VM, including its memory, to a `target` that awaits an incoming migration.
    pub fn migrate_to(&mut self, target: &mut Self) -> Result<(), ControlError> {
        let (source_socket, target_socket) = create_migration_sockets()?;
        // The default bandwidth limit is meant for migration over a network.
        self.execute_command("migrate-set-parameters", json!({"max-bandwidth": 1_u64 << 40}))?;
        let scope = MigrationScope::DevicesAndMemory;
        target.start_migration("migrate-incoming", target_socket, scope)?;
        self.start_migration("migrate", source_socket, scope)?;
        self.wait_for_migration()?;
        target.wait_for_migration()
    }

    /// The VM resumes as soon as the state is loaded. QEMU exits if the state is invalid.
    pub fn load_device_state(&mut self, path: &Path) -> Result<(), ControlError> {
        let mut socket = self.start_device_migration("migrate-incoming")?;
        self.execute_command("cont", json!({}))?;
        io::copy(File::open(path)?.file_mut(), &mut socket)
            .with_path("load the device state from", path)?;
        Ok(())
    }
}

fn create_migration_sockets() -> io::Result<(UnixStream, UnixStream)> {
    UnixStream::pair().context("create a socket pair for the migration")
}
