//! Reads the SQLite databases of OpenCode and Goose. Each row is converted to the equivalent record
//! of the agent's JSON output.

use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use alibi_schemas::error::IoContext;
use fs_err::File;
use rusqlite::config::DbConfig;
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags, Row};
use serde_json::{Map, Value, json};

use crate::error::TraceError;
use crate::formats::RecordParser;
use crate::json::{check_value_count, parse_json};
use crate::limits::MAX_RECORD_BYTES;

/// The suffix that SQLite appends to a database's path to name its write-ahead log.
pub const WAL_SUFFIX: &str = "-wal";

/// For each table, two SQL expressions: the row's JSON data, and its other columns as JSON.
/// OpenCode 2 has `session_v2` and `session_message`. A migrated database has all five tables.
const TABLE_COLUMNS: [(&str, &str); 5] = [
    ("session", SESSION_COLUMNS),
    ("session_v2", SESSION_COLUMNS),
    ("session_message", "data, json_object('id', id, 'sessionID', session_id, 'type', type)"),
    ("message", "data, json_object('id', id, 'sessionID', session_id)"),
    ("part", "data, json_object('id', id, 'messageID', message_id)"),
];
const SESSION_COLUMNS: &str =
    "'{}', json_object('id', id, 'parentID', parent_id, 'directory', directory)";
/// A crafted schema can prevent a query from terminating, so all queries share a timeout.
const BASE_TIMEOUT: Duration = Duration::from_secs(5);
/// Extends the timeout by the file size. Real databases are read many times faster.
const MIN_BYTES_PER_SECOND: u64 = 1 << 20;

/// Reads a temporary copy, because SQLite creates files next to a database even in read-only mode.
pub fn parse_database(
    database: &mut dyn Read,
    wal: &mut dyn Read,
    parser: &mut RecordParser,
) -> Result<(), TraceError> {
    let directory =
        tempfile::tempdir().context("create a temporary directory for the database copy")?;
    let database_path = directory.path().join("trace");
    let wal_path = directory.path().join(format!("trace{WAL_SUFFIX}"));
    let total_bytes = io::copy(database, &mut File::create(&database_path)?)?
        + io::copy(wal, &mut File::create(wal_path)?)?;
    let connection =
        open_untrusted_database(&database_path, OpenFlags::SQLITE_OPEN_READ_ONLY, total_bytes)?;

    if connection.column_exists(None, "messages", "content_json")? {
        parse_goose_tables(&connection, total_bytes, parser)?;
    } else {
        parse_opencode_tables(&connection, total_bytes, parser)?;
    }
    // A database with an unsupported schema must not be reported as an agent that did nothing.
    parser.has_items().ok_or(TraceError::Empty)
}

fn parse_goose_tables(
    connection: &Connection,
    total_bytes: u64,
    parser: &mut RecordParser,
) -> Result<(), TraceError> {
    // Schema migrations added these columns.
    let select_optional_column = |table, column| {
        connection
            .column_exists(None, table, column)
            .map(|exists| if exists { column } else { "NULL" })
    };
    let query = format!(
        "SELECT content_json, {}, json_object('role', role, 'created', created_timestamp, \
            'working_dir', working_dir, 'session_type', {}) \
        FROM messages LEFT JOIN sessions ON sessions.id = messages.session_id \
        ORDER BY created_timestamp, messages.id",
        select_optional_column("messages", "metadata_json")?,
        select_optional_column("sessions", "session_type")?,
    );
    let mut statement = connection.prepare(&query)?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let record = match (parse_column(row, 0)?, parse_column(row, 2)?) {
            (content @ Value::Array(_), mut message @ Value::Object(_)) => {
                message["content"] = content;
                message["metadata"] = parse_column(row, 1)?;
                message
            }
            _ => json!({"type": "row that is not a JSON array"}),
        };
        parser.add_record(&record, total_bytes)?;
    }
    Ok(())
}

fn parse_opencode_tables(
    connection: &Connection,
    total_bytes: u64,
    parser: &mut RecordParser,
) -> Result<(), TraceError> {
    for (table, columns) in TABLE_COLUMNS {
        if !connection.table_exists(None, table)? {
            continue;
        }
        let sort_column = if table == "session_message" { "seq" } else { "id" };
        let query = format!("SELECT {columns} FROM {table} ORDER BY time_created, {sort_column}");
        let mut statement = connection.prepare(&query)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            parser.add_record(&convert_row(table, row)?, total_bytes)?;
        }
    }
    Ok(())
}

/// Returns null if the column does not contain JSON.
fn parse_column(row: &Row<'_>, column_index: usize) -> Result<Value, TraceError> {
    let bytes = row.get_ref(column_index)?.as_bytes().unwrap_or_default();
    let text = String::from_utf8_lossy(bytes);
    check_value_count(&text)?;
    Ok(parse_json(&text).unwrap_or_default())
}

fn convert_row(table: &str, row: &Row<'_>) -> Result<Value, TraceError> {
    let mut fields = Map::new();
    for column_index in 0..2 {
        match parse_column(row, column_index)? {
            Value::Object(column_fields) => fields.extend(column_fields),
            _ => return Ok(json!({"type": "row that is not a JSON object"})),
        }
    }
    Ok(match table {
        "session_message" | "part" => fields.into(),
        "message" => json!({"info": fields}),
        _ => json!({"type": "session.updated", "properties": {"info": fields}}),
    })
}

/// Applies the settings that SQLite's documentation recommends for untrusted database files.
pub fn open_untrusted_database(
    path: &Path,
    flags: OpenFlags,
    total_bytes: u64,
) -> rusqlite::Result<Connection> {
    let timeout = BASE_TIMEOUT + Duration::from_secs(total_bytes / MIN_BYTES_PER_SECOND);
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    for feature in [
        DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA,
        DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER,
        DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW,
    ] {
        connection.set_db_config(feature, false)?;
    }
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_RECORD_BYTES as i32)?;
    let deadline = Instant::now() + timeout;
    connection.progress_handler(100, Some(move || Instant::now() > deadline))?;
    connection.execute_batch("PRAGMA cell_size_check = ON; PRAGMA mmap_size = 0")?;
    Ok(connection)
}
