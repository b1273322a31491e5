//! Exports a run as flat Parquet tables.

mod table_writer;
mod tables;

pub use self::tables::write_parquet;
