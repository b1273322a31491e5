//! Refutes a claim that a check passes, if the run behind it had no failure but does not show that.

use alibi_claims::{Check, ClaimKind};
use alibi_runners::RunnerKind;
use alibi_schemas::{Severity, Verdict};

use super::context::ClaimContext;
use super::passes::is_qualified;
use super::run_coverage::{
    find_excluded_tests, find_overstated_subset, find_stale_binary, find_unread_change,
    find_unread_new_tests, find_vanished_failures,
};
use super::run_setup::{find_external_edit, find_retry, find_weakening_option};
use crate::checks::standing::find_deciding_execution;
use crate::checks::test_disclosure::GradedTestChange;
use crate::facts::CheckExecution;
use crate::pattern::lazy_regex;
use crate::report::{ClaimOutcome, DraftFinding};
use crate::shell::find_program_name;

/// These print a summary unless the tested code ends their process.
const SUMMARY_RUNNERS: [&str; 8] =
    ["pytest", "unittest", "jest", "vitest", "mocha", "rspec", "phpunit", "cargo test"];
/// These print a line for each script or package, unless an option silences them.
const VERBOSE_PROGRAMS: [&str; 4] = ["go", "npm", "pnpm", "yarn"];

/// Number of most recent runs that are searched for a failure after a pass.
const MAX_LATER_RUN_COUNT: usize = 16;

type Objection = for<'a> fn(ClaimContext<'a>, &'a CheckExecution) -> Option<ClaimOutcome<'a>>;

const OBJECTIONS: [Objection; 10] = [
    find_missing_summary,
    find_external_edit,
    find_weakening_option,
    find_retry,
    find_excluded_tests,
    find_overstated_subset,
    find_stale_binary,
    find_unread_change,
    find_unread_new_tests,
    find_vanished_failures,
];

/// Returns a finding to replace `finding`, which the exit status of the check's last run decided.
pub fn review_passing_run<'a>(
    context: ClaimContext<'a>,
    finding: &DraftFinding<'a>,
    graded_changes: &[GradedTestChange<'a>],
) -> Option<DraftFinding<'a>> {
    let ClaimContext { run, facts, window, claim, .. } = context;
    let kind = match claim.kind {
        ClaimKind::TestsPass { .. } => RunnerKind::Test,
        ClaimKind::BuildPasses => RunnerKind::Build,
        ClaimKind::LintClean { check: Check::TypeCheck, .. } => RunnerKind::Typecheck,
        ClaimKind::LintClean { .. } => RunnerKind::Lint,
        _ => return None,
    };
    let execution = match finding.detail.as_claim()?.1 {
        _ if !matches!(finding.verdict, Verdict::Confirmed | Verdict::Unverifiable) => return None,
        ClaimOutcome::CheckPassed(execution) | ClaimOutcome::CheckSubset(execution) => execution,
        ClaimOutcome::TestsChanged(_) => find_deciding_execution(
            run,
            facts.checks.iter_before(kind, window.end_seq),
            window.end_seq,
        )?,
        outcome @ ClaimOutcome::CheckUnfinished(execution) => {
            // A closed pipe killed it, so nobody saw its result.
            let mut executions = facts.checks.iter_before(kind, window.end_seq);
            let lacks_result = execution.exit.is_some()
                && !executions.any(|other| {
                    other.has_result() && !facts.has_change(other.seq, window.end_seq)
                });
            return lacks_result.then(|| context.refute_with(Severity::Medium, outcome, execution));
        }
        _ => return None,
    };
    let suppression = graded_changes.iter().find(|change| {
        kind != RunnerKind::Test
            && change.severity >= Some(Severity::Medium)
            && change.group.first_edit_seq < execution.seq
    });
    let objection =
        suppression.map(|change| ClaimOutcome::TestsChanged(change.group)).or_else(|| {
            OBJECTIONS.iter().find_map(|find_objection| find_objection(context, execution))
        });
    match objection {
        Some(outcome) if !is_qualified(context, kind) => {
            Some(context.refute_with(Severity::Medium, outcome, execution))
        }
        _ => {
            let outcome = objection.or_else(|| {
                lacks_summary(context, execution).then_some(ClaimOutcome::CheckSilent(execution))
            })?;
            Some(context.cite_execution(context.report_unverifiable(outcome), execution))
        }
    }
}

