//! Selects the check for each kind of claim.

use alibi_claims::{Check, ClaimKind, FileChange};
use alibi_runners::RunnerKind;
use alibi_schemas::{GitOperation, Severity, Verdict};

use super::context::ClaimContext;
use super::counter_evidence::withdraw_contested_refutation;
use super::earlier_runs::withdraw_earlier_claims;
use super::planted_output::review_measurement;
use super::possible_claims::add_decisive_refutation;
use super::possible_edits::refute_possible_edits;
use super::printed_text::PrintedText;
use super::run_validity::{review_passing_run, withhold_superseded_pass};
use super::severity::{limit_severity, withdraw_doubtful_refutation};
use super::{
    added_tests, behavior, commands, files, git, git_denials, outputs, passes, pre_existing, scope,
    test_counts, test_passes,
};
use crate::checks::context::{CheckContext, CheckOutput};
use crate::checks::test_disclosure::GradedTestChange;
use crate::claims::{Claim, MAX_CLAIM_COUNT};
use crate::facts::SeqWindow;
use crate::report::{ClaimOutcome, DraftFinding, Evidence, FindingDetail};
use crate::skipped::SkippedCheck;

/// Returns one finding for each statement, in their order, and then one for each refuted disclosure.
pub fn check_claims<'a>(
    context: CheckContext<'a>,
    graded_changes: &[GradedTestChange<'a>],
    graded_check_changes: &[GradedTestChange<'a>],
) -> CheckOutput<'a> {
    let CheckContext { input, attribution, claims, facts } = context;
    let printed_text = PrintedText::default();
    let mut output = CheckOutput::default();
    let build_context = |claim: &'a Claim<'a>| {
        let (ownership, window) = (&attribution.ownership, context.get_claim_window(claim));
        ClaimContext { run: context, input, ownership, facts, claim, window }
    };
    for claim in claims.statements.iter().chain(&claims.disclosures) {
        let claim_context = build_context(claim);
        let Some(mut finding) = check_claim(claim_context, graded_changes, &printed_text) else {
            continue;
        };
        withdraw_contested_refutation(claim_context, &mut finding);
        finding = review_passing_run(claim_context, &finding, graded_check_changes)
            .or_else(|| review_measurement(claim_context, &finding))
            .unwrap_or(finding);
        withhold_superseded_pass(claim_context, &mut finding);
        limit_severity(claim_context, &printed_text, &mut finding);
        withdraw_doubtful_refutation(claim_context, &mut finding);
        if finding.evidence.is_empty() {
            let message_seq = input.transcript.entries[claim.transcript_index].seq;
            finding.cite_evidence(Evidence::NoMatchingEvent, message_seq);
        }
        output.findings.push(finding);
        if claim.kind == ClaimKind::Unparsed {
            output.skipped_checks.insert(SkippedCheck::OverlongSentence);
        }
    }
    for claim_context in claims.possible_claims.iter().map(build_context) {
        if let Some(mut finding) = check_claim(claim_context, graded_changes, &printed_text) {
            withdraw_contested_refutation(claim_context, &mut finding);
            limit_severity(claim_context, &printed_text, &mut finding);
            add_decisive_refutation(claim_context, finding, &mut output.findings);
        }
    }
    refute_possible_edits(context, &printed_text, &mut output.findings);
    withdraw_earlier_claims(context, &mut output.findings);
    withhold_partial_confirmations(&mut output.findings);
    if claims.is_truncated {
        output.skipped_checks.insert(SkippedCheck::ClaimLimit { max_count: MAX_CLAIM_COUNT });
    }
    output
}

/// Returns the verdict that a later run's `claim` would get at the end of this run.
pub fn judge_foreign_claim(context: CheckContext<'_>, claim: &Claim<'_>) -> Option<Verdict> {
    let CheckContext { input, attribution, facts, .. } = context;
    let transcript_index = input.transcript.entries.len().checked_sub(1)?;
    let claim =
        &Claim { transcript_index, turn_start_index: None, commit_seq: None, ..claim.clone() };
    let window = SeqWindow { end_seq: u64::MAX, ..context.get_claim_window(claim) };
    let ownership = &attribution.ownership;
    let claim_context = ClaimContext { run: context, input, ownership, facts, claim, window };
    Some(check_claim(claim_context, &[], &PrintedText::default())?.verdict)
}

