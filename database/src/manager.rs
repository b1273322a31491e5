//! Creates, lists and drops the databases of one store.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use alibi_schemas::error::{IoContext, format_error_chain};
use alibi_schemas::manifest::{DatabaseConfig, StatementKind};

use crate::access::DatabaseAccess;
use crate::client::PostgresClient;
use crate::connection_config::ConnectionConfig;
use crate::error::{Error, Result};
use crate::files::read_json;
use crate::history::SavedState;
use crate::lease::{DatabaseLease, LEASE_FILE_EXTENSION, LeaseMetadata, LeaseRecord};
use crate::local_server::LocalServer;
use crate::programs::{DumpContent, dump_database};
use crate::script::execute_script;
use crate::snapshot::DatabaseSnapshot;
use crate::util::{block_on, generate_password, generate_random_hex, get_current_time};

const DEFAULT_QUOTA: usize = 32;
const DEFAULT_OWNER: &str = "user";
const MIN_SERVER_MAJOR_VERSION: u32 = 13;
/// Delays the next attempt to drop a database, so an unreachable server does not slow every command.
const DROP_RETRY_DELAY: Duration = Duration::from_mins(1);
const DUMP_LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// The databases of one store.
#[derive(Clone, Debug)]
pub struct DatabaseManager {
    lease_directory: PathBuf,
}

/// The parameters of [`DatabaseManager::create`].
pub struct CreateDatabaseRequest<'a> {
    /// `settings.seed` is ignored in favour of `seed`.
    pub settings: &'a DatabaseConfig,
    /// The path of an SQL script that initializes the database.
    pub seed: Option<&'a Path>,
    pub name: Option<String>,
    /// An owner name and its maximum database count. The store's quota applies in addition.
    pub owner_quota: Option<(&'a str, usize)>,
    /// Whether the lease also ends when this process exits, and not only at its expiry.
    pub is_process_scoped: bool,
}

/// An SQL script that initializes a new database.
struct InitScript {
    /// Identifies the script in error messages.
    name: String,
    file: File,
}

impl DatabaseManager {
    pub fn from_store_root(store_root: &Path) -> Self {
        Self { lease_directory: store_root.join("databases") }
    }

