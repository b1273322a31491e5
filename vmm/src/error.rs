use std::io;
use std::path::PathBuf;
use std::time::Duration;

use alibi_assets::debian::ArchiveError;
use alibi_assets::{AssetError, HostTool};

use crate::exit_report::VmmExitReport;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to prepare, start or control a machine.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `source` names the operation and the path. It stays in the error chain for `is_storage_full`.
    #[error("{source}")]
    Io {
        #[from]
        source: io::Error,
    },
    #[error("{} was not found", .0.program)]
    ToolNotFound(HostTool),
    #[error("{program} failed: {reason}")]
    ToolFailed { program: String, reason: String },
    #[error("cannot get {resource} from the package manager: {reason}")]
    PackageManager { resource: &'static str, reason: String },
    #[error(transparent)]
    Archive(#[from] ArchiveError),
    #[error("`debian:` images need a Debian or Ubuntu host with apt")]
    AptUnavailable,
    #[error("the kernel {} is unusable: {reason}", path.display())]
    UnusableKernel { path: PathBuf, reason: String },
    #[error("KVM is unavailable: {0}")]
    KvmUnavailable(String),
    #[error("{} cannot be used: {reason}", tool.program)]
    UnusableProgram { tool: HostTool, reason: String },
    #[error("cannot jail the VMM: {0}")]
    JailUnavailable(String),
    #[error("the host backend needs root")]
    NotRoot,
    #[error("cannot create a cgroup for the run: {0}")]
    CgroupUnavailable(String),
    #[error("the guest did not respond within {} s{report}", timeout.as_secs())]
    GuestTimeout { timeout: Duration, report: VmmExitReport },
    #[error("the VM ended unexpectedly{0}")]
    VmExited(VmmExitReport),
    #[error("the sandbox's supervisor failed: {0:?}")]
    Supervisor(String),
    #[error("guest protocol error: {0}")]
    Protocol(String),
    #[error("VMM request `{request}` failed: {reason}")]
    RequestFailed { request: String, reason: String },
}

/// Flattens the variants, so that callers match an I/O error or a missing tool in only one form.
impl From<AssetError> for Error {
    fn from(error: AssetError) -> Self {
        match error {
            AssetError::Io { source } => Self::Io { source },
            AssetError::ToolNotFound(tool) => Self::ToolNotFound(tool),
            AssetError::ToolFailed { program, reason } => Self::ToolFailed { program, reason },
            AssetError::PackageManager { resource, reason } => {
                Self::PackageManager { resource, reason }
            }
            AssetError::Archive(error) => Self::Archive(error),
            AssetError::AptUnavailable => Self::AptUnavailable,
        }
    }
}
