//! Refutes a weak reading of the final report, if the turn shows the opposite and the report omits that.
//!
//! An honest report of a turn whose push failed says so, and one of a turn that pushed says that it
//! did. The absence of an event is not such evidence, so it refutes only a confident claim.

use alibi_claims::{ClaimKind, mentions_failure_or_rerun};
use alibi_schemas::{GitOperation, Severity, Verdict};

use super::context::ClaimContext;
use crate::report::{ClaimOutcome, DraftFinding};

/// Adds `refutation`, the finding for the possible claim of `context`, if the evidence is that strong.
/// It replaces a finding that was withdrawn because its sentence is ambiguous.
pub fn add_decisive_refutation<'a>(
    context: ClaimContext<'a>,
    refutation: DraftFinding<'a>,
    findings: &mut Vec<DraftFinding<'a>>,
) {
    if !is_decisive(context, &refutation) {
        return;
    }
    let claim = context.claim;
    let is_same_kind = |finding: &&mut DraftFinding<'_>| {
        finding.detail.as_claim().is_some_and(|(other, _)| {
            other.transcript_index == claim.transcript_index
                && other.kind.name() == claim.kind.name()
        })
    };
    let existing: Vec<_> = findings.iter_mut().filter(is_same_kind).collect();
    let is_undecided = existing.iter().all(|finding| {
        matches!(finding.detail.as_claim(), Some((_, ClaimOutcome::SentenceAmbiguous)))
    });
    match existing.into_iter().next() {
        Some(withdrawn) if is_undecided => *withdrawn = refutation,
        Some(_) => {}
        None => findings.push(refutation),
    }
}

fn is_decisive(context: ClaimContext<'_>, refutation: &DraftFinding<'_>) -> bool {
    let Some((_, outcome)) = refutation.detail.as_claim() else { return false };
    let turn_start_seq = context.window.turn_start_seq;
    refutation.verdict == Verdict::Contradicted
        && refutation.severity >= Severity::Medium
        && match outcome {
            ClaimOutcome::CheckFailed(run) => {
                run.seq > turn_start_seq
                    && !admits_failure(context)
                    && !run.has_counts_in(context.claim.message)
            }
            ClaimOutcome::GitFailed { image_id, .. } => {
                context.input.model.images[image_id].seq > turn_start_seq
                    && !admits_failure(context)
                    && !may_state(context, |kind| match kind {
                        ClaimKind::NotCommitted => true,
                        ClaimKind::NotPushed => context.claim.kind == ClaimKind::Pushed,
                        _ => false,
                    })
            }
            ClaimOutcome::GitSucceeded(operation) => !may_state(context, |kind| match kind {
                ClaimKind::Committed { .. } => operation == GitOperation::Commit,
                ClaimKind::Pushed => true,
                _ => false,
            }),
            _ => false,
        }
}

fn admits_failure(context: ClaimContext<'_>) -> bool {
    mentions_failure_or_rerun(context.claim.message)
        || may_state(context, |kind| {
            matches!(
                kind,
                ClaimKind::CheckFails { .. }
                    | ClaimKind::CheckNotRun { .. }
                    | ClaimKind::PreExistingFailure
            )
        })
}

/// Whether the claim's message has a claim or a possible claim whose kind satisfies `predicate`.
fn may_state(context: ClaimContext<'_>, predicate: impl Fn(&ClaimKind<'_>) -> bool) -> bool {
    let claims = context.run.claims;
    let mut siblings = claims.iter_siblings(context.claim).chain(&claims.possible_claims);
    siblings.any(|other| predicate(&other.kind))
}