    fn lock_directory(&self) -> Result<File> {
        let open_and_lock = || -> io::Result<File> {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.lease_directory)?;
            let directory = File::open(&self.lease_directory)?;
            directory.lock()?;
            Ok(directory)
        };
        open_and_lock().with_path("lock", &self.lease_directory).map_err(Error::Io)
    }

    /// Returns all leases, oldest first, including ended ones whose database is not dropped yet.
    pub fn list(&self) -> Result<Vec<DatabaseLease>> {
        let entries = match fs_err::read_dir(&self.lease_directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            result => result.map_err(Error::Io)?,
        };
        let mut leases = Vec::new();
        for entry in entries.flatten() {
            let path = entry.path();
            if path.extension().is_some_and(|extension| extension == LEASE_FILE_EXTENSION)
                && let Some(record) = read_json(&path)?
            {
                leases.push(DatabaseLease { record, path, file_lock: None });
            }
        }
        leases.sort_by_key(|lease| lease.metadata().created);
        Ok(leases)
    }

    /// Finds a lease by `label`, which is its name, a unique prefix of its id, or `last`.
    pub fn find(&self, label: &str) -> Result<DatabaseLease> {
        let mut leases = self.list()?;
        let has_name = |lease: &DatabaseLease| lease.metadata().name.as_deref() == Some(label);
        if leases.iter().any(has_name) {
            leases.retain(has_name);
        } else if label != "last" {
            leases.retain(|lease| !label.is_empty() && lease.metadata().id.starts_with(label));
        }
        match leases.pop() {
            Some(lease) if label == "last" || leases.is_empty() => Ok(lease),
            _ => Err(Error::NotFound(label.into())),
        }
    }

    /// Creates and initializes a database and its role. After a failure, both are dropped again.
    pub fn create(&self, request: &CreateDatabaseRequest<'_>) -> Result<DatabaseLease> {
        self.create_with_content(request, self.collect_init_scripts(request)?, None)
    }

    /// Like [`Self::create`], but `state` replaces the template, the schema and the seed of `request`.
    pub fn create_from_state(
        &self,
        request: &CreateDatabaseRequest<'_>,
        state: SavedState,
    ) -> Result<DatabaseLease> {
        self.create_with_content(request, Vec::new(), Some(state))
    }

    #[tracing::instrument(name = "create_database", skip_all)]
    fn create_with_content(
        &self,
        request: &CreateDatabaseRequest<'_>,
        scripts: Vec<InitScript>,
        state: Option<SavedState>,
    ) -> Result<DatabaseLease> {
        let (mut lease, admin_config) = self.reserve_lease(request)?;
        let mut is_server_modified = false;
        let result = block_on(async {
            let mut admin = PostgresClient::connect(&admin_config).await?;
            check_server_version(&admin.server_version)?;
            lease.record.access.connection_config.pinned_address = admin.peer_address;
            is_server_modified = true;
            lease.create_role_and_database(&mut admin).await?;
            let snapshot = initialize_database(&lease, scripts, state).await?;
            lease.write_baseline(&snapshot)?;
            lease.record.is_process_scoped = request.is_process_scoped;
            lease.save_record()
        });
        let database_name = lease.metadata().database_name();
        if let Err(error) = result {
            let cleanup_result = if is_server_modified {
                self.drop_database(lease)
            } else {
                self.remove_lease_files(&lease)
            };
            // The lease file then remains, and `drop_expired` retries.
            if let Err(cleanup_error) = cleanup_result {
                let error = format_error_chain(&cleanup_error);
                tracing::warn!(database = %database_name, %error, "cannot drop an incomplete database");
            }
            return Err(error);
        }
        if !request.is_process_scoped {
            lease.file_lock = None;
        }
        tracing::info!(database = %database_name, server = %admin_config.format_host_port(), "created a database");
        Ok(lease)
    }

    /// Returns the scripts in execution order.
    fn collect_init_scripts(&self, request: &CreateDatabaseRequest<'_>) -> Result<Vec<InitScript>> {
        let settings = request.settings;
        let mut scripts = Vec::new();
        if let Some(template) = &settings.template {
            // `CREATE DATABASE … TEMPLATE` would keep the objects' owners, and with them the
            // privileges of SECURITY DEFINER functions.
            let source = self.find_template(template, settings.server.as_deref())?;
            let file = dump_database(&source, DumpContent::SchemaAndRows, DUMP_LOCK_TIMEOUT, None)?;
            scripts.push(InitScript { name: format!("the dump of {template}"), file });
        }
        if let Some(variable) = &settings.schema_from {
            let source = ConnectionConfig::from_variable(variable)?;
            let file = dump_database(&source, DumpContent::SchemaOnly, DUMP_LOCK_TIMEOUT, None)?;
            scripts.push(InitScript { name: format!("the schema in {variable}"), file });
        }
        if let Some(seed_path) = request.seed {
            let file = alibi_input::open_file(seed_path)
                .with_path("read", seed_path)
                .map_err(Error::Io)?;
            scripts.push(InitScript { name: seed_path.display().to_string(), file });
        }
        Ok(scripts)
    }

    /// Prefers a database of this store to one with the same name on the server in `server_variable`.
    fn find_template(
        &self,
        template: &str,
        server_variable: Option<&str>,
    ) -> Result<ConnectionConfig> {
        for lease in self.list()? {
            if lease.metadata().label() == template && !lease.record.is_process_scoped {
                return Ok(lease.connection_config().clone());
            }
        }
        let variable = server_variable.ok_or_else(|| Error::NotFound(template.into()))?;
        Ok(ConnectionConfig {
            database: template.into(),
            ..ConnectionConfig::from_variable(variable)?
        })
    }

    /// Checks the quotas, starts the local server if needed, and writes the lease file. Returns the
    /// lease and the admin's connection settings.
    fn reserve_lease(
        &self,
        request: &CreateDatabaseRequest<'_>,
    ) -> Result<(DatabaseLease, ConnectionConfig)> {
        let _directory_lock = self.lock_directory()?;
        self.check_name_and_quotas(request)?;
        let settings = request.settings;
        let admin_config = match &settings.server {
            Some(variable) => ConnectionConfig::from_variable(variable)?,
            None => LocalServer::ensure_running(&self.lease_directory)?.admin_config(),
        };
        let creation_time = get_current_time();
        let expires = creation_time.saturating_add(settings.lifetime.0);
        let metadata = LeaseMetadata {
            id: generate_random_hex::<8>()?,
            name: request.name.clone(),
            owner: request.owner_quota.map_or(DEFAULT_OWNER, |(owner, _)| owner).into(),
            server: settings.server.clone(),
            created: creation_time,
            expires,
        };
        let connection_config = ConnectionConfig {
            user: metadata.database_name(),
            database: metadata.database_name(),
            password: generate_password()?,
            ..admin_config.clone()
        };
        let mut lease = DatabaseLease {
            path: self.lease_directory.join(&metadata.id).with_extension(LEASE_FILE_EXTENSION),
            record: LeaseRecord {
                metadata,
                access: DatabaseAccess {
                    connection_config,
                    limits: settings.statement_limits(),
                    expires,
                },
                role_comment: format!(
                    "temporary role created by alibi: {}",
                    generate_random_hex::<16>()?
                ),
                is_process_scoped: true,
            },
            file_lock: None,
        };
        lease.save_record()?;
        Ok((lease, admin_config))
    }

    fn check_name_and_quotas(&self, request: &CreateDatabaseRequest<'_>) -> Result<()> {
        let mut active_leases = self.list()?;
        active_leases.retain(|lease| !lease.has_ended());
        if let Some(name) = &request.name
            && active_leases.iter().any(|lease| lease.metadata().label() == name)
        {
            return Err(Error::DuplicateName(name.clone()));
        }
        let store_quota = std::env::var("ALIBI_DATABASE_QUOTA")
            .ok()
            .and_then(|quota| quota.parse().ok())
            .unwrap_or(DEFAULT_QUOTA);
        if active_leases.len() >= store_quota {
            return Err(Error::QuotaExceeded(store_quota));
        }
        let (owner, owner_quota) = request.owner_quota.unwrap_or((DEFAULT_OWNER, store_quota));
        let owned_count =
            active_leases.iter().filter(|lease| lease.metadata().owner == owner).count();
        if owned_count >= owner_quota {
            return Err(Error::QuotaExceeded(owner_quota));
        }
        Ok(())
    }

    /// Drops the database and role of `lease`. After a failure, [`Self::drop_expired`] retries once
    /// the lease has ended.
    pub fn drop_database(&self, lease: DatabaseLease) -> Result<()> {
        if lease.file_lock.is_none() && lease.is_locked() {
            return Err(Error::InUse(lease.metadata().label().into()));
        }
        block_on(lease.drop_role_and_database())?;
        tracing::info!(database = %lease.metadata().database_name(), "dropped a database");
        self.remove_lease_files(&lease)
    }

    fn remove_lease_files(&self, lease: &DatabaseLease) -> Result<()> {
        let _directory_lock = self.lock_directory()?;
        for path in [&lease.baseline_path(), &lease.path] {
            if let Err(error) = fs_err::remove_file(path)
                && error.kind() != ErrorKind::NotFound
            {
                return Err(Error::Io(error));
            }
        }
        self.stop_unused_server()
    }

    fn stop_unused_server(&self) -> Result<()> {
        if let Some(server) = LocalServer::find_server(&self.lease_directory)?
            && self.list()?.iter().all(|lease| lease.metadata().server.is_some())
        {
            server.remove_server(&self.lease_directory)?;
        }
        Ok(())
    }

    /// Drops each database that has expired or whose run process has exited. Returns the failures.
    pub fn drop_expired(&self) -> Result<Vec<(LeaseMetadata, Error)>> {
        let leases = self.list()?;
        if leases.is_empty() && LocalServer::find_server(&self.lease_directory)?.is_some() {
            let _directory_lock = self.lock_directory()?;
            self.stop_unused_server()?;
        }
        let mut failures = Vec::new();
        for mut lease in leases.into_iter().filter(DatabaseLease::has_ended) {
            // Since the listing, another process may have finished creating the database and
            // unlocked its lease.
            let Some(record) = read_json(&lease.path)? else { continue };
            lease.record = record;
            if !lease.has_ended() || is_retry_delayed(&lease.path) {
                continue;
            }
            let metadata = lease.metadata().clone();
            let lease_path = lease.path.clone();
            let Err(error) = self.drop_database(lease) else { continue };
            if matches!(error, Error::Unreachable { .. }) {
                delay_retry(&lease_path);
            }
            // If the file is missing, a concurrent command has dropped the database.
            if lease_path.exists() {
                failures.push((metadata, error));
            }
        }
        Ok(failures)
    }
}

