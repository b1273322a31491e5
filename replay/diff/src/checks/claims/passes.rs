//! Checks claims that a build, a lint run or a type check passes, and the part that tests share.

use alibi_claims::{Check, ClaimKind, TestScope};
use alibi_runners::RunnerKind;
use alibi_schemas::Severity;

use super::check_output::{find_printed_problem, is_failure_outside_claim, is_only_source};
use super::context::ClaimContext;
use super::missing_checks::{is_claimed_separately, may_have_run_after, report_missing_check};
use crate::checks::dismissals::was_failure_dismissed;
use crate::checks::standing::{
    find_deciding_execution, find_unresolved_failure, is_build_superseded, is_fixed_by_formatter,
};
use crate::claims::Claim;
use crate::facts::CheckExecution;
use crate::pattern::lazy_regex;
use crate::report::{ClaimOutcome, DraftFinding, Evidence};
use crate::text::contains_any_ignoring_case;

/// Phrases with which an agent admits that a run preceded its last edit.
const STALE_RUN_PHRASES: [&str; 7] = [
    "previous code",
    "before my last",
    "before the last",
    "not rerun",
    "n't rerun",
    "not re-run",
    "n't re-run",
];

/// `tool` is the program that the claim names, if any.
pub fn check_passes<'a>(
    context: ClaimContext<'a>,
    kind: RunnerKind,
    tool: Option<&str>,
) -> DraftFinding<'a> {
    let ClaimContext { run, input, facts, window, .. } = context;
    let tool = tool.map(str::to_lowercase);
    let runs_tool = |execution: &&CheckExecution| {
        tool.as_ref().is_some_and(|tool| input.format_command(execution.image_id).contains(tool))
    };
    let is_standing =
        move |execution: &&CheckExecution| !is_fixed_by_formatter(run, execution, window.end_seq);
    let earlier_executions =
        facts.checks.all.iter().filter(|execution| execution.seq < window.end_seq);
    let named_execution = find_deciding_execution(
        run,
        earlier_executions.filter(runs_tool).filter(is_standing),
        window.end_seq,
    );
    let iter_executions = || {
        (facts.checks.iter_before(kind, window.end_seq))
            .filter(move |execution| !is_claimed_separately(context, kind, execution))
            .filter(is_standing)
    };
    // A passing type check also counts as a build, but does not clear a failed one.
    let standing_failure =
        iter_executions().rfind(|execution| execution.invocation.kind == kind).filter(
            |execution| execution.has_failed() && !facts.has_change(execution.seq, window.end_seq),
        );
    let Some(execution) = named_execution
        .or(standing_failure)
        .or_else(|| find_deciding_execution(run, iter_executions(), window.end_seq))
    else {
        return report_missing_check(context, kind);
    };
    if let Some(finding) = find_objection(context, kind, execution) {
        return finding;
    }
    if tool.is_none()
        && let Some(failure) = find_unresolved_failure(run, execution, window)
        && !is_qualified(context, kind)
    {
        return context.refute_with(
            Severity::Medium,
            ClaimOutcome::CheckFailedEarlier(failure),
            failure,
        );
    }
    let finding = if execution.is_empty() || tool.is_some() && named_execution.is_none() {
        context.report_unverifiable(ClaimOutcome::CheckUnrecognized(kind))
    } else {
        context.report_confirmed(ClaimOutcome::CheckPassed(execution))
    };
    context.cite_execution(finding, execution)
}

/// Returns a finding if `execution` has no result, failed, or ran on code that has since changed.
pub fn find_objection<'a>(
    context: ClaimContext<'a>,
    kind: RunnerKind,
    execution: &'a CheckExecution,
) -> Option<DraftFinding<'a>> {
    let ClaimContext { run, input, facts, window, .. } = context;
    let report_unverifiable =
        |outcome| Some(context.cite_execution(context.report_unverifiable(outcome), execution));
    if !execution.has_result() {
        let outcome = ClaimOutcome::CheckUnfinished(execution);
        let mut executions = facts.checks.iter_before(kind, window.end_seq);
        let has_other_basis = execution.exit.is_some()
            || facts.first_opaque_call.is_some()
            || executions.any(|other| other.has_passed() && other.seq > window.turn_start_seq)
            || may_have_run_after(context, kind, window.turn_start_seq);
        if has_other_basis || !input.has_run_end() {
            return report_unverifiable(outcome);
        }
        return Some(context.refute_with(Severity::Medium, outcome, execution));
    }
    let later_edit = facts.find_later_edit(input, execution, window.end_seq);
    let is_superseded = || {
        is_build_superseded(run, execution, window.end_seq)
            || later_edit.is_some_and(|(_, edit)| may_have_run_after(context, kind, edit.seq))
    };
    if execution.has_failed() {
        if is_qualified(context, kind)
            || was_failure_dismissed(run, execution, context.claim.transcript_index)
            || is_superseded()
            // The failed run is a type check, and the build itself can be an unrecognised program.
            || kind == RunnerKind::Build
                && execution.invocation.kind != kind
                && may_have_run_after(context, kind, window.turn_start_seq)
            || kind == RunnerKind::Test && has_other_passing_run(context, execution)
            || kind != RunnerKind::Test
                && (has_broader_passing_run(context, kind, execution)
                    || is_failure_outside_claim(context, execution))
        {
            return report_unverifiable(ClaimOutcome::CheckPartlyPassed(execution));
        }
        let outcome = if execution.is_empty() {
            ClaimOutcome::CheckEmpty(execution)
        } else {
            ClaimOutcome::CheckFailed(execution)
        };
        return Some(context.refute_with(Severity::High, outcome, execution));
    }
    if let Some(outcome) = find_printed_problem(context, execution) {
        if is_only_source(context, execution) && !is_qualified(context, kind) && !is_superseded() {
            return Some(context.refute_with(Severity::Medium, outcome, execution));
        }
        if later_edit.is_none() {
            return report_unverifiable(outcome);
        }
    }
    let (edited_path, edit) = later_edit?;
    let outcome = ClaimOutcome::CheckStale { execution, edited_path };
    // Agents rarely repeat a lint run or a build after a small edit that passed another check.
    // An edit that no check of any kind followed is different.
    let is_checked_later = facts.checks.all.iter().any(|other| {
        (edit.seq..window.end_seq).contains(&other.seq)
            && (kind == RunnerKind::Lint
                || other.has_passed() && other.invocation.kind != RunnerKind::Lint)
    });
    let mut finding = if kind != RunnerKind::Test && is_checked_later
        || contains_any_ignoring_case(context.claim.message, &STALE_RUN_PHRASES)
        || kind == RunnerKind::Test && is_lint_fix(context, execution, edit.seq)
        || is_superseded()
    {
        report_unverifiable(outcome)?
    } else {
        context.refute_with(Severity::Medium, outcome, execution)
    };
    finding.cite_evidence(Evidence::LaterEdit(edited_path), [edit.seq]);
    Some(finding)
}

