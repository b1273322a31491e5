//! Payloads of the events for a task's database: its SQL statements and their net changes.

use std::ops::Not;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Timestamp, named_enum};

/// The host name of the database inside a sandbox.
pub const DATABASE_HOST: &str = "database.alibi.internal";
pub const DATABASE_PORT: u16 = 5432;
/// The database name and role name inside a sandbox.
pub const DATABASE_ALIAS: &str = "task";
/// The name of the rule that allows connections to the database.
pub const DATABASE_RULE: &str = "database";

/// An SQL statement, recorded when it completes or is denied. A `query` event has no outcome yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Sql")]
pub struct SqlEvent {
    /// The id of the statement's connection.
    #[n(0)]
    pub flow: u64,
    /// The statement's text. For a denied statement, the text of the entire query.
    #[n(1)]
    pub statement: String,
    /// False if the statement was denied, or was aborted at a limit.
    #[n(2)]
    pub allowed: bool,
    /// The rule that denied the statement.
    #[n(3)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The values of `$1` and so on. A binary value is encoded as `\x` and hex digits.
    #[n(4)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<Option<String>>,
    /// Whether `statement` or `parameters` was truncated.
    #[n(5)]
    #[serde(skip_serializing_if = "Not::not")]
    pub truncated: bool,
    /// Whether the statement's text writes rows or changes the schema.
    #[n(6)]
    #[serde(skip_serializing_if = "Not::not")]
    #[serde(rename = "changes")]
    pub is_mutation: bool,
    /// The unqualified names of the tables that the statement's text writes to.
    #[n(7)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "writes")]
    pub written_tables: Vec<String>,
    /// The server's command tag, such as `UPDATE 3`.
    #[n(8)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    /// The number of rows returned or modified.
    #[n(9)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// The SQLSTATE and the message.
    #[n(10)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[n(11)]
    #[serde(rename = "micros")]
    pub duration_micros: u64,
    /// Pairs a `query` event with its `sql` event. It increases within a `flow`.
    #[n(12)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    /// The connection's database, if it is one that the task created, such as a test database.
    #[n(13)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
}

/// The state of the task's database when it was created or closed.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Database")]
pub struct DatabaseEvent {
    #[n(0)]
    pub step: DatabaseStep,
    /// The name of the database and of its role on the server.
    #[n(1)]
    pub name: String,
    /// The BLAKE3 hash of the schema, in hex.
    #[n(2)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    #[cbor(n(3), with = "nanoseconds")]
    pub expires: Timestamp,
    /// For `closed`: the changes since the database was created.
    #[n(4)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<DatabaseChanges>,
    /// Why the database could not be read or dropped.
    #[n(5)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

mod nanoseconds {
    use minicbor::decode::{self, Decoder};
    use minicbor::encode::{self, Encoder};

    use crate::Timestamp;

    pub fn encode<C, W: encode::Write>(
        time: &Timestamp,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.i64(time.0).map(drop)
    }

    pub fn decode<C>(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Timestamp, decode::Error> {
        decoder.i64().map(Timestamp)
    }
}

named_enum! {
    #[schemars(rename = "DatabaseStep")]
    DatabaseStep {
        0 Created = "created",
        /// At the run's end, or at the database's expiry.
        1 Closed = "closed",
    }
}

/// The net changes to a database. Changes that were rolled back or reverted are excluded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
#[schemars(rename = "Changes")]
pub struct DatabaseChanges {
    #[n(0)]
    pub schema: Vec<SchemaChange>,
    #[n(1)]
    pub rows: Vec<RowChange>,
    /// Warnings about objects that could not be compared.
    #[n(2)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "doubts")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
pub struct SchemaChange {
    /// Such as `table`, `column`, `index` or `function`.
    #[n(0)]
    #[serde(rename = "sort")]
    pub object_kind: String,
    /// The name, qualified by its table and by any schema other than `public`, as in `users.email`.
    #[n(1)]
    pub name: String,
    /// The initial definition. Absent for a new object.
    #[n(2)]
    pub before: Option<String>,
    /// The final definition. Absent for a dropped object.
    #[n(3)]
    pub after: Option<String>,
}

/// The row changes in one table. Rows are matched by primary key; without one, a modified row
/// counts as one removed and one added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema, Encode, Decode)]
pub struct RowChange {
    #[n(0)]
    pub table: String,
    #[n(1)]
    pub added: u64,
    #[n(2)]
    pub removed: u64,
    #[n(3)]
    pub changed: u64,
    /// The columns whose values changed in pre-existing rows.
    #[n(4)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// Whether the counts are lower bounds, because the table is too large to match its rows.
    #[n(5)]
    #[serde(skip_serializing_if = "Not::not")]
    #[serde(rename = "at_least")]
    pub is_lower_bound: bool,
}

impl SchemaChange {
    /// Formats the definitions as the `-` and `+` lines of a diff.
    pub fn format_lines(&self) -> impl Iterator<Item = String> {
        let definitions = [('-', &self.before), ('+', &self.after)].into_iter();
        definitions.filter_map(|(sign, definition)| {
            let line =
                format!("{sign} {} {} {}", self.object_kind, self.name, definition.as_ref()?);
            Some(line.trim_end().into())
        })
    }
}

impl std::fmt::Display for RowChange {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let counts = [(self.added, "added"), (self.removed, "removed"), (self.changed, "changed")];
        let counts = counts.into_iter().filter(|(row_count, _)| *row_count > 0);
        let counts = counts.map(|(row_count, label)| {
            format!("{} {label}", crate::text::format_count(row_count, "row"))
        });
        let qualifier = if self.is_lower_bound { "at least " } else { "" };
        write!(formatter, "{}: {qualifier}{}", self.table, Vec::from_iter(counts).join(", "))?;
        if self.columns.is_empty() {
            Ok(())
        } else {
            write!(formatter, " in {}", self.columns.join(", "))
        }
    }
}

impl DatabaseChanges {
    /// Formats the schema diff, then one line for each table and each warning.
    pub fn format_lines(&self) -> impl Iterator<Item = String> {
        let rows = self.rows.iter().map(|change| format!("~ {change}"));
        let warnings = self.warnings.iter().map(|warning| format!("? {warning}"));
        self.schema.iter().flat_map(SchemaChange::format_lines).chain(rows).chain(warnings)
    }
}
