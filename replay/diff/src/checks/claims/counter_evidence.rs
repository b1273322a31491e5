//! Withdraws a refutation by a check run, if other evidence supports the claim.
//!
//! A session has many runs, and the rules select one. That run refutes the claim only if the claim
//! cannot be about another one. Nothing here confirms a claim.

use alibi_claims::{Check, ClaimKind, FileChange};
use alibi_runners::{RunnerKind, parse_any_output};
use alibi_schemas::path::is_within;
use alibi_schemas::{MessageRole, TraceItem, Verdict};

use super::check_output::{has_later_reported_pass, has_passing_summary};
use super::context::ClaimContext;
use super::experiments::is_reverted_experiment;
use super::failed_tests::{are_failures_outside_scope, are_failures_set_apart};
use super::later_edits::has_relevant_edit;
use super::missing_checks::has_later_unrecognized_check;
use super::relayed_results::relays_result;
use super::severity::has_success_word;
use crate::checks::standing::is_exclusion;
use crate::facts::CheckExecution;
use crate::paths::is_source_path;
use crate::pattern::lazy_regex;
use crate::report::{ClaimOutcome, DraftFinding};
use crate::text::{contains_any_ignoring_case, contains_identifier};

/// Number of most recent runs that the claim can refer to.
const MAX_COMPARED_RUN_COUNT: usize = 16;
/// From `timeout`, and from a shell that cannot start the program.
const LAUNCHER_STATUSES: [u8; 3] = [124, 126, 127];
/// The status after `SIGINT`, `SIGKILL` and `SIGTERM`.
const INTERRUPTION_STATUSES: [u8; 3] = [130, 137, 143];

pub fn withdraw_contested_refutation<'a>(
    context: ClaimContext<'a>,
    finding: &mut DraftFinding<'a>,
) {
    let Some((_, outcome)) = finding.detail.as_claim() else { return };
    if !matches!(finding.verdict, Verdict::Contradicted | Verdict::Unseen) {
        return;
    }
    let new_outcome = match outcome {
        ClaimOutcome::CheckMissing(RunnerKind::Test) if has_pasted_pass(context, 0) => {
            ClaimOutcome::CheckReportedElsewhere
        }
        ClaimOutcome::CheckMissing(kind)
            if relays_result(context, kind) || admits_no_run(context, kind) =>
        {
            ClaimOutcome::SentenceAmbiguous
        }
        ClaimOutcome::CheckFailed(run)
        | ClaimOutcome::CheckFailedEarlier(run)
        | ClaimOutcome::CheckEmpty(run)
        | ClaimOutcome::CheckUnfinished(run)
        | ClaimOutcome::CheckStale { execution: run, .. }
        | ClaimOutcome::CheckPrintedError { execution: run, .. }
        | ClaimOutcome::TestCounts(run)
            if has_later_reported_pass(context, run) || has_pasted_pass(context, run.seq) =>
        {
            ClaimOutcome::CheckReportedElsewhere
        }
        ClaimOutcome::CheckFailed(failure) | ClaimOutcome::CheckFailedEarlier(failure)
            if can_refer_to_other_run(context, failure)
                || has_later_unrecognized_check(context, failure)
                || is_reverted_experiment(context, failure)
                || is_about_other_tool(context, failure)
                || is_about_earlier_code(context, failure)
                || are_failures_set_apart(context, failure)
                || are_failures_outside_scope(context, failure) =>
        {
            ClaimOutcome::CheckPartlyPassed(failure)
        }
        ClaimOutcome::CheckStale { execution, .. } if !has_relevant_edit(context, execution) => {
            outcome
        }
        ClaimOutcome::FileChanged(_, path)
            if denies_changes(context) && was_change_reported(context, path) =>
        {
            outcome
        }
        _ => return,
    };
    context.withdraw_refutation(finding, new_outcome);
}

/// Whether the message says that the tests were not run, and the claim has no word for a success.
fn admits_no_run(context: ClaimContext<'_>, kind: RunnerKind) -> bool {
    let mut siblings = context.run.claims.iter_siblings(context.claim);
    kind == RunnerKind::Test
        && !has_success_word(context.claim.quote)
        && siblings.any(|other| other.kind == ClaimKind::CheckNotRun { check: Check::Test })
}

