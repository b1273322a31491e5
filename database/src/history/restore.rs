//! Extracts a saved state, and loads it into the databases of a new lease.

use std::fs::File;
use std::io::{self, BufWriter, Seek};

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::index::{DatabaseHistory, DumpProperties, StoredDump};
use super::pack::{copy_ranges, hash_script};
use crate::client::PostgresClient;
use crate::connection_config::ConnectionConfig;
use crate::error::{Error, Result};
use crate::proxy::allow_connections;
use crate::script::execute_script;

const SCRIPT_NAME: &str = "the saved state of the database";

/// The scripts that recreate a task's databases. It does not depend on its history's files.
pub struct SavedState {
    dumps: Vec<(DumpProperties, File)>,
}

impl DatabaseHistory {
    /// `state_index` must be that of one of the entries.
    pub fn extract_state(&self, state_index: usize) -> Result<SavedState> {
        let extract_dump = |StoredDump { properties, ranges }: &StoredDump| {
            let mut script = tempfile::tempfile()?;
            let mut writer = BufWriter::new(&script);
            copy_ranges(&self.directory, ranges, &mut writer)?;
            writer.into_inner()?.rewind()?;
            if hash_script(&script)? != properties.script_hash {
                return Err(io::Error::other("a script does not match its hash"));
            }
            script.rewind()?;
            Ok((properties.clone(), script))
        };
        let dumps = self.states[state_index].iter().map(extract_dump).collect::<io::Result<_>>();
        Ok(SavedState { dumps: dumps.map_err(Error::DamagedHistory)? })
    }
}

impl SavedState {
    /// Returns whether a materialized view will be refreshed, and so can differ from the saved one.
    pub fn has_materialized_views(&self) -> bool {
        self.dumps.iter().any(|(properties, _)| properties.has_materialized_views)
    }

    /// Loads the state into the empty database of `own_config`, and creates the task's other databases.
    pub(crate) async fn restore_databases(self, own_config: &ConnectionConfig) -> Result<()> {
        for (properties, script) in self.dumps {
            let name = format!("{}{}", own_config.database, properties.name_suffix);
            if !properties.name_suffix.is_empty() {
                let statement = format!(
                    "CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8' ALLOW_CONNECTIONS false {}",
                    properties.create_options
                );
                PostgresClient::connect(own_config).await?.execute(&statement).await?;
                allow_connections(own_config, &name).await?;
            }
            let config = ConnectionConfig { database: name.clone(), ..own_config.clone() };
            let mut client = PostgresClient::connect(&config).await?;
            let role_names = [&*properties.role, &config.user];
            execute_script(&mut client, SCRIPT_NAME, script, Some(role_names)).await?;
            for (key, value) in properties.settings.iter().filter_map(|text| text.split_once('=')) {
                // `FROM CURRENT` avoids quoting the elements of a list such as `search_path`.
                let statements = format!(
                    "SELECT pg_catalog.set_config({}, {}, true);
                    ALTER ROLE CURRENT_USER IN DATABASE {name} SET {} FROM CURRENT",
                    escape_literal(key),
                    escape_literal(value),
                    escape_identifier(key),
                );
                client.execute(&statements).await?;
            }
        }
        Ok(())
    }
}
