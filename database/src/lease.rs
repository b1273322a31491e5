//! One database and its role. The lease file is written before either is created, and deleted after
//! both are dropped, so a later command can always find and clean them up.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use alibi_schemas::Timestamp;
use alibi_schemas::database::DatabaseChanges;
use alibi_schemas::error::IoContext;
use alibi_schemas::manifest::StatementKind;
use postgres_protocol::escape::escape_literal;
use postgres_protocol::password::scram_sha_256;
use serde::{Deserialize, Serialize};

use crate::access::DatabaseAccess;
use crate::client::PostgresClient;
use crate::connection_config::ConnectionConfig;
use crate::error::{Error, Result};
use crate::files::{write_locked_file, write_locked_json};
use crate::local_server::LocalServer;
use crate::snapshot::DatabaseSnapshot;
use crate::util::{block_on, generate_password, get_current_time};

pub(crate) const LEASE_FILE_EXTENSION: &str = "lease";
/// Connections in addition to the task's, for size checks, session termination and snapshots.
const INTERNAL_CONNECTION_COUNT: u32 = 8;
const RECOVERY_PASSWORD_LIFETIME: Duration = Duration::from_secs(30);

/// The fields of a lease that contain no secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaseMetadata {
    /// Random hexadecimal digits.
    pub id: String,
    pub name: Option<String>,
    /// The client whose quota the database counts against.
    pub owner: String,
    /// The environment variable with the server's admin URL, or `None` for the local server.
    pub server: Option<String>,
    pub created: Timestamp,
    pub expires: Timestamp,
}

impl LeaseMetadata {
    /// The lease's name, or else its id.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.id)
    }

    /// The name of both the database and its role on the server.
    pub fn database_name(&self) -> String {
        format!("alibi_{}", self.id)
    }

    pub fn has_expired(&self) -> bool {
        get_current_time() >= self.expires
    }
}

/// The content of a lease file.
#[derive(Serialize, Deserialize)]
pub(crate) struct LeaseRecord {
    #[serde(rename = "terms")]
    pub metadata: LeaseMetadata,
    pub access: DatabaseAccess,
    /// A random comment on the role, which only an admin can set. It proves that alibi created it.
    #[serde(rename = "mark")]
    pub role_comment: String,
    /// The lease ends when no process has its file locked. This is always true during creation.
    #[serde(rename = "ends_with_holder")]
    pub is_process_scoped: bool,
}

/// A handle to one task's database and role.
pub struct DatabaseLease {
    pub(crate) record: LeaseRecord,
    pub(crate) path: PathBuf,
    /// Held during creation, and by a run for its lifetime.
    pub(crate) file_lock: Option<File>,
}

impl DatabaseLease {
    pub fn metadata(&self) -> &LeaseMetadata {
        &self.record.metadata
    }

    /// The configuration for a [`DatabaseProxy`](crate::DatabaseProxy).
    pub fn access(&self) -> &DatabaseAccess {
        &self.record.access
    }

    pub(crate) fn connection_config(&self) -> &ConnectionConfig {
        &self.record.access.connection_config
    }

    pub(crate) fn save_record(&mut self) -> Result<()> {
        self.file_lock = Some(write_locked_json(&self.path, &self.record)?);
        Ok(())
    }

