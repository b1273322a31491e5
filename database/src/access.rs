//! The configuration of a database proxy.

use std::path::PathBuf;

use alibi_schemas::Timestamp;
use alibi_schemas::manifest::StatementLimits;
use serde::{Deserialize, Serialize};

use crate::connection_config::ConnectionConfig;

/// The credentials and limits for one task's database. It does not implement `Debug`, because it
/// contains the role's password.
#[derive(Clone, Serialize, Deserialize)]
pub struct DatabaseAccess {
    #[serde(rename = "login")]
    pub(crate) connection_config: ConnectionConfig,
    #[serde(rename = "bounds")]
    pub limits: StatementLimits,
    pub expires: Timestamp,
}

impl DatabaseAccess {
    /// The server's Unix socket, or `None` for a TCP server.
    pub fn socket_path(&self) -> Option<PathBuf> {
        self.connection_config.socket_path()
    }
}
