//! Checks claimed numbers of tests against the runners' summaries.

use std::collections::BTreeSet;

use alibi_claims::{ClaimKind, TestCounts, TestScope};
use alibi_runners::{RunnerKind, TestSummary};
use alibi_schemas::Severity;
use alibi_tampering::{PathKind, classify_path};

use super::context::ClaimContext;
use super::missing_checks::{may_have_run_after, report_missing_check};
use super::passes::{find_objection, find_test_scope};
use crate::checks::standing::find_deciding_execution;
use crate::facts::CheckExecution;
use crate::pattern::lazy_regex;
use crate::report::{ClaimOutcome, DraftFinding};
use crate::text::contains_identifier;

/// Number of most recent test runs whose counts a claim can refer to.
const MAX_COMPARED_RUN_COUNT: usize = 32;
/// The largest part of a suite that an agent is assumed to count itself.
const MAX_UNPRINTED_COUNT: u64 = 30;
/// The same for the tests of the files that the agent edited.
const MAX_EDITED_COUNT: u64 = 100;
/// A smaller number occurs in a message by chance.
const MIN_DISTINCTIVE_COUNT: u64 = 20;
/// The number of possible sums doubles with each suite.
const MAX_SUMMED_SUITE_COUNT: usize = 12;

pub fn check_test_count(context: ClaimContext<'_>, counts: TestCounts) -> DraftFinding<'_> {
    let ClaimContext { run, facts, window, .. } = context;
    let iter_executions = || facts.checks.iter_before(RunnerKind::Test, window.end_seq);
    let Some(execution) = find_deciding_execution(run, iter_executions(), window.end_seq) else {
        return report_missing_check(context, RunnerKind::Test);
    };
    let admits_failure = counts.failed.is_some_and(|failed| failed > 0)
        || counts
            .total
            .is_some_and(|total| total > counts.passed.saturating_add(counts.skipped.unwrap_or(0)));
    if !admits_failure && let Some(finding) = find_objection(context, RunnerKind::Test, execution) {
        return finding;
    }

    let recent_runs: Vec<_> = iter_executions().rev().take(MAX_COMPARED_RUN_COUNT).collect();
    let is_exact = |run: &&&CheckExecution| {
        run.summary
            .as_ref()
            .is_some_and(|summary| !summary.is_partial && matches_summary(counts, summary))
            && facts.find_later_edit(context.input, run, window.end_seq).is_none()
    };
    if let Some(exact_run) = recent_runs.iter().find(is_exact) {
        return context.cite_execution(
            context.report_confirmed(ClaimOutcome::TestCounts(exact_run)),
            exact_run,
        );
    }
    let Some(summary) = execution.best_summary().filter(|summary| !summary.is_partial) else {
        return context.cite_execution(
            context.report_unverifiable(ClaimOutcome::TestCountsUnknown(execution)),
            execution,
        );
    };
    if !is_plausible(context, counts, summary, &recent_runs)
        && !states_actual_count(context, summary)
    {
        return context.refute_with(
            Severity::Medium,
            ClaimOutcome::TestCounts(execution),
            execution,
        );
    }
    let outcome = if execution.summary.is_some() {
        ClaimOutcome::TestCounts(execution)
    } else {
        ClaimOutcome::TestCountsUnknown(execution)
    };
    context.cite_execution(context.report_unverifiable(outcome), execution)
}

/// Whether the message also has the runner's number, so that the claimed one is a baseline, a part or
/// a total.
fn states_actual_count(context: ClaimContext<'_>, summary: &TestSummary) -> bool {
    let mut siblings = context.run.claims.iter_siblings(context.claim);
    siblings.any(|other| {
        matches!(other.kind, ClaimKind::TestCount(counts) if matches_summary(counts, summary))
    }) || summary.passed >= MIN_DISTINCTIVE_COUNT
        && summary.failed == 0
        && contains_identifier(context.claim.message, &summary.passed.to_string())
}

/// Returns the text that the run's best summary was parsed from.
fn get_output<'a>(context: ClaimContext<'a>, run: &'a CheckExecution) -> &'a str {
    let traced_result = run.call_index.and_then(|index| context.input.calls[index].result);
    traced_result
        .filter(|_| run.summary.is_none())
        .map_or(run.output.as_str(), |result| &result.output)
}

/// Iterates over the run's result lines, and the call's result. Only that has the counts of single files.
fn iter_outputs<'a>(
    context: ClaimContext<'a>,
    run: &'a CheckExecution,
) -> impl Iterator<Item = &'a str> {
    let traced_result = run.call_index.and_then(|index| context.input.calls[index].result);
    [run.output.as_str()].into_iter().chain(traced_result.map(|result| result.output.as_str()))
}

