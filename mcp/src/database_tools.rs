//! The database tools. The model reads the doc comments on their arguments.

use std::num::NonZeroU32;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client_state::ClientState;
use crate::tool::{ContinuePredicate, ToolDefinition, ToolRequest, seconds_to_duration};

pub fn list_definitions() -> Vec<ToolDefinition> {
    vec![
        CreateDatabaseRequest::build_definition(),
        QueryDatabaseRequest::build_definition(),
        DigestDatabaseRequest::build_definition(),
        DiffDatabaseRequest::build_definition(),
        ListDatabasesRequest::build_definition(),
        DropDatabaseRequest::build_definition(),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CreateDatabaseRequest {
    /// The database is dropped after this many seconds. The default and maximum is the manifest's `lifetime`.
    lifetime_seconds: Option<NonZeroU32>,
}

impl ToolRequest for CreateDatabaseRequest {
    const NAME: &str = "create_database";
    const DESCRIPTION: &str = "Create a temporary PostgreSQL database with the manifest's schema and seed data, and return its id.";

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        let (lease, lifetime) =
            state.databases()?.create_database(self.lifetime_seconds.map(seconds_to_duration))?;
        Ok(json!({
            "database": lease.metadata().id,
            "digest": lease.read_initial_digest()?,
            "lifetime_seconds": lifetime.as_secs(),
        }))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct QueryDatabaseRequest {
    /// The id from `create_database`.
    database: String,
    /// Several statements run in one transaction. Session state does not persist between calls.
    sql: String,
}

impl ToolRequest for QueryDatabaseRequest {
    const NAME: &str = "query_database";
    const DESCRIPTION: &str = "Run SQL, and return each statement's rows and command tag. A result over the size limit is an error, so use LIMIT.";
    const REDACTS_RESULT: bool = false;

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        let lease = state.databases()?.find_lease(&self.database)?;
        Ok(json!({"answers": lease.query(&self.sql, state.config.limits.max_output_bytes)?}))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DigestDatabaseRequest {
    /// The id from `create_database`.
    database: String,
}

impl ToolRequest for DigestDatabaseRequest {
    const NAME: &str = "digest_database";
    const DESCRIPTION: &str =
        "Return a hash of a database's schema. Databases with the same schema have the same hash.";
    const IS_READ_ONLY: bool = true;

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        let lease = state.databases()?.find_lease(&self.database)?;
        Ok(json!({"digest": lease.compute_schema_digest()?}))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DiffDatabaseRequest {
    /// The id from `create_database`.
    database: String,
}

impl ToolRequest for DiffDatabaseRequest {
    const NAME: &str = "diff_database";
    const DESCRIPTION: &str = "Return the changes to a database's schema, and to each table's rows, since it was created.";
    const IS_READ_ONLY: bool = true;

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        let (digest, changes) = state.databases()?.find_lease(&self.database)?.compute_changes()?;
        let mut total_bytes = 0;
        let (included_lines, omitted_lines): (Vec<_>, Vec<_>) =
            changes.format_lines().partition(|line| {
                total_bytes += line.len() as u64;
                total_bytes <= state.config.limits.max_output_bytes
            });
        Ok(
            json!({"digest": digest, "changes": included_lines, "omitted_changes": omitted_lines.len()}),
        )
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListDatabasesRequest {}

impl ToolRequest for ListDatabasesRequest {
    const NAME: &str = "list_databases";
    const DESCRIPTION: &str = "List your databases, with their expiry times.";
    const IS_READ_ONLY: bool = true;

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        let mut databases = Vec::new();
        for lease in state.databases()?.list_leases()? {
            databases.push(
                json!({"database": lease.metadata().id, "expires": lease.metadata().expires}),
            );
        }
        Ok(json!({"databases": databases}))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DropDatabaseRequest {
    /// The id from `create_database`.
    database: String,
}

impl ToolRequest for DropDatabaseRequest {
    const NAME: &str = "drop_database";
    const DESCRIPTION: &str = "Drop a database that you created.";

    fn handle_request(self, state: &ClientState, _: ContinuePredicate<'_>) -> Result<Value> {
        state.databases()?.drop_database(&self.database)?;
        Ok(json!({"dropped": self.database}))
    }
}
