//! The databases that the client owns.

use std::path::PathBuf;
use std::time::Duration;

use alibi_database::{CreateDatabaseRequest, DatabaseLease, DatabaseManager};
use alibi_engine::resolve_seed_path;
use alibi_recorder::RunStore;
use alibi_schemas::manifest::{DatabaseConfig, HumanDuration};
use anyhow::{Context, Result};

use crate::config::ServerConfig;

/// The leases are in the store, so each database expires even if this process is killed.
pub struct ClientDatabases {
    manager: DatabaseManager,
    settings: DatabaseConfig,
    seed_path: Option<PathBuf>,
    owner_id: String,
    max_count: usize,
}

impl ClientDatabases {
    /// Returns `None` if the manifest has no `[database]`.
    pub fn from_config(config: &ServerConfig) -> Result<Option<Self>> {
        let Some(settings) = &config.manifest.policy.manifest().database else { return Ok(None) };
        Ok(Some(Self {
            manager: DatabaseManager::from_store_root(config.home.store.root()),
            settings: settings.clone(),
            seed_path: resolve_seed_path(settings, config.manifest.directory())?,
            owner_id: format!("mcp-{}", RunStore::generate_id()?),
            max_count: config.limits.max_database_count,
        }))
    }

    /// Returns the lease and its lifetime, which is at most the manifest's.
    pub fn create_database(
        &self,
        requested_lifetime: Option<Duration>,
    ) -> Result<(DatabaseLease, Duration)> {
        let lifetime = requested_lifetime.unwrap_or(Duration::MAX).min(self.settings.lifetime.0);
        let lease = self.manager.create(&CreateDatabaseRequest {
            settings: &DatabaseConfig {
                lifetime: HumanDuration(lifetime),
                ..self.settings.clone()
            },
            seed: self.seed_path.as_deref(),
            name: None,
            owner_quota: Some((&self.owner_id, self.max_count)),
            is_process_scoped: false,
        })?;
        Ok((lease, lifetime))
    }

    pub fn list_leases(&self) -> Result<Vec<DatabaseLease>> {
        self.manager.drop_expired()?;
        let mut leases = self.manager.list()?;
        leases.retain(|lease| lease.metadata().owner == self.owner_id);
        Ok(leases)
    }

    pub fn find_lease(&self, id: &str) -> Result<DatabaseLease> {
        self.list_leases()?.into_iter().find(|lease| lease.metadata().id == id).context(
            "you have no database with that id, or it has expired; `create_database` creates one",
        )
    }

    pub fn drop_database(&self, id: &str) -> Result<()> {
        Ok(self.manager.drop_database(self.find_lease(id)?)?)
    }

    /// Drops all of the client's databases. If a drop fails, that database is dropped when its
    /// lease expires.
    pub fn drop_all(&self) {
        let leases = self.list_leases().unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot list the MCP client's databases");
            Vec::new()
        });
        for lease in leases {
            if let Err(error) = self.manager.drop_database(lease) {
                tracing::warn!(%error, "cannot drop a database of the MCP client");
            }
        }
    }
}
