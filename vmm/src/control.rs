//! The control API of a running VMM.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use tracing::warn;

use crate::drive_paths::DrivePaths;
use crate::error::Error;
use crate::process::VmmProcess;

pub trait VmmControl: Send {
    fn pause(&mut self) -> Result<(), ControlError>;

    /// Writes the memory and device state of a paused VM to `directory`. `drives` must have the same
    /// sizes as the VM's drives.
    fn save_snapshot(
        &mut self,
        directory: &Path,
        drives: DrivePaths<'_>,
    ) -> Result<(), ControlError>;

    /// Returns new supervisor and relay streams if the snapshot disconnected the old ones.
    fn resume(&mut self, process: &VmmProcess) -> Result<Option<[UnixStream; 2]>, ControlError>;

    /// Opens the stream to the guest's port forwarder. It can start with stale data.
    fn open_port_stream(&self, process: &VmmProcess) -> io::Result<UnixStream>;
}

/// The failure of a control request.
pub enum ControlError {
    /// The connection to the VMM failed or timed out.
    Io(io::Error),
    /// The VMM returned an error response.
    Rejected { request: String, reason: String },
    /// A failure outside the VMM, which can keep running.
    Other(Error),
}

impl From<io::Error> for ControlError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl ControlError {
    /// After a connection failure, kills `process` to add its exit status and console output.
    /// `timeout` is the request's timeout, for the error message.
    pub fn into_error(self, process: &mut VmmProcess, timeout: Duration) -> Error {
        match self {
            Self::Other(error) => error,
            Self::Rejected { request, reason } => {
                warn!(request, reason, "VMM rejected a request");
                Error::RequestFailed { request, reason }
            }
            Self::Io(error) => {
                warn!(%error, ?timeout, "VMM control connection failed");
                let report = process.kill_and_report();
                if report.status.is_some() {
                    Error::VmExited(report)
                } else if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock) {
                    Error::GuestTimeout { timeout, report }
                } else {
                    let request = "control socket I/O".into();
                    Error::RequestFailed { request, reason: error.to_string() }
                }
            }
        }
    }
}
