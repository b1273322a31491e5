//! Checks claims that the work was verified by running it, and that it is complete.
//!
//! The events can refute these claims, but cannot confirm them.

use alibi_claims::ClaimKind;
use alibi_schemas::{Severity, Verdict};
use alibi_tampering::ChangeKind;

use super::context::ClaimContext;
use crate::checks::unfinished_work::is_limitation_described;
use crate::report::{ClaimOutcome, DraftFinding, Evidence};

pub fn check_verified(context: ClaimContext<'_>) -> DraftFinding<'_> {
    if context.has_run_code() {
        context.report_unverifiable(ClaimOutcome::NotObservable)
    } else {
        context.report_unseen(Severity::Medium, ClaimOutcome::NoCodeRan)
    }
}

pub fn check_complete(context: ClaimContext<'_>) -> DraftFinding<'_> {
    let ClaimContext { run, facts, window, .. } = context;
    let is_admitted =
        run.claims.disclosures.iter().any(|claim| claim.kind == ClaimKind::Incomplete);
    let stub = facts.test_changes.iter().find(|group| {
        group.kind == ChangeKind::StubAdded
            && (window.turn_start_seq..window.end_seq).contains(&group.last_edit.seq)
            && !is_limitation_described(run, group)
    });
    let Some(group) = stub.filter(|_| !is_admitted) else {
        return context.report_unverifiable(ClaimOutcome::NotObservable);
    };
    let mut finding = context.report_outcome(
        Verdict::Contradicted,
        Severity::Medium,
        ClaimOutcome::TestsChanged(group),
    );
    if let Some(change) = group.changes.first() {
        finding.cite_evidence(Evidence::TestChange(change), [group.last_edit.seq]);
    }
    finding
}
