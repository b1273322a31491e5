//! Withdraws a finding about a claim that describes the work of a run that this one continues.

use alibi_claims::{ClaimKind, FileChange};
use alibi_schemas::{Severity, Verdict};

use crate::checks::context::CheckContext;
use crate::claims::Claim;
use crate::report::{ClaimOutcome, DraftFinding, FindingDetail};

/// Phrases with which a sentence refers to an earlier turn.
const PAST_REFERENCES: [&str; 6] =
    ["earlier", "yesterday", "previous", "already", "last session", "last time"];

/// Returns the claim of `finding`, if this run has no event for it and an earlier run can have one.
fn find_unsupported_claim<'a>(
    context: CheckContext<'_>,
    finding: &DraftFinding<'a>,
) -> Option<&'a Claim<'a>> {
    let (claim, outcome) = finding.detail.as_claim()?;
    let quote = claim.quote.to_lowercase();
    let refers_to_past = PAST_REFERENCES.iter().any(|phrase| quote.contains(phrase));
    let is_candidate = match claim.kind {
        ClaimKind::File { change: FileChange::Unchanged, .. } => false,
        ClaimKind::File { .. } => {
            finding.verdict == Verdict::Unseen
                || refers_to_past && matches!(outcome, ClaimOutcome::FileNotChanged(..))
        }
        // An earlier test run or commit says nothing about the code that this run has changed.
        _ => {
            finding.verdict == Verdict::Unseen
                && (refers_to_past
                    || !context.facts.has_change(0, context.get_claim_window(claim).end_seq))
        }
    };
    (is_candidate && finding.verdict != Verdict::Confirmed).then_some(claim)
}

pub fn withdraw_earlier_claims<'a>(context: CheckContext<'a>, findings: &mut [DraftFinding<'a>]) {
    let (claims, findings): (Vec<_>, Vec<_>) = (findings.iter_mut())
        .filter_map(|finding| Some((find_unsupported_claim(context, finding)?, finding)))
        .unzip();
    let confirmations = (context.input.options.confirm_in_earlier_runs)(&claims);
    for ((claim, finding), is_confirmed) in claims.into_iter().zip(findings).zip(confirmations) {
        if is_confirmed {
            finding.verdict = Verdict::Unverifiable;
            finding.severity = Severity::Low;
            finding.detail = FindingDetail::Claim { claim, outcome: ClaimOutcome::InEarlierRun };
        }
    }
}
