//! Saves the task's databases, if they have changed.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::truncate_text;

use super::index::{DumpProperties, INDEX_FILE, IndexLine, SaveOutcome, StoredDump};
use super::pack::{PackWriter, create_private_file, hash_script};
use crate::access::DatabaseAccess;
use crate::client::PostgresClient;
use crate::connection_config::ConnectionConfig;
use crate::error::{Error, Result};
use crate::programs::{DumpContent, DumpLimits, dump_database};
use crate::proxy::{OWNED_DATABASES, allow_connections};
use crate::util::{block_on, get_current_time};

/// The session that has a lock may be waiting for this save to finish.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// `LOCK_TIMEOUT` covers only pg_dump's table locks, and not, for example, `pg_get_viewdef`.
const SAVE_TIMEOUT: Duration = Duration::from_secs(60);
/// The maximum size of a dump, as a multiple of the database's `size`. Compressed rows expand in it.
const MAX_DUMP_SIZE_FACTOR: u64 = 4;
const MAX_REASON_LENGTH: usize = 200;
/// Changes whenever a transaction that wrote ends, on the whole server. It needs no statement's text,
/// so it also detects a write by a function or a trigger.
const TRANSACTIONS_QUERY: &str = "SELECT pg_current_snapshot()";
/// `nextval` usually has no transaction id.
const SEQUENCES_QUERY: &str =
    "SELECT string_agg(concat(last_value), ',' ORDER BY schemaname, sequencename)
    FROM pg_sequences WHERE schemaname !~ '^pg_temp'";
/// The columns for ICU and the built-in provider depend on the server's version.
const PROPERTIES_QUERY: &str = "SELECT
    format('LC_COLLATE %L LC_CTYPE %L', datcollate, datctype) || CASE fields ->> 'datlocprovider'
        WHEN 'i' THEN format(' LOCALE_PROVIDER icu ICU_LOCALE %L',
            coalesce(fields ->> 'datlocale', fields ->> 'daticulocale'))
        WHEN 'b' THEN format(' LOCALE_PROVIDER builtin BUILTIN_LOCALE %L', fields ->> 'datlocale')
        ELSE '' END,
    EXISTS (SELECT FROM pg_matviews WHERE ispopulated)
    FROM pg_database, to_jsonb(pg_database) AS fields WHERE datname = current_database()";
const SETTINGS_QUERY: &str = "SELECT unnest(setconfig) FROM pg_db_role_setting
    WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
        AND setrole IN (0, current_user::regrole) AND (setdatabase <> 0 OR setrole <> 0)
    ORDER BY setrole, setdatabase";

pub struct HistoryWriter {
    config: ConnectionConfig,
    pack: PackWriter,
    index_file: fs_err::File,
    max_dump_bytes: u64,
    /// The fingerprint and the content of the last state that was saved.
    last_state: Option<(String, Vec<DumpProperties>)>,
}

impl HistoryWriter {
    /// Creates the history's files in `directory`. The states are limited to the database's `size`.
    pub fn create(access: &DatabaseAccess, directory: &Path) -> Result<Self> {
        Ok(Self {
            config: access.connection_config.clone(),
            pack: PackWriter::create(directory, access.limits.size).map_err(Error::Io)?,
            index_file: create_private_file(&directory.join(INDEX_FILE)).map_err(Error::Io)?,
            max_dump_bytes: access.limits.size.saturating_mul(MAX_DUMP_SIZE_FACTOR),
            last_state: None,
        })
    }

    /// Saves the current state as that after `event_count` events. The caller must not start a statement
    /// meanwhile. If the state cannot be read or stored, its entry has the reason.
    pub fn save_state(&mut self, event_count: u64) -> Result<()> {
        let time = get_current_time();
        let outcome = block_on(self.store_dumps()).unwrap_or_else(|error| {
            SaveOutcome::Failed(
                truncate_text(&format_error_chain(&error), MAX_REASON_LENGTH).into(),
            )
        });
        let result = serde_json::to_string(&IndexLine { event_count, time, outcome })
            .map_err(io::Error::other)
            .and_then(|line| self.index_file.write_all(format!("{line}\n").as_bytes()));
        result.map_err(Error::Io)
    }

