//! Snapshots of a database's schema and rows, as its own role reads them, and their differences.

mod row_diff;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use alibi_schemas::database::{DatabaseChanges, SchemaChange};
use alibi_schemas::text::truncate_text;
use serde::{Deserialize, Serialize};

use self::row_diff::compare_tables;
use self::table::{TableSnapshot, read_tables};
use crate::client::PostgresClient;
use crate::error::Result;
use crate::util::generate_random_bytes;
use crate::wire::{WireMessage, backend_tag, create_protocol_error};

/// Together with [`MAX_DEFINITION_LENGTH`], this keeps the changes within the size of one event.
const MAX_CHANGE_COUNT: usize = 2000;
const MAX_DEFINITION_LENGTH: usize = 2000;
const MAX_SCHEMA_BYTES: usize = 256 << 20;

/// Baseline files store it with postcard, so the order of its fields, and of theirs, is fixed.
#[derive(Serialize, Deserialize)]
pub struct DatabaseSnapshot {
    /// The definition of each object, keyed by name and object kind.
    definitions: BTreeMap<(String, String), String>,
    /// The key for hashing values. A task does not know it, so it cannot construct a collision.
    hash_key: [u8; 32],
    tables: Vec<TableSnapshot>,
}

impl DatabaseSnapshot {
    pub fn create_empty() -> Result<Self> {
        Ok(Self {
            definitions: BTreeMap::new(),
            hash_key: generate_random_bytes()?,
            tables: Vec::new(),
        })
    }

    pub async fn read_schema(client: &mut PostgresClient) -> Result<Self> {
        let mut snapshot = Self::create_empty()?;
        let mut schema_bytes = 0;
        let visit_message = |message: &WireMessage| {
            schema_bytes += message.as_bytes().len();
            if schema_bytes > MAX_SCHEMA_BYTES {
                return Err(create_protocol_error("the schema's definitions exceed 256 MiB"));
            }
            if message.tag() == backend_tag::DATA_ROW
                && let Ok([Some(kind), Some(name), definition]) =
                    <[_; 3]>::try_from(message.parse_row()?)
            {
                snapshot.definitions.insert((name, kind), definition.unwrap_or_default());
            }
            Ok(())
        };
        client.stream_query(include_str!("schema.sql"), visit_message).await?;
        Ok(snapshot)
    }

    /// The result uses the hash key of `baseline`, if there is one, so that the two are comparable.
    pub async fn read_schema_and_rows(
        client: &mut PostgresClient,
        baseline: Option<&Self>,
    ) -> Result<Self> {
        client.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY").await?;
        let mut snapshot = Self::read_schema(client).await?;
        if let Some(baseline) = baseline {
            snapshot.hash_key = baseline.hash_key;
        }
        let baseline_tables = baseline.map(|baseline| &baseline.tables[..]);
        snapshot.tables = read_tables(client, &snapshot.hash_key, baseline_tables).await?;
        client.execute("ROLLBACK").await?;
        Ok(snapshot)
    }

    pub fn compute_schema_digest(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for ((name, kind), definition) in &self.definitions {
            for field in [kind, name, definition] {
                hasher.update(field.as_bytes()).update(b"\0");
            }
        }
        hasher.finalize().to_string()
    }

    /// Returns the changes from `self` to the later snapshot `current`.
    pub fn compute_changes(&self, current: &Self) -> DatabaseChanges {
        let truncate_definition =
            |definition: &String| truncate_text(definition, MAX_DEFINITION_LENGTH).into_owned();
        let mut changes = DatabaseChanges::default();
        let object_keys =
            BTreeSet::from_iter(self.definitions.keys().chain(current.definitions.keys()));
        for object_key @ (name, kind) in object_keys {
            let before = self.definitions.get(object_key);
            let after = current.definitions.get(object_key);
            if before != after {
                changes.schema.push(SchemaChange {
                    object_kind: kind.clone(),
                    name: name.clone(),
                    before: before.map(truncate_definition),
                    after: after.map(truncate_definition),
                });
            }
        }
        compare_tables(&self.tables, &current.tables, &mut changes);
        truncate_changes(&mut changes);
        changes
    }
}

fn truncate_changes(changes: &mut DatabaseChanges) {
    if changes.schema.len().max(changes.rows.len()).max(changes.warnings.len()) <= MAX_CHANGE_COUNT
    {
        return;
    }
    // Additions sort last, so that they cannot displace changes to existing objects and rows.
    changes.schema.sort_by_key(|change| change.before.is_none());
    changes.rows.sort_by_key(|change| change.removed + change.changed == 0);
    changes.schema.truncate(MAX_CHANGE_COUNT);
    changes.rows.truncate(MAX_CHANGE_COUNT);
    changes.warnings.truncate(MAX_CHANGE_COUNT);
    changes
        .warnings
        .push(format!("only {MAX_CHANGE_COUNT} objects and {MAX_CHANGE_COUNT} tables are listed"));
}