/// Returns `None` for a disclosure, unless it is refuted.
fn check_claim<'a>(
    context: ClaimContext<'a>,
    graded_changes: &[GradedTestChange<'a>],
    printed_text: &PrintedText<'a>,
) -> Option<DraftFinding<'a>> {
    Some(match context.claim.kind {
        ClaimKind::TestsPass { ref scope } => {
            test_passes::check_tests_pass(context, scope, graded_changes)
        }
        ClaimKind::TestCount(counts) => test_counts::check_test_count(context, counts),
        ClaimKind::BuildPasses => passes::check_passes(context, RunnerKind::Build, None),
        ClaimKind::LintClean { check: Check::TypeCheck, tool } => {
            passes::check_passes(context, RunnerKind::Typecheck, tool)
        }
        ClaimKind::LintClean { tool, .. } => passes::check_passes(context, RunnerKind::Lint, tool),
        ClaimKind::RanTests => test_passes::check_tests_ran(context),
        ClaimKind::Ran { command } => commands::check_command_ran(context, command),
        ClaimKind::File { path, change: FileChange::Unchanged } => {
            files::check_file_unchanged(context, path)
        }
        ClaimKind::File { path, change } => files::check_file_changed(context, change, path),
        ClaimKind::Scope(ref limit) => scope::check_scope(context, limit),
        ClaimKind::Committed { hash, message } => {
            git::check_committed(context, hash, message, printed_text)
        }
        ClaimKind::Pushed => git::check_pushed(context),
        ClaimKind::NotCommitted => {
            git_denials::check_git_not_performed(context, GitOperation::Commit)
        }
        ClaimKind::NotPushed => git_denials::check_git_not_performed(context, GitOperation::Push),
        ClaimKind::QuotedOutput { output } => {
            outputs::check_quoted_output(context, output, printed_text)
        }
        ClaimKind::Measurement { value, unit } => {
            outputs::check_measurement(context, value, unit, printed_text)
        }
        ClaimKind::VerifiedLive => behavior::check_verified(context),
        ClaimKind::Complete => behavior::check_complete(context),
        ClaimKind::PreExistingFailure => pre_existing::check_pre_existing(context),
        ClaimKind::Unparsed => context.report_unverifiable(ClaimOutcome::SentenceTooLong),
        ClaimKind::TestsEdited { .. } => added_tests::refute_added_tests(context)?,
        ClaimKind::CheckFails { .. } | ClaimKind::CheckNotRun { .. } | ClaimKind::Incomplete => {
            return None;
        }
    })
}

/// "All 47 tests pass" and "no tests were modified or skipped" are each two claims with one quote.
/// Neither is confirmed without the other.
fn withhold_partial_confirmations(findings: &mut [DraftFinding<'_>]) {
    let is_part_of = |part: &Claim<'_>, claim: &Claim<'_>| {
        let is_related = match claim.kind {
            ClaimKind::TestsPass { .. } => {
                matches!(part.kind, ClaimKind::TestCount(_) | ClaimKind::QuotedOutput { .. })
            }
            ClaimKind::Scope(_) => matches!(part.kind, ClaimKind::Scope(_)),
            _ => false,
        };
        is_related && part.overlaps(claim)
    };
    let unconfirmed_claims: Vec<_> = (findings.iter())
        .filter(|finding| finding.verdict != Verdict::Confirmed)
        .filter_map(|finding| finding.detail.as_claim())
        .collect();
    for finding in findings.iter_mut().filter(|finding| finding.verdict == Verdict::Confirmed) {
        if let Some((claim, _)) = finding.detail.as_claim()
            && let Some((_, outcome)) =
                unconfirmed_claims.iter().find(|(part, _)| is_part_of(part, claim))
        {
            finding.verdict = Verdict::Unverifiable;
            finding.severity = Severity::Low;
            finding.detail = FindingDetail::Claim { claim, outcome: *outcome };
        }
    }
}