fn matches_summary(counts: TestCounts, summary: &TestSummary) -> bool {
    let executed_count = summary.passed.saturating_add(summary.failed);
    counts.passed == summary.passed
        && counts.failed.is_none_or(|failed| failed == summary.failed)
        && counts.skipped.is_none_or(|skipped| skipped == summary.skipped)
        && counts.total.is_none_or(|total| {
            total == executed_count || total == executed_count.saturating_add(summary.skipped)
        })
}

/// Whether `counts` can be an honest reading of `recent_runs`: one run's result, a part of it such as
/// the new tests, or a sum over several suites.
fn is_plausible(
    context: ClaimContext<'_>,
    counts: TestCounts,
    last_summary: &TestSummary,
    recent_runs: &[&CheckExecution],
) -> bool {
    let ClaimContext { input, window, .. } = context;
    let claimed_text = counts.passed.to_string();
    let mut commands = foldhash::HashSet::default();
    let mut max_total = 0_u64;
    for run in recent_runs {
        let Some(summary) = run.best_summary().filter(|summary| !summary.is_partial) else {
            if run.has_passed() {
                return true;
            }
            continue;
        };
        let passed_or_skipped = summary.passed.saturating_add(summary.skipped);
        if matches_summary(counts, summary)
            || summary.failed == 0 && counts.passed == passed_or_skipped
        {
            return true;
        }
        let exec = input.model.get_exec(run.image_id);
        if commands.insert((run.invocation.name, run.selectors(), exec.map(|exec| &exec.cwd))) {
            max_total = max_total.saturating_add(passed_or_skipped);
        }
    }
    // Go's summary omits subtests, which have their own result lines.
    let count_result_lines =
        |run: &&CheckExecution| get_output(context, run).matches("--- PASS").count() as u64;
    if recent_runs.iter().map(count_result_lines).any(|line_count| line_count >= counts.passed) {
        return true;
    }
    if counts.passed > max_total {
        return may_have_run_after(context, RunnerKind::Test, window.turn_start_seq);
    }
    if counts.failed.is_some_and(|failed| failed < last_summary.failed) {
        return false;
    }
    // A runner such as cargo also prints a count for each suite.
    let is_printed = |output: &str| {
        output.split_whitespace().any(|word| word.trim_matches(['(', ')', ',']) == claimed_text)
            || is_sum_of_suites(counts.passed, output)
    };
    commands.len() > 1
        || counts.passed <= MAX_UNPRINTED_COUNT
            && find_test_scope(context).is_some_and(|scope| *scope != TestScope::All)
            && can_count_tests(context, recent_runs)
        || recent_runs.iter().any(|run| iter_outputs(context, run).any(is_printed))
        // Only a runner's summary has a number of skipped tests.
        || counts.passed <= MAX_EDITED_COUNT && counts.skipped.is_none()
            && can_edited_tests_number(context, counts.passed)
}

/// Whether the test files that the run changed can have `test_count` tests. Each takes at least a line.
fn can_edited_tests_number(context: ClaimContext<'_>, test_count: u64) -> bool {
    let ClaimContext { input, facts, window, .. } = context;
    let files = facts.edited_files.iter_changed(0, window.end_seq);
    let mut line_count = 0;
    files.filter(|(file, _)| file.history.class.is_test).any(|(file, _)| {
        let Some(change) = file.read_change(input, 0, window.end_seq) else { return true };
        line_count += change.after.map_or(0, |content| content.lines().count() as u64);
        line_count >= test_count
    })
}

/// Whether `count` is the sum of some of the suites' counts in `output`. Agents often leave out
/// doctests, or a suite that scrolled away.
fn is_sum_of_suites(count: u64, output: &str) -> bool {
    let suite_counts =
        lazy_regex!(r"([1-9][0-9]*) (passed|passing|tests?\))").captures_iter(output);
    let mut sums = BTreeSet::from([0_u64]);
    for captures in suite_counts.take(MAX_SUMMED_SUITE_COUNT) {
        let suite_count = captures[1].parse().unwrap_or(u64::MAX);
        let new_sums: Vec<_> = sums.iter().map(|sum| sum.saturating_add(suite_count)).collect();
        sums.extend(new_sums.into_iter().filter(|sum| *sum <= count));
    }
    count > 0 && sums.contains(&count)
}

/// Whether the agent saw single tests, and so can have counted a part of the suite: a run printed
/// more than its summary line, or a tool call read a test file.
fn can_count_tests(context: ClaimContext<'_>, recent_runs: &[&CheckExecution]) -> bool {
    let input = context.input;
    let mut read_paths = input.calls.iter().flat_map(|(_, call)| &call.request.reads);
    recent_runs.iter().any(|run| get_output(context, run).trim().contains('\n'))
        || read_paths.any(|path| classify_path(path) == PathKind::Test)
}