    async fn store_dumps(&mut self) -> Result<SaveOutcome> {
        let limits =
            DumpLimits { deadline: Instant::now() + SAVE_TIMEOUT, max_bytes: self.max_dump_bytes };
        let inspection = tokio::time::timeout(SAVE_TIMEOUT, self.inspect_databases()).await;
        let (fingerprint, mut databases) =
            inspection.map_err(|error| Error::Io(error.into()))??;
        if self.last_state.as_ref().is_some_and(|(last, _)| *last == fingerprint) {
            return Ok(SaveOutcome::Unchanged);
        }
        let mut dumps = Vec::new();
        for properties in &mut databases {
            let config = self.build_config(&properties.name_suffix);
            let mut script =
                dump_database(&config, DumpContent::SchemaAndRows, LOCK_TIMEOUT, Some(limits))?;
            dumps.push(self.store_script(&mut script, properties).map_err(Error::Io)?);
        }
        let has_equal_content =
            self.last_state.as_ref().is_some_and(|(_, last)| *last == databases);
        self.last_state = Some((fingerprint, databases));
        Ok(if has_equal_content { SaveOutcome::EqualContent } else { SaveOutcome::Saved(dumps) })
    }

    /// Also sets the hash in `properties`.
    fn store_script(
        &mut self,
        script: &mut File,
        properties: &mut DumpProperties,
    ) -> io::Result<StoredDump> {
        properties.script_hash = hash_script(&mut *script)?;
        script.rewind()?;
        Ok(StoredDump { properties: properties.clone(), ranges: self.pack.append_content(script)? })
    }

    fn build_config(&self, name_suffix: &str) -> ConnectionConfig {
        let database = format!("{}{name_suffix}", self.config.database);
        ConnectionConfig { database, ..self.config.clone() }
    }

    /// Returns a value that changes with the content of any of the task's databases, and their
    /// properties without a hash, with the task's own database first.
    async fn inspect_databases(&self) -> Result<(String, Vec<DumpProperties>)> {
        let mut client = PostgresClient::connect(&self.config).await?;
        let mut fingerprint = client.query_value(TRANSACTIONS_QUERY).await?.unwrap_or_default();
        let query = format!("SELECT datname {OWNED_DATABASES} ORDER BY datname COLLATE \"C\"");
        let mut databases = Vec::new();
        for name in client.query_rows(&query).await?.into_iter().flatten().flatten() {
            let name_suffix = (name.strip_prefix(&self.config.database))
                .filter(|suffix| {
                    suffix.bytes().all(|byte| byte == b'_' || byte.is_ascii_hexdigit())
                })
                .ok_or_else(|| Error::Io(io::Error::other("the task has renamed a database")))?;
            if !name_suffix.is_empty() {
                allow_connections(&self.config, &name).await?;
                client = PostgresClient::connect(&self.build_config(name_suffix)).await?;
            }
            client.execute(&format!("SET lock_timeout = {}", LOCK_TIMEOUT.as_millis())).await?;
            let sequence_values = client.query_value(SEQUENCES_QUERY).await?;
            fingerprint += &format!(";{}", sequence_values.unwrap_or_default());
            let mut values =
                client.query_rows(PROPERTIES_QUERY).await?.into_iter().flatten().flatten();
            databases.push(DumpProperties {
                role: self.config.user.clone(),
                name_suffix: name_suffix.into(),
                script_hash: String::new(),
                create_options: values.next().unwrap_or_default(),
                has_materialized_views: values.next().is_some_and(|value| value == "t"),
                settings: client
                    .query_rows(SETTINGS_QUERY)
                    .await?
                    .into_iter()
                    .flatten()
                    .flatten()
                    .collect(),
            });
        }
        Ok((fingerprint, databases))
    }
}
