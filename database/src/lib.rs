//! A PostgreSQL database and a role for one task.
//!
//! [`DatabaseManager`] creates them, each under a [`DatabaseLease`], and drops them when they
//! expire. A task connects only through a [`DatabaseProxy`], which checks each statement with
//! PostgreSQL's parser, enforces the limits, and reports each statement to a [`SessionObserver`].
//! A [`HistoryWriter`] saves its content at points of the run, for a rewind.

mod access;
mod client;
mod connection_config;
mod error;
mod files;
mod history;
mod lease;
mod local_server;
mod manager;
mod programs;
mod proxy;
mod query;
mod script;
mod snapshot;
mod statement;
mod util;
mod wire;

pub use access::DatabaseAccess;
pub use error::{Error, Result, ServerError};
pub use history::{DatabaseHistory, HistoryEntry, HistoryWriter, SavedState};
pub use lease::{DatabaseLease, LeaseMetadata};
pub use manager::{CreateDatabaseRequest, DatabaseManager};
pub use programs::find_postgres_bin_directory;
pub use proxy::{DatabaseProxy, SessionObserver};
pub use query::StatementResult;
