//! The databases that a task creates besides its own, such as test and shadow databases.
//!
//! The server never receives a database name from a task. Each name is hashed into the lease's own
//! namespace, so that no name refers to another task's database, and tasks can use equal names.

use std::collections::HashMap;
use std::sync::Mutex;

use alibi_schemas::database::DATABASE_ALIAS;
use alibi_schemas::error::format_error_chain;
use postgres_protocol::escape::escape_literal;

use crate::client::PostgresClient;
use crate::connection_config::ConnectionConfig;
use crate::error::{Error, Result};
use crate::statement::{DatabaseAction, DatabaseCommand, StatementDenial};
use crate::util::lock_mutex;
use crate::wire::WireMessage;

/// The maximum number of databases that a task can have besides its own.
const MAX_CREATED_DATABASE_COUNT: usize = 64;
const MAX_REMEMBERED_NAME_COUNT: usize = 4096;
/// The server truncates a database name to this length.
const MAX_NAME_BYTES: usize = 63;
/// The number of hexadecimal digits in a lease's id, and in the hash of a name.
const HASH_LENGTH: usize = 16;
/// Clients connect to this database to create another. It is an alias of the task's own.
const MAINTENANCE_DATABASE: &str = "postgres";
const SERVER_RULE: &str = "database.server";
/// `invalid_catalog_name`, after which a client such as Rails or Prisma creates the database.
const SQLSTATE_UNKNOWN_DATABASE: &str = "3D000";
const SQLSTATE_CONNECTION_FAILURE: &str = "08006";
/// The `FROM` and `WHERE` clauses that select the databases of the current role.
pub const OWNED_DATABASES: &str = "FROM pg_database WHERE pg_get_userbyid(datdba) = current_user";
/// The key of an advisory lock, because concurrent updates of one row of `pg_database` fail.
const UPDATE_LOCK_KEY: i64 = 0x616c_6962_695f_6462;

/// A database is created closed, because every role can connect to it until that privilege is revoked.
/// Returns `false` if the task whose own database is in `config` has no database `server_name`.
pub async fn allow_connections(config: &ConnectionConfig, server_name: &str) -> Result<bool> {
    let mut client = PostgresClient::connect(config).await?;
    let query = format!("SELECT datallowconn {OWNED_DATABASES} AND datname = '{server_name}'");
    let Some(is_open) = client.query_value(&query).await? else { return Ok(false) };
    if is_open != "t" {
        let statements = format!(
            "SELECT pg_advisory_xact_lock({UPDATE_LOCK_KEY});
            REVOKE ALL ON DATABASE {server_name} FROM PUBLIC;
            ALTER DATABASE {server_name} ALLOW_CONNECTIONS true"
        );
        client.execute(&statements).await?;
    }
    Ok(true)
}

pub struct DatabaseCatalog {
    /// Connects to the task's own database.
    config: ConnectionConfig,
    /// The task's name for each database that it has requested, by its name on the server.
    requested_names: Mutex<HashMap<String, String>>,
    /// Limits the internal connections that concurrent clients cause to one.
    open_lock: tokio::sync::Mutex<()>,
}

impl DatabaseCatalog {
    pub fn new(config: ConnectionConfig) -> Self {
        Self { config, requested_names: Mutex::default(), open_lock: Default::default() }
    }

    /// Returns the server's name for the database that the task calls `name`. It consists of
    /// lowercase letters, digits and underscores.
    pub fn resolve_name(&self, name: &str) -> Result<String, StatementDenial> {
        let own_name = &self.config.database;
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        if [DATABASE_ALIAS, MAINTENANCE_DATABASE, own_name, ""].contains(&name) {
            return Ok(own_name.clone());
        }
        match name.strip_prefix(&format!("{own_name}_")) {
            // `current_database()` and `pg_database` return the server's names.
            Some(suffix) if is_hash(suffix) => return Ok(name.into()),
            None if name.strip_prefix("alibi_").is_some_and(starts_with_hash) => {
                let action = "use another task's database";
                return Err(StatementDenial::from_forbidden_action(SERVER_RULE, action));
            }
            _ => {}
        }
        Ok(format!("{own_name}_{}", &blake3::hash(name.as_bytes()).to_hex()[..HASH_LENGTH]))
    }

    /// Like [`Self::resolve_name`], for a comparison with a column of the server's catalogs.
    pub fn resolve_catalog_name(&self, name: &str) -> Option<String> {
        let is_built_in = [MAINTENANCE_DATABASE, "template0", "template1", ""].contains(&name);
        self.resolve_name(name).ok().filter(|_| !is_built_in)
    }

    pub fn is_own_database(&self, server_name: &str) -> bool {
        server_name == self.config.database
    }

