//! Splits the bytes of a trace into JSON records, within the resource limits.

mod container;
mod database;
mod document;
mod limited_reader;
mod lines;

pub use self::container::parse_input;
pub use self::database::{WAL_SUFFIX, open_untrusted_database};