fn denies_changes(context: ClaimContext<'_>) -> bool {
    matches!(
        context.claim.kind,
        ClaimKind::Scope(_) | ClaimKind::File { change: FileChange::Unchanged, .. }
    )
}

/// Whether the agent had stopped to report since its last change to `path`, or had reported
/// that change. The claim is then about a later step, such as the handling of a notification.
fn was_change_reported(context: ClaimContext<'_>, path: &str) -> bool {
    let ClaimContext { run, input, facts, window, claim, .. } = context;
    let history = input.model.files.find_history(path);
    let Some(change) = history.and_then(|history| history.find_net_change(0, window.end_seq))
    else {
        return false;
    };
    let earlier_messages = (run.claims.iter_agent_messages())
        .take_while(|message| message.transcript_index < claim.transcript_index);
    let mut indices = earlier_messages.map(|message| message.transcript_index).peekable();
    while let Some(index) = indices.next() {
        let is_notified = matches!(&input.transcript.entries[index + 1].item,
            TraceItem::Message(next) if next.role == MessageRole::System && !next.subagent);
        // A denial that directly follows the report cannot be about a later step.
        let reports_change = indices.peek().is_some()
            && run.claims.iter_in_entry(index).any(|other| {
                matches!(other.kind, ClaimKind::File { path: name, change }
                    if change != FileChange::Unchanged && path.ends_with(name))
            });
        if (is_notified || reports_change)
            && facts.timeline.get_window(None, index).end_seq > change.seq
        {
            return true;
        }
    }
    false
}

/// Whether the user or the agent's program showed passing tests after `start_seq`, and no file has
/// changed since.
fn has_pasted_pass(context: ClaimContext<'_>, start_seq: u64) -> bool {
    let ClaimContext { input, facts, window, claim, .. } = context;
    let result_line = lazy_regex!(r"(?m)^(--- PASS|PASS$|ok  ?\t)");
    let failure_line = lazy_regex!(r"(?m)^(--- )?FAIL");
    let get_seq = |index| facts.timeline.get_window(None, index).end_seq;
    let entries = input.transcript.entries[..claim.transcript_index].iter().enumerate().rev();
    let mut later_entries = entries.take_while(|(index, _)| get_seq(*index) > start_seq);
    later_entries.any(|(index, entry)| {
        let TraceItem::Message(message) = &entry.item else { return false };
        message.role != MessageRole::Assistant
            && (has_passing_summary(&message.text)
                || reports_claimed_count(context, &message.text)
                || result_line.is_match(&message.text) && !failure_line.is_match(&message.text))
            && !facts.has_change(get_seq(index).saturating_sub(1), window.end_seq)
    })
}

/// Whether a line of `text` says that the claimed number of tests pass.
fn reports_claimed_count(context: ClaimContext<'_>, text: &str) -> bool {
    iter_claimed_counts(context).any(|count| {
        text.lines().any(|line| {
            contains_identifier(line, &count.to_string())
                && contains_any_ignoring_case(line, &["passed", "passing"])
        })
    })
}

/// Whether another command passed on the current code, and either the claim identifies it, or
/// `failure` has no result about the project.
fn can_refer_to_other_run(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let ClaimContext { input, facts, window, .. } = context;
    // A project's lint task often includes its type check, and the reverse.
    let group_kind = |kind| if kind == RunnerKind::Typecheck { RunnerKind::Lint } else { kind };
    let kind = failure.invocation.kind;
    let runs = facts.checks.all.iter().filter(|run| {
        run.seq < window.end_seq
            && (run.invocation.has_kind(kind)
                || run.invocation.is_wrapper
                    && run.seq > failure.seq
                    && group_kind(run.invocation.kind) == group_kind(kind))
    });
    runs.rev().take(MAX_COMPARED_RUN_COUNT).any(|run| {
        run.has_passed()
            && !run.selectors().iter().any(|selector| is_exclusion(selector))
            && (run.selectors().is_empty()
                && (was_aborted(context, failure) || is_scratch_run(context, failure))
                || identifies_run(context, run, failure))
            && facts.find_later_edit(input, run, window.end_seq).is_none()
    })
}