    /// Returns the server's name for `name`, once that database accepts the task's connections.
    pub async fn open_database(&self, name: &str) -> Result<String, StatementDenial> {
        let server_name = self.resolve_name(name)?;
        if self.is_own_database(&server_name) {
            return Ok(server_name);
        }
        let _open_lock = self.open_lock.lock().await;
        if allow_connections(&self.config, &server_name).await.map_err(convert_error)? {
            return Ok(server_name);
        }
        Err(build_unknown_database_denial(name))
    }

    async fn list_server_names(&self) -> Result<Vec<String>> {
        let mut client = PostgresClient::connect(&self.config).await?;
        let rows = client.query_rows(&format!("SELECT datname {OWNED_DATABASES}")).await?;
        Ok(rows.into_iter().flatten().flatten().collect())
    }

    /// Returns the statement that the server receives for `command`.
    pub async fn build_statement(
        &self,
        DatabaseCommand { name, action }: &DatabaseCommand,
    ) -> Result<String, StatementDenial> {
        let server_name = self.resolve_name(name)?;
        let existing_names = self.list_server_names().await.map_err(convert_error)?;
        let resolve_existing_name = |name: &str| {
            let server_name = self.resolve_name(name)?;
            // An earlier statement of a pipeline may not have been executed yet.
            let is_known = existing_names.contains(&server_name)
                || lock_mutex(&self.requested_names).contains_key(&server_name);
            if is_known { Ok(server_name) } else { Err(build_unknown_database_denial(name)) }
        };
        match action {
            DatabaseAction::Create { template, options } => {
                if existing_names.len() > MAX_CREATED_DATABASE_COUNT
                    && !existing_names.contains(&server_name)
                {
                    let action = format!("create more than {MAX_CREATED_DATABASE_COUNT} databases");
                    return Err(StatementDenial::from_forbidden_action(SERVER_RULE, action));
                }
                let template = template.as_deref().map(resolve_existing_name).transpose()?;
                let mut statement = format!(
                    "CREATE DATABASE {server_name} TEMPLATE {} ENCODING 'UTF8' ALLOW_CONNECTIONS false",
                    template.as_deref().unwrap_or("template0")
                );
                for (option, value) in options {
                    statement += &format!(" {option} = {}", escape_literal(value));
                }
                self.remember_name(server_name, name);
                Ok(statement)
            }
            DatabaseAction::Drop { .. } if self.is_own_database(&server_name) => {
                let action = "drop a database that it has not created";
                Err(StatementDenial::from_forbidden_action(SERVER_RULE, action))
            }
            DatabaseAction::Drop { is_optional, is_forced } => {
                let options = if *is_forced { " WITH (FORCE)" } else { "" };
                Ok(if *is_optional {
                    format!("DROP DATABASE IF EXISTS {server_name}{options}")
                } else {
                    format!("DROP DATABASE {}{options}", resolve_existing_name(name)?)
                })
            }
            DatabaseAction::SetOwner => {
                Ok(format!("ALTER DATABASE {} OWNER TO CURRENT_USER", resolve_existing_name(name)?))
            }
            DatabaseAction::Grant => Ok(format!(
                "GRANT ALL ON DATABASE {} TO CURRENT_USER",
                resolve_existing_name(name)?
            )),
        }
    }

    fn remember_name(&self, server_name: String, name: &str) {
        let mut requested_names = lock_mutex(&self.requested_names);
        if requested_names.len() >= MAX_REMEMBERED_NAME_COUNT {
            requested_names.clear();
        }
        if !self.is_own_database(&server_name) {
            requested_names.insert(server_name, name.into());
        }
    }

    /// Returns the `ErrorResponse` in `message` with the task's name for the database that it quotes.
    pub fn translate_error(&self, message: &WireMessage) -> Option<WireMessage> {
        let body = str::from_utf8(message.body()).ok()?;
        let prefix = format!("{}_", self.config.database);
        let server_name = body[body.find(&prefix)?..].get(..prefix.len() + HASH_LENGTH)?;
        let body = body.replace(server_name, lock_mutex(&self.requested_names).get(server_name)?);
        Some(WireMessage::new(message.tag(), body.as_bytes()))
    }
}

fn is_hash(text: &str) -> bool {
    text.len() == HASH_LENGTH && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn starts_with_hash(text: &str) -> bool {
    text.get(..HASH_LENGTH).is_some_and(is_hash)
}

/// The denial does not depend on whether the server has a database called `name`.
fn build_unknown_database_denial(name: &str) -> StatementDenial {
    let hint = format!("a task can use the database `{DATABASE_ALIAS}`, and those that it creates");
    let message = format!("database \"{name}\" does not exist");
    StatementDenial::new(SERVER_RULE, SQLSTATE_UNKNOWN_DATABASE, message, Some(hint))
}

/// The cause goes only to the log, because it names the server.
fn convert_error(error: Error) -> StatementDenial {
    tracing::warn!(error = %format_error_chain(&error), "cannot query the task's databases");
    let message = "cannot query the task's databases";
    StatementDenial::new("database", SQLSTATE_CONNECTION_FAILURE, message, None)
}
