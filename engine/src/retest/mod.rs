//! Runs a run's original tests on its final code, in a new VM that starts from its kept state.
//!
//! ```text
//! history       what the run executed and wrote, from its record
//! command       selects the test command
//! reversion     decides which files to revert, and to what
//! manifest      the run's manifest without network access and credentials
//! execution     starts the sandbox, reverts the files and runs the command
//! outcome       passed, failed or inconclusive
//! ```

mod command;
mod execution;
mod history;
mod installers;
mod manifest;
mod outcome;
mod reversion;
mod script;
mod written_paths;

pub use execution::{PreparedRetest, RetestOptions, StartedRetest};
pub(crate) use manifest::format_entry;