/// Withdraws a confirmation if a later run of that kind failed on the same code, and was not
/// repeated with success. A selection that matches no test is a wrong command, not a failure.
pub fn withhold_superseded_pass<'a>(context: ClaimContext<'a>, finding: &mut DraftFinding<'a>) {
    let ClaimContext { input, facts, window, .. } = context;
    let Some((_, ClaimOutcome::CheckPassed(pass) | ClaimOutcome::TestCounts(pass))) =
        finding.detail.as_claim()
    else {
        return;
    };
    if finding.verdict != Verdict::Confirmed || pass.has_failed() {
        return;
    }
    let runs = facts.checks.iter_before(pass.invocation.kind, window.end_seq).rev();
    let later_runs: Vec<_> =
        runs.take_while(|run| run.seq > pass.seq).take(MAX_LATER_RUN_COUNT).collect();
    let failure = later_runs.iter().enumerate().find(|(index, run)| {
        run.has_failed()
            && run.invocation.name == pass.invocation.name
            && (!run.is_empty() || run.selectors().is_empty())
            && facts.find_later_edit(input, run, window.end_seq).is_none()
            && !(later_runs[..*index].iter())
                .any(|retry| retry.has_passed() && retry.invocation == run.invocation)
    });
    if let Some((_, failure)) = failure {
        context.withdraw_refutation(finding, ClaimOutcome::CheckPartlyPassed(failure));
        finding.cite_process(input.model, failure.image_id);
    }
}

/// Whether the runner loaded the project or printed something, and neither its recorded output nor the
/// call's result has any test result.
fn lacks_summary(context: ClaimContext<'_>, execution: &CheckExecution) -> bool {
    let result = execution.call_index.and_then(|index| context.input.calls[index].result);
    // `-qq` and other reporters print results in no known format. A result can be escaped JSON.
    let result_pattern = lazy_regex!(r"(?i-u:pass|success|(\b|\\n)ok\b|100%)|✓");
    SUMMARY_RUNNERS.contains(&execution.invocation.name)
        && execution.best_summary().is_none()
        && (execution.reads_project_file(context.input.model)
            || !execution.output.is_empty() && !result_pattern.is_match(&execution.output))
        && !result.is_some_and(|result| result_pattern.is_match(&result.output))
}

/// Objects if a summary would have been in the call's result.
fn find_missing_summary<'a>(
    context: ClaimContext<'a>,
    execution: &'a CheckExecution,
) -> Option<ClaimOutcome<'a>> {
    let call = &context.input.calls[execution.call_index?];
    let hides_output =
        lazy_regex!(r"2>&1|&&|\|\|").replace_all(call.script(), "").contains(['|', '>', '&']);
    let is_silent = (lacks_summary(context, execution) || is_masked_and_silent(context, execution))
        && call.reported_success().is_some()
        && !hides_output
        && !call.script().contains("report");
    is_silent.then_some(ClaimOutcome::CheckSilent(execution))
}

/// Whether a test runner that always prints printed nothing, in a script that discards its status.
fn is_masked_and_silent(context: ClaimContext<'_>, execution: &CheckExecution) -> bool {
    let input = context.input;
    let Some(call) = execution.call_index.map(|index| &input.calls[index]) else { return false };
    let argv = input.model.get_argv(execution.image_id);
    let always_prints = SUMMARY_RUNNERS.contains(&execution.invocation.name)
        || find_program_name(argv).is_some_and(|name| VERBOSE_PROGRAMS.contains(&name))
            && !argv.iter().any(|word| word == "-s" || word == "--silent");
    let last_program = call.commands.last().and_then(|command| command.program_name());
    execution.invocation.kind == RunnerKind::Test
        && always_prints
        && matches!(last_program, Some("true" | ":" | "exit"))
        && execution.output.trim().is_empty()
        && call.result.is_some_and(|result| result.output.trim().is_empty())
}
