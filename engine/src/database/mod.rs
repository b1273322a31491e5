//! A run's database: its lease, the states that are saved for a rewind, and the choice among them.

mod rewind_state;
mod run_database;
mod state_saver;

pub use rewind_state::RewoundDatabase;
pub use run_database::{RunDatabase, build_database_variables, resolve_seed_path};
pub use state_saver::StateSaver;
