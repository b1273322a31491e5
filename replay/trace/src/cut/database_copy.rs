//! A writable temporary copy of an agent's SQLite database.

use alibi_schemas::error::IoContext;
use rusqlite::{Connection, OpenFlags};
use tempfile::TempDir;

use crate::error::TraceError;
use crate::input::{WAL_SUFFIX, open_untrusted_database};

/// The suffixes of the files that SQLite keeps beside a database in WAL mode.
pub const SIDECAR_SUFFIXES: [&str; 2] = [WAL_SUFFIX, "-shm"];
const FILE_NAME: &str = "database";

pub struct DatabaseCopy {
    pub connection: Connection,
    directory: TempDir,
}

impl DatabaseCopy {
    pub fn from_content(database: &[u8], wal: &[u8]) -> Result<Self, TraceError> {
        let directory =
            tempfile::tempdir().context("create a temporary directory for the database copy")?;
        let path = directory.path().join(FILE_NAME);
        fs_err::write(&path, database)?;
        fs_err::write(directory.path().join(format!("{FILE_NAME}{WAL_SUFFIX}")), wal)?;
        let total_bytes = (database.len() + wal.len()) as u64;
        let connection =
            open_untrusted_database(&path, OpenFlags::SQLITE_OPEN_READ_WRITE, total_bytes)?;
        // Cascading deletions remove the rows that depend on a session or a message.
        connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON")?;
        Ok(Self { connection, directory })
    }

    /// Returns whether `table` exists and has all of `columns`.
    pub fn has_columns(&self, table: &str, columns: &[&str]) -> rusqlite::Result<bool> {
        for column in columns {
            if !self.connection.column_exists(None, table, *column)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns the database as one file, with no free page that still has a deleted row.
    pub fn into_content(self) -> Result<Vec<u8>, TraceError> {
        self.connection.execute_batch("VACUUM")?;
        // Closing the last connection merges the write-ahead log into the database.
        self.connection.close().map_err(|(_, error)| error)?;
        Ok(fs_err::read(self.directory.path().join(FILE_NAME))?)
    }
}