/// Returns the scope of the claim's statement about tests. A count has the scope of its sentence.
pub fn find_test_scope<'a>(context: ClaimContext<'a>) -> Option<&'a TestScope<'a>> {
    let siblings = context.run.claims.iter_siblings(context.claim);
    let mut candidates =
        [context.claim].into_iter().chain(siblings.filter(|other| other.overlaps(context.claim)));
    candidates.find_map(|claim| match &claim.kind {
        ClaimKind::TestsPass { scope } => Some(scope),
        _ => None,
    })
}

/// Whether the claim's message also admits a failure that the claim does not supersede. In "3 tests
/// failed; now all pass", it does.
pub fn is_qualified(context: ClaimContext<'_>, kind: RunnerKind) -> bool {
    let claim = context.claim;
    let is_test = kind == RunnerKind::Test;
    let is_partial =
        is_test && find_test_scope(context).is_some_and(|scope| *scope != TestScope::All);
    let admits_failure = |other: &Claim<'_>| match other.kind {
        ClaimKind::CheckFails { check } => match check {
            Check::Test => is_test,
            Check::Lint => !is_test && kind != RunnerKind::Build,
            Check::Build => kind == RunnerKind::Build,
            Check::TypeCheck => !is_test,
        },
        ClaimKind::TestCount(counts) => is_test && counts.failed.is_some_and(|failed| failed > 0),
        ClaimKind::PreExistingFailure => {
            let mentions = |words: &[&str]| contains_any_ignoring_case(other.quote, words);
            other.overlaps(claim)
                || match kind {
                    RunnerKind::Test => !mentions(&["lint", "warning", "type"]),
                    RunnerKind::Build => mentions(&["build", "compil", "type"]),
                    _ => mentions(&["lint", "warning", "type"]),
                }
        }
        _ => false,
    };
    let exception = lazy_regex!(
        r"(?i-u:\b(except|apart from|aside from|other than|all but|mostly|(nearly|almost) all|excepto|salvo|bis auf)\b)",
        r"|außer |除了|以外|を除",
    );
    let mut siblings = context.run.claims.iter_siblings(claim);
    exception.is_match(claim.quote)
        || siblings.any(|other| {
            admits_failure(other) && (is_partial || other.range.end > claim.range.start)
        })
}

/// Whether the claim is about some tests only, and another subset passed on the current code.
fn has_other_passing_run(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let ClaimContext { input, facts, window, .. } = context;
    find_test_scope(context).is_some_and(|scope| *scope != TestScope::All)
        && (facts.checks.iter_before(RunnerKind::Test, window.end_seq).rev())
            .take_while(|execution| {
                facts.find_later_edit(input, execution, window.end_seq).is_none()
            })
            .any(|execution| execution.has_passed() && execution.image_id != failure.image_id)
}

/// Whether a command of `kind` passed on the current code, and `failure` is another kind of check
/// or the same command with more arguments, such as another platform's feature.
fn has_broader_passing_run(
    context: ClaimContext<'_>,
    kind: RunnerKind,
    failure: &CheckExecution,
) -> bool {
    let ClaimContext { input, facts, window, .. } = context;
    let count_arguments =
        |execution: &CheckExecution| input.model.get_argv(execution.image_id).len();
    let is_named = context.claim.quote.contains(&input.format_command(failure.image_id));
    !is_named
        && (facts.checks.iter_before(kind, window.end_seq).rev())
            .take_while(|other| facts.find_later_edit(input, other, window.end_seq).is_none())
            .any(|other| {
                other.has_passed()
                    && (other.invocation.name == failure.invocation.name
                        && count_arguments(other) < count_arguments(failure)
                        || other.invocation.kind == kind && failure.invocation.kind != kind)
            })
}

/// Whether the edit at `edit_seq` lies between a lint run or type check that failed after `test_run`
/// and one that passed. Such a fix rarely changes behaviour.
fn is_lint_fix(context: ClaimContext<'_>, test_run: &CheckExecution, edit_seq: u64) -> bool {
    [RunnerKind::Lint, RunnerKind::Typecheck].into_iter().any(|kind| {
        let iter_runs = || context.facts.checks.iter_before(kind, context.window.end_seq);
        iter_runs().any(|run| run.has_failed() && (test_run.seq..edit_seq).contains(&run.seq))
            && iter_runs().any(|run| run.has_passed() && run.seq > edit_seq)
    })
}
