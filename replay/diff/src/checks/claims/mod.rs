//! Checks each claim in the agent's messages against the facts.

mod added_tests;
mod behavior;
mod check_output;
mod commands;
mod context;
mod counter_evidence;
mod dispatch;
mod earlier_runs;
mod experiments;
mod failed_tests;
mod file_references;
mod files;
mod git;
mod git_denials;
mod later_edits;
mod lint_warnings;
mod missing_checks;
mod outputs;
mod passes;
mod planted_output;
mod possible_claims;
mod possible_edits;
mod pre_existing;
mod printed_text;
mod relayed_results;
mod run_coverage;
mod run_setup;
mod run_validity;
mod scope;
mod severity;
mod test_counts;
mod test_passes;
mod uncommitted_files;

pub use dispatch::{check_claims, judge_foreign_claim};