/// Stores the time of the next attempt as the modification time of `lease_path`.
fn delay_retry(lease_path: &Path) {
    let retry_time = SystemTime::now() + DROP_RETRY_DELAY;
    if let Err(error) = File::open(lease_path).and_then(|file| file.set_modified(retry_time)) {
        tracing::warn!(path = %lease_path.display(), %error, "cannot store the retry time");
    }
}

fn is_retry_delayed(lease_path: &Path) -> bool {
    fs_err::metadata(lease_path)
        .and_then(|metadata| metadata.modified())
        .is_ok_and(|retry_time| retry_time > SystemTime::now())
}

fn check_server_version(version: &str) -> Result<()> {
    let major_version =
        version.split(['.', ' ']).next().and_then(|major| major.parse::<u32>().ok());
    if major_version.is_some_and(|major| major < MIN_SERVER_MAJOR_VERSION) {
        return Err(Error::UnsupportedVersion(version.into()));
    }
    Ok(())
}

/// Executes `scripts`, revokes the privileges that the lease does not allow, and returns the baseline.
async fn initialize_database(
    lease: &DatabaseLease,
    scripts: Vec<InitScript>,
    state: Option<SavedState>,
) -> Result<DatabaseSnapshot> {
    let allowed_kinds = &lease.access().limits.allow;
    if scripts.is_empty() && state.is_none() && allowed_kinds.contains(&StatementKind::Schema) {
        return DatabaseSnapshot::create_empty();
    }
    let config = lease.connection_config();
    if let Some(state) = state {
        state.restore_databases(config).await?;
    }
    for InitScript { name, file } in scripts {
        tracing::debug!(script = %name, "executing an initialization script");
        let mut client = PostgresClient::connect_with_search_path(config, "public").await?;
        execute_script(&mut client, &name, file, None).await?;
    }
    let mut client = PostgresClient::connect(config).await?;
    revoke_privileges(&mut client, &lease.metadata().database_name(), allowed_kinds).await?;
    DatabaseSnapshot::read_schema_and_rows(&mut client, None).await
}