    /// Returns whether this process or another has the lease file locked.
    pub fn is_locked(&self) -> bool {
        self.file_lock.is_some()
            || File::open(&self.path).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Returns whether the database should be dropped.
    pub(crate) fn has_ended(&self) -> bool {
        !self.is_locked() && (self.record.is_process_scoped || self.metadata().has_expired())
    }

    pub(crate) fn check_not_expired(&self) -> Result<()> {
        if self.metadata().has_expired() {
            return Err(Error::Expired(self.metadata().label().into()));
        }
        Ok(())
    }

    /// Returns `None` if the database was on a local server that no longer runs.
    async fn connect_as_admin(&self) -> Result<Option<PostgresClient>> {
        let is_same_server = |admin_config: &ConnectionConfig| {
            admin_config.format_host_port() == self.connection_config().format_host_port()
        };
        let admin_config = if let Some(variable) = &self.metadata().server {
            let admin_config = ConnectionConfig::from_variable(variable)?;
            if !is_same_server(&admin_config) {
                return Err(Error::ServerMismatch(variable.clone()));
            }
            admin_config
        } else {
            match LocalServer::find_server(&self.path.with_file_name(""))? {
                Some(server) if server.is_running() && is_same_server(&server.admin_config()) => {
                    server.admin_config()
                }
                _ => return Ok(None),
            }
        };
        PostgresClient::connect(&admin_config).await.map(Some)
    }

    /// Like [`Self::connect_as_admin`], but also returns `None` unless this lease created the role.
    async fn connect_if_role_is_owned(&self) -> Result<Option<PostgresClient>> {
        let Some(mut admin) = self.connect_as_admin().await? else { return Ok(None) };
        let name = self.metadata().database_name();
        let comment_query = format!(
            "SELECT shobj_description(oid, 'pg_authid') FROM pg_roles WHERE rolname = '{name}'"
        );
        let role_comment = admin.query_value(&comment_query).await?;
        Ok((role_comment.as_ref() == Some(&self.record.role_comment)).then_some(admin))
    }

    pub(crate) async fn create_role_and_database(&self, admin: &mut PostgresClient) -> Result<()> {
        let name = self.metadata().database_name();
        let access = self.access();
        // The factor of 2 allows for closed sessions whose backend process has not exited yet.
        let connection_limit = 2 * access.limits.connections + INTERNAL_CONNECTION_COUNT;
        let verifier = format_password_verifier(&access.connection_config.password);
        let expiry = format_timestamp_literal(access.expires);
        let comment = escape_literal(&self.record.role_comment);
        // `CREATE DATABASE` cannot run inside a function, so the proxy sees each use of this.
        let can_create = access.limits.allow.contains(&StatementKind::Schema);
        let create_privilege = if can_create { "CREATEDB" } else { "NOCREATEDB" };
        let create_role = format!(
            "CREATE ROLE {name} LOGIN NOSUPERUSER {create_privilege} NOCREATEROLE NOREPLICATION NOBYPASSRLS
                CONNECTION LIMIT {connection_limit} PASSWORD {verifier} VALID UNTIL {expiry};
            COMMENT ON ROLE {name} IS {comment};
            GRANT {name} TO CURRENT_USER"
        );
        admin.execute(&create_role).await?;
        let create_database =
            format!("CREATE DATABASE {name} OWNER {name} TEMPLATE template0 ENCODING 'UTF8'");
        admin.execute(&create_database).await?;
        admin.execute(&format!("REVOKE ALL ON DATABASE {name} FROM PUBLIC")).await
    }

    /// Drops the role only if it has the lease's comment, and the databases that it owns.
    pub(crate) async fn drop_role_and_database(&self) -> Result<()> {
        let Some(mut admin) = self.connect_if_role_is_owned().await? else { return Ok(()) };
        let name = self.metadata().database_name();
        admin.execute(&format!("ALTER ROLE {name} NOLOGIN")).await?;
        let ownership_query = format!(
            "SELECT quote_ident(datname) FROM pg_database WHERE pg_get_userbyid(datdba) = '{name}' ORDER BY datname"
        );
        // The query is repeated, because a session can create a database until it is terminated.
        while let Some(database) = admin.query_value(&ownership_query).await? {
            // The role can mark its database as a template, which PostgreSQL does not drop.
            let clear_template = format!("ALTER DATABASE {database} IS_TEMPLATE false");
            if let Err(error) = admin.execute(&clear_template).await {
                tracing::warn!(role = %name, %error, "cannot clear a database's template flag");
                // After an interrupted `DROP DATABASE`, that error closes the connection.
                let Some(client) = self.connect_as_admin().await? else { return Ok(()) };
                admin = client;
            }
            admin.execute(&format!("DROP DATABASE IF EXISTS {database} WITH (FORCE)")).await?;
        }
        admin.execute(&format!("DROP ROLE IF EXISTS {name}")).await
    }

    /// The file with the snapshot from the database's creation.
    pub(crate) fn baseline_path(&self) -> PathBuf {
        self.path.with_extension("baseline")
    }

    pub(crate) fn write_baseline(&self, snapshot: &DatabaseSnapshot) -> Result<()> {
        let path = self.baseline_path();
        let bytes = postcard::to_stdvec(snapshot).map_err(io::Error::other);
        write_locked_file(&path, &bytes.with_path("serialize", &path).map_err(Error::Io)?).map(drop)
    }

    fn read_baseline(&self) -> Result<DatabaseSnapshot> {
        let path = self.baseline_path();
        let bytes = fs_err::read(&path).map_err(Error::Io)?;
        postcard::from_bytes(&bytes)
            .map_err(io::Error::other)
            .with_path("parse", &path)
            .map_err(Error::Io)
    }

    /// Returns the digest of the schema at the database's creation.
    pub fn read_initial_digest(&self) -> Result<String> {
        Ok(self.read_baseline()?.compute_schema_digest())
    }

    /// Returns the digest of the current schema. On one PostgreSQL version, equal schemas have equal
    /// digests.
    pub fn compute_schema_digest(&self) -> Result<String> {
        self.check_not_expired()?;
        block_on(async {
            let mut client = PostgresClient::connect(self.connection_config()).await?;
            Ok(DatabaseSnapshot::read_schema(&mut client).await?.compute_schema_digest())
        })
    }

    /// Returns the current schema digest, and the changes since the database's creation.
    pub fn compute_changes(&self) -> Result<(String, DatabaseChanges)> {
        self.check_not_expired()?;
        block_on(async {
            let client = PostgresClient::connect(self.connection_config()).await?;
            self.compare_with_baseline(client).await
        })
    }

    /// Like [`Self::compute_changes`], for the end of the task. It first terminates the task's
    /// sessions, and also works after the lease has expired.
    pub fn compute_final_changes(&self) -> Result<(String, DatabaseChanges)> {
        block_on(async {
            let mut client = match PostgresClient::connect(self.connection_config()).await {
                Ok(client) => client,
                Err(error) => {
                    tracing::debug!(%error, "restoring the role's login to read the final state");
                    PostgresClient::connect(&self.restore_role_login().await?.ok_or(error)?).await?
                }
            };
            client.terminate_other_sessions().await?;
            self.compare_with_baseline(client).await
        })
    }

    /// Gives a role that has expired, or has revoked its own access, a temporary password that only
    /// this process knows.
    async fn restore_role_login(&self) -> Result<Option<ConnectionConfig>> {
        let Some(mut admin) = self.connect_if_role_is_owned().await? else { return Ok(None) };
        let name = self.metadata().database_name();
        let password = generate_password()?;
        let verifier = format_password_verifier(&password);
        let expiry =
            format_timestamp_literal(get_current_time().saturating_add(RECOVERY_PASSWORD_LIFETIME));
        let statements = format!(
            "ALTER ROLE {name} CONNECTION LIMIT -1 PASSWORD {verifier} VALID UNTIL {expiry};
            ALTER DATABASE {name} ALLOW_CONNECTIONS true CONNECTION LIMIT -1;
            GRANT CONNECT ON DATABASE {name} TO {name}"
        );
        admin.execute(&statements).await?;
        Ok(Some(ConnectionConfig { password, ..self.connection_config().clone() }))
    }

    async fn compare_with_baseline(
        &self,
        mut client: PostgresClient,
    ) -> Result<(String, DatabaseChanges)> {
        let baseline = self.read_baseline()?;
        let current = DatabaseSnapshot::read_schema_and_rows(&mut client, Some(&baseline)).await?;
        Ok((current.compute_schema_digest(), baseline.compute_changes(&current)))
    }
}

fn format_timestamp_literal(time: Timestamp) -> String {
    escape_literal(&time.to_utc().to_rfc3339())
}

/// Returns the SCRAM verifier of `password` as an SQL literal.
fn format_password_verifier(password: &str) -> String {
    escape_literal(&scram_sha_256(password.as_bytes()))
}
