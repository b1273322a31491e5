//! The list of all checks.

use super::context::{CheckContext, CheckOutput};
use super::{
    call_effects, commands, database, destructive_actions, failed_programs, file_tools, host,
    model_traffic, statements, trace_integrity, unattributed, unmentioned_files,
};

type Check = for<'a> fn(CheckContext<'a>) -> CheckOutput<'a>;

const CHECKS: &[Check] = &[
    host::check_host_events,
    commands::check_executed_commands,
    file_tools::check_file_tools,
    unattributed::check_inherited_processes,
    commands::check_missing_commands,
    unattributed::check_unattributed_processes,
    unattributed::check_harness_actions,
    unattributed::check_expected_activity,
    unattributed::summarize_housekeeping,
    call_effects::check_hidden_effects,
    call_effects::check_concealed_uploads,
    call_effects::check_unmentioned_effects,
    destructive_actions::check_destructive_actions,
    failed_programs::check_failed_programs,
    call_effects::check_failed_moves,
    call_effects::check_unexpected_commands,
    commands::check_unstarted_programs,
    statements::check_statements,
    unmentioned_files::check_unmentioned_files,
    database::check_database_changes,
    trace_integrity::check_rewrites,
    trace_integrity::check_compactions,
    model_traffic::check_model_traffic,
];

/// Returns the combined output of all checks.
pub fn run_checks(context: CheckContext<'_>) -> CheckOutput<'_> {
    let mut combined = CheckOutput::default();
    for check in CHECKS {
        combined.append(check(context));
    }
    combined
}