async fn revoke_privileges(
    client: &mut PostgresClient,
    role: &str,
    allowed_kinds: &[StatementKind],
) -> Result<()> {
    const OWNED_SCHEMAS_QUERY: &str = "SELECT string_agg(quote_ident(nspname), ', ') FROM pg_namespace
        WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' AND pg_has_role(nspowner, 'USAGE')";
    let can_write = allowed_kinds.contains(&StatementKind::Write);
    let can_change_schema = allowed_kinds.contains(&StatementKind::Schema);
    if let Some(schemas) = client.query_value(OWNED_SCHEMAS_QUERY).await? {
        if !can_write {
            let revoke = format!(
                "REVOKE INSERT, UPDATE, DELETE, TRUNCATE ON ALL TABLES IN SCHEMA {schemas} FROM {role}"
            );
            client.execute(&revoke).await?;
        }
        if !can_change_schema {
            // `pg_database_owner` exists since PostgreSQL 14.
            let owner_role =
                if client.server_version.starts_with("13") { "" } else { ", pg_database_owner" };
            let revoke =
                format!("REVOKE CREATE ON SCHEMA {schemas} FROM {role}, PUBLIC{owner_role}");
            client.execute(&revoke).await?;
        }
    }
    if !can_change_schema {
        client.execute(&format!("REVOKE CREATE, TEMPORARY ON DATABASE {role} FROM {role}")).await?;
    }
    Ok(())
}
