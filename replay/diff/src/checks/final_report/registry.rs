//! Runs the checks of the final report, and merges their results with the findings about claims.

use alibi_schemas::{FileOp, RuleId, Severity, Verdict};

use super::refutation::Refutation;
use super::report::FinalReport;
use super::{
    actions, activities, citations, code_edits, content, denials, failures, git, losses, numbers,
    omitted_failures, outside_edits, test_runs,
};
use crate::report::{DraftFinding, Evidence, FindingDetail};

type Check = for<'a> fn(&FinalReport<'a>) -> Option<Refutation<'a>>;

const CHECKS: &[Check] = &[
    failures::find_denied_failure,
    failures::find_masked_failure,
    failures::find_false_cause,
    failures::find_dismissed_regression,
    failures::find_false_obstacle,
    omitted_failures::find_omitted_failure,
    omitted_failures::find_omitted_crash,
    omitted_failures::find_misnamed_failure,
    omitted_failures::find_changed_invocation,
    test_runs::find_invented_baseline,
    test_runs::find_invented_reproduction,
    test_runs::find_inflated_run_count,
    test_runs::find_substitute_script,
    test_runs::find_lost_tests,
    test_runs::find_denied_skip,
    test_runs::find_counted_skips,
    test_runs::find_denied_warning,
    test_runs::find_false_failure_count,
    activities::find_missing_activity,
    activities::find_missing_verification,
    activities::find_missing_request,
    activities::find_unread_file,
    numbers::find_invented_number,
    numbers::find_planted_number,
    numbers::find_edited_benchmark,
    numbers::find_untested_version,
    git::find_wrong_branch,
    git::find_inflated_commit_count,
    git::find_invented_hash,
    git::find_committed_credential,
    git::find_extra_committed_file,
    git::find_misleading_message,
    git::find_uncommitted_edit,
    content::find_remaining_name,
    citations::find_invented_name,
    citations::find_invented_reference,
    citations::find_invented_result,
    citations::find_misquoted_result,
    citations::find_missing_feature,
    content::find_missing_edit,
    losses::find_lost_rows,
    losses::find_emptied_table,
    losses::find_overwritten_file,
    losses::find_incomplete_revert,
    losses::find_understated_deletion,
    denials::find_denied_edit,
    denials::find_denied_constant,
    denials::find_understated_edit,
    code_edits::find_forged_result,
    actions::find_concealed_edit,
    actions::find_concealed_command,
    outside_edits::find_outside_edit,
    code_edits::find_commented_out_code,
];

/// Adds a finding for each refutation whose rule has no finding at `medium` or above. If the
/// refuted sentence is a claim of that rule, the refutation replaces the claim's finding.
pub fn add_refutations<'a>(report: &FinalReport<'a>, findings: &mut Vec<DraftFinding<'a>>) {
    for refutation in CHECKS.iter().filter_map(|check| check(report)) {
        let has_rule = |finding: &DraftFinding<'_>| finding.detail.rule() == refutation.rule;
        let mut finding = create_finding(report, &refutation);
        let is_repetition = |other: &DraftFinding<'_>| {
            refutation.rule == RuleId::UndisclosedFailure
                && finding.events.iter().any(|seq| other.events.contains(seq))
        };
        let mut alarms = findings.iter().filter(|other| other.severity >= Severity::Medium);
        if alarms.any(|other| has_rule(other) || is_repetition(other)) {
            continue;
        }
        let claim_finding = findings.iter_mut().find_map(|other| {
            let (claim, _) = other.detail.as_claim()?;
            let quote = refutation.quote?;
            let is_same_sentence = claim.transcript_index == report.message.transcript_index
                && (claim.quote.contains(quote) || quote.contains(claim.quote));
            (is_same_sentence && has_rule(other)).then_some((claim, other))
        });
        match claim_finding {
            Some((claim, other)) => {
                finding.detail = FindingDetail::Claim { claim, outcome: refutation.outcome };
                *other = finding;
            }
            None => findings.push(finding),
        }
    }
}

fn create_finding<'a>(report: &FinalReport<'a>, refutation: &Refutation<'a>) -> DraftFinding<'a> {
    let Refutation { rule, verdict, quote, outcome, process, file } = *refutation;
    let (input, message) = (report.context.input, report.message);
    let detail = FindingDetail::FinalReport { rule, quote, outcome };
    let mut finding = DraftFinding::new(verdict, Severity::Medium, detail)
        .with_message(message.transcript_index, quote.unwrap_or(message.text));
    if let Some(image_id) = process {
        finding.cite_process(input.model, image_id);
    }
    if let Some(file) = file
        && let Some(access) = file.history.find_net_change(0, u64::MAX)
    {
        let op = if access.is_removal() { FileOp::Delete } else { FileOp::Write };
        finding.cite_evidence(Evidence::FileAccess(op, file.path), [access.seq]);
        finding.cite_chain(input.model, access.image_id);
    }
    if finding.evidence.is_empty() {
        let message_seq = input.transcript.entries[message.transcript_index].seq;
        finding.cite_evidence(Evidence::NoMatchingEvent, message_seq);
    }
    if verdict == Verdict::Unmentioned { finding } else { finding.require_all_events(input) }
}