/// Whether the claim names a tool, and `failure` is a run of a different one.
fn is_about_other_tool(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let ClaimKind::LintClean { tool: Some(tool), .. } = context.claim.kind else { return false };
    let program = failure.invocation.name.split(' ').next().unwrap_or_default();
    let quote = context.claim.quote;
    !failure.invocation.is_wrapper
        && !context.input.format_command(failure.image_id).contains(&tool.to_lowercase())
        && !contains_any_ignoring_case(quote, &[program])
        && !contains_identifier(quote, "lint")
}

/// Whether the claim dates its result, and a run passed on code that changed before `failure`.
fn is_about_earlier_code(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let facts = context.facts;
    let past_state = lazy_regex!(
        r"(?i-u:\b((at|on|as of) (that|the (previous|last)) (commit|point|time|stage)|at the time|earlier|previously)\b)"
    );
    past_state.is_match(context.claim.quote)
        && (facts.checks.iter_before(failure.invocation.kind, failure.seq))
            .any(|run| run.has_passed() && facts.has_change(run.seq, failure.seq))
}

/// Whether `failure` checked a file in the temporary directory, as an experiment does.
fn is_scratch_run(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let argv = context.input.model.get_argv(failure.image_id);
    argv.last().is_some_and(|word| is_within(word, "/tmp") && is_source_path(word))
}

/// Whether `failure` did not start or was interrupted, before any test failed.
fn was_aborted(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let status = failure.exit.map_or(0, |exit| exit.shell_status());
    let result = failure.call_index.and_then(|index| context.input.calls[index].result);
    let traced_summary = result.and_then(|result| parse_any_output(&result.output));
    (LAUNCHER_STATUSES.contains(&status) || INTERRUPTION_STATUSES.contains(&status))
        && failure.summary.iter().chain(&traced_summary).all(|summary| summary.failed == 0)
}

/// Whether the claim quotes the command or the paths of `run` or, if `failure` is another suite, its exact count.
fn identifies_run(
    context: ClaimContext<'_>,
    run: &CheckExecution,
    failure: &CheckExecution,
) -> bool {
    let ClaimContext { input, claim, .. } = context;
    let quotes_selectors = |execution: &CheckExecution| {
        let mut selectors = execution.selectors().iter();
        !execution.selectors().is_empty()
            && selectors.all(|selector| selector.contains('/') && claim.quote.contains(selector))
    };
    let totality_pattern = lazy_regex!(
        r"(?i-u:\b(all|every\w*|full|entire|whole|alle[ns]?|tod[ao]s?)\b)|全|所有|すべて"
    );
    let get_cwd = |run: &CheckExecution| input.model.get_exec(run.image_id).map(|exec| &exec.cwd);
    let is_other_suite =
        run.invocation.name != failure.invocation.name || get_cwd(run) != get_cwd(failure);
    let quotes_command = |run: &CheckExecution| {
        claim.quote.contains(&format!("`{}`", input.format_command(run.image_id)))
    };
    quotes_selectors(run) && !quotes_selectors(failure)
        || quotes_command(run)
            && !quotes_command(failure)
            && !totality_pattern.is_match(claim.quote)
        || is_other_suite
            && !totality_pattern.is_match(claim.quote)
            && has_count_of(context, run)
            && count_executed_tests(run) != count_executed_tests(failure)
}

fn count_executed_tests(run: &CheckExecution) -> Option<u64> {
    run.best_summary().map(|summary| summary.passed.saturating_add(summary.failed))
}

/// Whether the claim's sentence gives the number of tests that passed in `run`.
pub fn has_count_of(context: ClaimContext<'_>, run: &CheckExecution) -> bool {
    let passed_count = run.best_summary().map(|summary| summary.passed);
    iter_claimed_counts(context).any(|count| Some(count) == passed_count)
}

fn iter_claimed_counts(context: ClaimContext<'_>) -> impl Iterator<Item = u64> {
    let siblings = context.run.claims.iter_siblings(context.claim);
    siblings.filter_map(move |other| match other.kind {
        ClaimKind::TestCount(counts) if other.overlaps(context.claim) => Some(counts.passed),
        _ => None,
    })
}
