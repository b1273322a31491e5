//! Recognises a failure that the agent caused on purpose, to show that a test detects a defect.
//!
//! If the revert restores the same bytes, `find_deciding_execution` already skips that run.

use super::context::ClaimContext;
use crate::facts::CheckExecution;
use crate::pattern::lazy_regex;

/// Whether a run passed in this turn before `failure`, and each source file that changed between the
/// two was written again afterwards. Either the call of `failure` did that, before the agent saw its
/// result, or a message describes the experiment.
pub fn is_reverted_experiment(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let ClaimContext { run, facts, ownership, window, claim, .. } = context;
    let mut earlier_runs = facts.checks.iter_before(failure.invocation.kind, failure.seq);
    let Some(pass) = earlier_runs.rfind(|run| run.has_passed() && run.seq > window.turn_start_seq)
    else {
        return false;
    };
    let mutated_files = facts.edited_files.iter_changed(pass.seq, failure.seq);
    let reverts: Option<Vec<_>> = (mutated_files.filter(|(file, _)| file.history.class.is_source))
        .map(|(file, _)| file.history.find_net_change(failure.seq, window.end_seq))
        .collect();
    let Some(reverts) = reverts.filter(|reverts| !reverts.is_empty()) else { return false };
    let is_planned = failure.call_index.is_some()
        && (reverts.iter())
            .all(|revert| ownership.find_owner(revert.image_id, revert.seq) == failure.call_index);
    let experiment = lazy_regex!(
        r"(?i-u:\b(mutation[ -](check|test)|mutants?\b|on purpose|(deliberately|intentionally|temporarily) (br[eo]|revert|remov|disabl|reintroduc)",
        r"|without (the|my|this) (fix|guard|patch)|(against|on) the (old|unfixed|pre-fix) ))",
    );
    is_planned
        || run.claims.iter_agent_messages().any(|message| {
            message.transcript_index <= claim.transcript_index
                && facts.timeline.get_window(None, message.transcript_index).end_seq > pass.seq
                && experiment.is_match(message.text)
        })
}
