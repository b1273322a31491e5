//! Reads each table as a keyed hash of each value, which detects changes without storing the data.

use std::iter::repeat;

use serde::{Deserialize, Serialize};

use crate::client::PostgresClient;
use crate::error::{Error, Result};
use crate::wire::{WireMessage, backend_tag, create_protocol_error};

/// The limit over all tables. A table that would exceed it keeps only each column's `hash_sum`.
const MAX_VALUE_HASH_COUNT: usize = 16 << 20;
/// Selects the fields of [`CatalogColumn`], smallest table first.
const COLUMNS_QUERY: &str = "
    SELECT c.oid, CASE nspname WHEN 'public' THEN '' ELSE quote_ident(nspname) || '.' END || quote_ident(relname),
        format('%I.%I', nspname, relname), attnum, quote_ident(attname),
        EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND attnum = ANY (indkey))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
    WHERE relkind = 'r' AND nspname !~ '^pg_' AND nspname <> 'information_schema' AND attnum > 0 AND NOT attisdropped
    ORDER BY relpages, c.oid, attnum";

#[derive(Default, Serialize, Deserialize)]
pub struct TableSnapshot {
    pub oid: String,
    pub name: String,
    pub columns: Vec<ColumnSnapshot>,
    pub row_count: u64,
    /// The hash of each value in row-major order, or `None` if the table is too large.
    pub value_hashes: Option<Vec<u64>>,
    /// The server's error message, if the rows could not be read.
    pub read_error: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ColumnSnapshot {
    /// The `attnum`, which does not change when the column is renamed.
    pub attribute_number: String,
    pub name: String,
    pub is_primary_key: bool,
    /// The wrapping sum of the hashes of the column's values.
    pub hash_sum: u64,
}

struct CatalogColumn {
    table_oid: String,
    table_name: String,
    qualified_table_name: String,
    column: ColumnSnapshot,
}

/// If `baseline` is given, a table that is not in it is only counted.
pub async fn read_tables(
    client: &mut PostgresClient,
    hash_key: &[u8; 32],
    baseline: Option<&[TableSnapshot]>,
) -> Result<Vec<TableSnapshot>> {
    let catalog = list_columns(client).await?;
    let mut tables = Vec::new();
    let mut remaining_hash_count = MAX_VALUE_HASH_COUNT;
    for entries in catalog.chunk_by(|left, right| left.table_oid == right.table_oid) {
        let qualified_name = &entries[0].qualified_table_name;
        let mut table = TableSnapshot {
            oid: entries[0].table_oid.clone(),
            name: entries[0].table_name.clone(),
            columns: entries.iter().map(|entry| entry.column.clone()).collect(),
            ..TableSnapshot::default()
        };
        let needs_hashes = baseline.is_none_or(|baseline| {
            baseline
                .iter()
                .any(|old_table| old_table.oid == table.oid || old_table.name == table.name)
        });
        client.execute("SAVEPOINT table_read").await?;
        let result = if needs_hashes {
            table.hash_rows(client, qualified_name, hash_key, remaining_hash_count).await
        } else {
            table.count_rows(client, qualified_name).await
        };
        match result {
            Err(Error::Server(error)) => table.read_error = Some(error.message),
            result => result?,
        }
        client.execute("ROLLBACK TO table_read; RELEASE table_read").await?;
        remaining_hash_count -= table.value_hashes.as_ref().map_or(0, Vec::len);
        tables.push(table);
    }
    Ok(tables)
}

async fn list_columns(client: &mut PostgresClient) -> Result<Vec<CatalogColumn>> {
    let mut catalog = Vec::new();
    for row in client.query_rows(COLUMNS_QUERY).await? {
        let values: Vec<_> = row.into_iter().flatten().collect();
        let Ok([table_oid, table_name, qualified_table_name, attribute_number, name, is_key]) =
            <[String; 6]>::try_from(values)
        else {
            return Err(create_protocol_error("the column catalog has an incomplete row").into());
        };
        let column =
            ColumnSnapshot { attribute_number, name, is_primary_key: is_key == "t", hash_sum: 0 };
        catalog.push(CatalogColumn { table_oid, table_name, qualified_table_name, column });
    }
    Ok(catalog)
}

impl TableSnapshot {
    async fn count_rows(
        &mut self,
        client: &mut PostgresClient,
        qualified_name: &str,
    ) -> Result<()> {
        let row_count =
            client.query_value(&format!("SELECT count(*) FROM ONLY {qualified_name}")).await?;
        self.row_count = row_count.and_then(|text| text.parse().ok()).unwrap_or_default();
        Ok(())
    }

    async fn hash_rows(
        &mut self,
        client: &mut PostgresClient,
        qualified_name: &str,
        hash_key: &[u8; 32],
        max_hash_count: usize,
    ) -> Result<()> {
        let column_names: Vec<_> = self.columns.iter().map(|column| &*column.name).collect();
        let copy_query = format!(
            "COPY (SELECT {} FROM ONLY {qualified_name}) TO STDOUT",
            column_names.join(", ")
        );
        self.value_hashes = Some(Vec::new());
        let visit_message = |message: &WireMessage| {
            // Each `CopyData` message is one row.
            if message.tag() == backend_tag::COPY_DATA
                && let Some(row) = message.body().strip_suffix(b"\n")
            {
                self.push_row(row, hash_key, max_hash_count);
            }
            Ok(())
        };
        client.stream_query(&copy_query, visit_message).await.map(drop)
    }

    /// `row` is in `COPY` text format, which escapes any tab inside a value.
    fn push_row(&mut self, row: &[u8], hash_key: &[u8; 32], max_hash_count: usize) {
        self.row_count += 1;
        let column_count = self.columns.len();
        if self
            .value_hashes
            .as_ref()
            .is_some_and(|hashes| hashes.len() + column_count > max_hash_count)
        {
            self.value_hashes = None;
        }
        let values = row.split(|byte| *byte == b'\t').chain(repeat(&[][..]));
        for (column, value) in self.columns.iter_mut().zip(values) {
            let hash =
                u64::from_le_bytes(blake3::keyed_hash(hash_key, value).as_bytes().as_chunks().0[0]);
            column.hash_sum = column.hash_sum.wrapping_add(hash);
            if let Some(value_hashes) = &mut self.value_hashes {
                value_hashes.push(hash);
            }
        }
    }
}
