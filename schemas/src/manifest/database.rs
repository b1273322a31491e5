//! The manifest's `[database]` table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HumanDuration, HumanSize, RelativePath};
use crate::named_enum;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(rename = "Database")]
pub struct DatabaseConfig {
    /// The time after which the database is dropped, even if the run has not ended. The default is
    /// 1h.
    pub lifetime: HumanDuration,
    /// The host environment variable with a server's admin URL. By default alibi starts a local
    /// server.
    pub server: Option<String>,
    /// The database whose schema and rows are copied: one from `alibi db`, or one on `server`.
    pub template: Option<String>,
    /// The host environment variable with the URL of a database whose schema is copied.
    pub schema_from: Option<String>,
    /// An SQL file that is executed after creation, relative to the manifest's directory.
    pub seed: Option<RelativePath>,
    /// The allowed statement kinds. The default is all but `dynamic`.
    pub allow: Vec<StatementKind>,
    /// The maximum size of one query's text. The default is 1MiB.
    pub statement_size: HumanSize,
    /// The timeout of one statement. The default is 5m.
    pub statement_time: HumanDuration,
    /// The maximum number of rows that one statement may return. The default is 1000000.
    pub rows: u64,
    /// The maximum number of bytes that one statement may return. The default is 256MiB.
    pub bytes: HumanSize,
    /// The maximum number of concurrent connections. The default is 20.
    pub connections: u32,
    /// The size above which the database is closed. The default is 1GiB.
    pub size: HumanSize,
}

impl Default for DatabaseConfig {
    fn default() -> Self {
        Self {
            lifetime: HumanDuration(std::time::Duration::from_hours(1)),
            server: None,
            template: None,
            schema_from: None,
            seed: None,
            allow: vec![StatementKind::Read, StatementKind::Write, StatementKind::Schema],
            statement_size: HumanSize(1 << 20),
            statement_time: HumanDuration(std::time::Duration::from_mins(5)),
            rows: 1_000_000,
            bytes: HumanSize(256 << 20),
            connections: 20,
            size: HumanSize(1 << 30),
        }
    }
}

named_enum! {
    StatementKind {
        /// `SELECT`, `COPY … TO STDOUT`, and cursors.
        0 Read = "read",
        /// `INSERT`, `UPDATE`, `DELETE`, `MERGE`, `TRUNCATE`, `COPY … FROM STDIN`, `CALL`.
        1 Write = "write",
        /// `CREATE`, `ALTER`, `DROP` and `GRANT`, within the database.
        2 Schema = "schema",
        /// Code that builds statements from strings. Only the role's privileges restrict those.
        3 Dynamic = "dynamic",
    }
}

/// The limits that apply to each statement of a task. Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatementLimits {
    pub allow: Vec<StatementKind>,
    pub statement_size: u64,
    pub statement_time: std::time::Duration,
    pub rows: u64,
    pub bytes: u64,
    pub connections: u32,
    pub size: u64,
}

impl DatabaseConfig {
    pub fn statement_limits(&self) -> StatementLimits {
        StatementLimits {
            allow: self.allow.clone(),
            statement_size: self.statement_size.0,
            statement_time: self.statement_time.0,
            rows: self.rows,
            bytes: self.bytes.0,
            connections: self.connections,
            size: self.size.0,
        }
    }

    /// Pairs of a manifest key and the host environment variable from which it reads a URL.
    pub fn url_variables(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let keys = [("server", &self.server), ("schema_from", &self.schema_from)];
        keys.into_iter().filter_map(|(key, name)| Some((key, name.as_ref()?)))
    }
}
