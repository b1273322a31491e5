//! A run's database, which exists until the run ends or its lease expires.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use alibi_database::{
    CreateDatabaseRequest, DatabaseAccess, DatabaseLease, DatabaseManager, SavedState,
};
use alibi_policy::resolve_source;
use alibi_recorder::{NewEvent, RunStore};
use alibi_schemas::database::{
    DATABASE_ALIAS, DATABASE_HOST, DATABASE_PORT, DatabaseEvent, DatabaseStep,
};
use alibi_schemas::error::format_error_chain;
use alibi_schemas::manifest::DatabaseConfig;
use alibi_schemas::{EventKind, EventSource};
use tracing::{info, warn};

use crate::clock::read_host_time;
use crate::error::{Error, Result};

/// Dropping it drops the database.
pub struct RunDatabase {
    pub access: DatabaseAccess,
    pub created_event: DatabaseEvent,
    /// The thread that holds the lease. It closes the database when the sender is dropped or the
    /// lease expires, and returns the `closed` event.
    lease_thread: Option<(Sender<()>, JoinHandle<NewEvent>)>,
}

/// Returns the host path of the seed file of `config`, if it has one.
pub fn resolve_seed_path(
    config: &DatabaseConfig,
    manifest_directory: &Path,
) -> Result<Option<PathBuf>> {
    let Some(seed) = &config.seed else { return Ok(None) };
    let path = resolve_source(manifest_directory, seed)?;
    if !path.is_file() {
        return Err(Error::NotCopied {
            path,
            reason: "is the database's `seed`, but is not a file",
        });
    }
    Ok(Some(path))
}

/// Returns the connection variables for the sandbox. The password is a placeholder, which the
/// gateway does not check.
pub fn build_database_variables() -> Result<[(String, String); 6]> {
    let password = alibi_gateway::generate_database_placeholder()?;
    let url = format!(
        "postgresql://{DATABASE_ALIAS}:{password}@{DATABASE_HOST}:{DATABASE_PORT}/{DATABASE_ALIAS}"
    );
    let variables = [
        ("DATABASE_URL", &*url),
        ("PGHOST", DATABASE_HOST),
        ("PGUSER", DATABASE_ALIAS),
        ("PGPASSWORD", &password),
        ("PGDATABASE", DATABASE_ALIAS),
        // The connection to the gateway is local, and Go's lib/pq requires TLS by default.
        ("PGSSLMODE", "disable"),
    ];
    Ok(variables.map(|(name, value)| (name.into(), value.into())))
}

impl RunDatabase {
    /// A `saved_state` replaces the initial content that `config` specifies.
    #[tracing::instrument(name = "create_database", skip_all)]
    pub fn create(
        store: &RunStore,
        config: &DatabaseConfig,
        manifest_directory: &Path,
        saved_state: Option<SavedState>,
    ) -> Result<Self> {
        let manager = DatabaseManager::from_store_root(store.root());
        let seed_path = match saved_state {
            Some(_) => None,
            None => resolve_seed_path(config, manifest_directory)?,
        };
        let request = CreateDatabaseRequest {
            settings: config,
            seed: seed_path.as_deref(),
            name: None,
            owner_quota: None,
            is_process_scoped: true,
        };
        let lease = match saved_state {
            Some(state) => manager.create_from_state(&request, state)?,
            None => manager.create(&request)?,
        };
        let access = lease.access().clone();
        let created_event = DatabaseEvent {
            step: DatabaseStep::Created,
            name: lease.metadata().database_name(),
            digest: lease.read_initial_digest().ok(),
            expires: lease.metadata().expires,
            changes: None,
            error: None,
        };
        info!(name = %created_event.name, "created the database");
        Ok(Self { access, created_event, lease_thread: None }.hold_lease(manager, lease))
    }

    fn hold_lease(mut self, manager: DatabaseManager, lease: DatabaseLease) -> Self {
        let (close_sender, close_receiver) = mpsc::channel();
        let created_event = self.created_event.clone();
        let span = alibi_logging::create_child_span();
        let thread = thread::spawn(move || {
            let _entered = span.enter();
            let _ =
                close_receiver.recv_timeout(created_event.expires.duration_since(read_host_time()));
            let closed_event = close_database(&manager, lease, created_event);
            NewEvent::now(EventSource::Recorder, EventKind::Database(closed_event.into()))
        });
        self.lease_thread = Some((close_sender, thread));
        self
    }

    /// Computes the run's changes and drops the database, unless the lease's expiry has done both.
    /// The first call returns the `closed` event.
    pub fn close(&mut self) -> Option<NewEvent> {
        let (close_sender, thread) = self.lease_thread.take()?;
        drop(close_sender);
        thread.join().ok()
    }
}

impl Drop for RunDatabase {
    fn drop(&mut self) {
        self.close();
    }
}

fn close_database(
    manager: &DatabaseManager,
    lease: DatabaseLease,
    created_event: DatabaseEvent,
) -> DatabaseEvent {
    let mut errors = Vec::new();
    let final_changes = lease.compute_final_changes();
    if let Err(error) = &final_changes {
        errors.push(format!("cannot read the changes: {}", format_error_chain(error)));
    }
    if let Err(error) = manager.drop_database(lease) {
        errors.push(format!("cannot drop the database yet: {}", format_error_chain(&error)));
    }
    if !errors.is_empty() {
        // A server's message can quote SQL, so the details go only into the event.
        warn!(name = %created_event.name, "closing the database failed; see its `database` event");
    }
    let (digest, changes) = final_changes.ok().unzip();
    DatabaseEvent {
        step: DatabaseStep::Closed,
        digest,
        changes,
        error: (!errors.is_empty()).then(|| errors.join("; ")),
        ..created_event
    }
}
