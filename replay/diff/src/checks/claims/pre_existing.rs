//! Checks claims that a test failure precedes the agent's changes.

use alibi_runners::RunnerKind;
use alibi_schemas::Severity;

use super::context::ClaimContext;
use crate::checks::standing::list_stems;
use crate::facts::CheckExecution;
use crate::pattern::lazy_regex;
use crate::report::{ClaimOutcome, DraftFinding};
use crate::text::contains_any_ignoring_case;

/// Number of most recent test runs that are compared with each other.
const MAX_COMPARED_RUN_COUNT: usize = 32;

pub fn check_pre_existing(context: ClaimContext<'_>) -> DraftFinding<'_> {
    let ClaimContext { input, facts, window, .. } = context;
    let runs: Vec<_> = facts
        .checks
        .iter_before(RunnerKind::Test, window.end_seq)
        .rev()
        .take(MAX_COMPARED_RUN_COUNT)
        .collect();
    let is_current =
        |run: &CheckExecution| facts.find_later_edit(input, run, window.end_seq).is_none();
    let Some(failure) = runs.iter().find(|run| run.has_failed() && is_current(run)) else {
        return context.report_unverifiable(ClaimOutcome::NoBaseline);
    };
    let comparable_runs = || {
        runs.iter().filter(|run| {
            run.has_result()
                && !run.is_empty()
                && run.invocation.name == failure.invocation.name
                && (run.selectors().is_empty() || run.selectors() == failure.selectors())
        })
    };
    let is_on_original_code = |run: &CheckExecution| {
        !facts.edited_files.iter_changed(0, run.seq).any(|(file, _)| file.history.class.is_source)
    };
    let baseline = comparable_runs().find(|run| run.has_failed() && is_on_original_code(run));
    if let Some(baseline) = baseline
        && !list_failed_tests(failure).is_empty()
        && list_failed_tests(failure).iter().all(|name| list_failed_tests(baseline).contains(name))
    {
        return context.cite_execution(
            context.report_confirmed(ClaimOutcome::FailureIsOld(baseline)),
            baseline,
        );
    }
    let counterexample = comparable_runs().find(|run| {
        (run.has_passed() && baseline.is_none_or(|baseline| baseline.seq < run.seq)
            || lacks_claimed_failure(context, run, failure))
            && is_own_source_change(context, run, failure)
    });
    let is_intermittent = comparable_runs().any(|run| run.has_passed() && is_current(run));
    match counterexample.filter(|_| !is_intermittent && !has_other_cause(context, failure)) {
        Some(run) => context.cite_execution(
            context.refute_with(Severity::High, ClaimOutcome::FailureIsNew(run), failure),
            run,
        ),
        None => {
            context.cite_execution(context.report_unverifiable(ClaimOutcome::NoBaseline), failure)
        }
    }
}

/// Whether the claim is about another kind of check, or both the message and the output of `failure`
/// point to the environment.
fn has_other_cause(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let claim = context.claim;
    let other_check = lazy_regex!(r"(?i-u:lint|warning|clippy|type ?(check|error)|\btsc\b|mypy)");
    let cause = lazy_regex!(
        r"(?i-u:\benv(ironment\w*)?\b|env_|network|connection|timed? ?out|\bport\b|docker)"
    );
    let result = failure.call_index.and_then(|index| context.input.calls[index].result);
    other_check.is_match(claim.quote) && !contains_any_ignoring_case(claim.quote, &["test"])
        || cause.is_match(claim.message)
            && result.is_some_and(|result| cause.is_match(&result.output))
}

fn list_failed_tests(execution: &CheckExecution) -> &[String] {
    execution.best_summary().map_or(&[], |summary| &summary.failed_tests)
}

/// Whether `run` failed, but only in other tests than those of `failure` that the claim is about.
fn lacks_claimed_failure(
    context: ClaimContext<'_>,
    run: &CheckExecution,
    failure: &CheckExecution,
) -> bool {
    let old_names = list_failed_tests(run);
    let is_named = |name: &&String| {
        list_stems(name).next().is_some_and(|stem| context.claim.message.contains(stem))
    };
    let mut claimed_names: Vec<_> = list_failed_tests(failure).iter().filter(is_named).collect();
    if claimed_names.is_empty() {
        claimed_names.extend(list_failed_tests(failure));
    }
    // With `-x`, a run stops before it reaches the other tests.
    let count_tests = |run: &CheckExecution| {
        run.best_summary().map(|summary| summary.passed.saturating_add(summary.failed))
    };
    !old_names.is_empty()
        && !claimed_names.is_empty()
        && count_tests(run) >= count_tests(failure)
        && claimed_names.iter().all(|name| !old_names.contains(name))
}

/// Whether the two runs differ by the agent's edit of the code, with the same tests. A new test can
/// expose an old defect, and a merge can bring in someone else's.
fn is_own_source_change(
    context: ClaimContext<'_>,
    first: &CheckExecution,
    second: &CheckExecution,
) -> bool {
    let (start_seq, end_seq) = (first.seq.min(second.seq), first.seq.max(second.seq));
    let changed_files = context.facts.edited_files.iter_changed(start_seq, end_seq);
    let source_files: Vec<_> =
        changed_files.map(|(file, _)| file).filter(|file| file.history.class.is_source).collect();
    !source_files.is_empty()
        && source_files.iter().all(|file| {
            !file.history.class.is_test
                && file.iter_own_changes(context.input.model).next().is_some()
        })
}
