use std::io;

use crate::debian::ArchiveError;
use crate::host_tool::HostTool;

pub type Result<T, E = AssetError> = std::result::Result<T, E>;

/// A failure of the host's files, tools or package sources while building an asset.
#[derive(Debug, thiserror::Error)]
pub enum AssetError {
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
}
