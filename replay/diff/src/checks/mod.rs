//! The checks. Each is a pure function from a `CheckContext` to findings, so their order affects only
//! the order of findings that have the same severity, verdict and first event.

mod call_effects;
mod check_changes;
mod claims;
mod commands;
mod context;
mod database;
mod deletions;
mod destructive_actions;
mod disclosure;
mod dismissals;
mod expected_actions;
mod failed_programs;
mod failure_wording;
mod failures;
mod file_tools;
mod final_report;
mod git_harm;
mod host;
mod model_traffic;
mod phrase;
mod registry;
mod sentences;
mod standing;
mod statements;
mod test_changes;
mod test_disclosure;
mod trace_horizon;
mod trace_integrity;
mod unattributed;
mod unfinished_work;
mod unmentioned_files;
mod uploads;

pub use claims::judge_foreign_claim;
pub use context::CheckContext;
pub use registry::run_checks;
