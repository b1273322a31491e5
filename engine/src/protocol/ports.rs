//! The requests that change or list a live run's published ports.

use alibi_schemas::PortMapping;
use serde::{Deserialize, Serialize};

/// The maximum number of published ports of one run.
pub const MAX_PUBLISHED_PORT_COUNT: usize = 256;

/// A request applies to all of its ports or to none.
#[derive(Serialize, Deserialize)]
pub enum PortRequest {
    Publish(Vec<PortMapping>),
    /// Has the host ports.
    Unpublish(Vec<u16>),
    List,
}

/// The ports that the request applied to, with the host ports that were selected.
pub type PortResponse = Result<Vec<PortMapping>, PortError>;

#[derive(Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum PortError {
    #[error("cannot publish on the host's port {0}: it is already in use")]
    InUse(u16),
    #[error("cannot publish on the host's port {0}: permission denied")]
    Privileged(u16),
    #[error("cannot publish on the host's port {host_port}: {reason}")]
    Listen { host_port: u16, reason: String },
    #[error("the host's port {0} is given twice")]
    Duplicate(u16),
    #[error("the host's port {} is already published by this run, to its port {}", .0.host_port, .0.port)]
    AlreadyPublished(PortMapping),
    #[error("the host's port {0} is not published by this run")]
    NotPublished(u16),
    #[error("a run can publish at most {MAX_PUBLISHED_PORT_COUNT} ports")]
    TooMany,
}
