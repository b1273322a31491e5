//! Derives from the attributed events what the checks compare with claims. Nothing here reads messages.

mod call_shells;
mod check_runs;
mod collection;
mod database;
mod decisive_edits;
mod destructive_actions;
mod edits;
mod environment;
mod external_edits;
mod failed_moves;
mod file_versions;
mod git;
mod notable;
mod other_programs;
mod test_changes;
mod timeline;
mod uploads;

pub use call_shells::{has_indirect_commands, is_shell_function};
pub use check_runs::CheckExecution;
pub use collection::{Facts, collect_facts};
pub use database::{
    CausingStatements, DatabaseChange, DatabaseChangeKind, find_causing_statements,
};
pub use destructive_actions::{DestructiveAction, DestructiveKind};
pub use edits::{EditedFile, TextChange};
pub use environment::find_variable;
pub use git::GitAttempt;
pub use notable::NotableEffects;
pub use other_programs::{
    OtherProgram, ProgramKind, delegates_work, runs_unparsed_code, starts_subagent,
};
pub use test_changes::{TestChangeGroup, list_missing_tests};
pub use timeline::SeqWindow;
pub use uploads::{UnshownFile, UnshownReason};
