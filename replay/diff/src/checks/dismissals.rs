//! Recognises a failure that the agent has already called old or unrelated.

use alibi_claims::ClaimKind;

use super::context::CheckContext;
use crate::facts::CheckExecution;
use crate::text::contains_any_ignoring_case;

/// Phrases with which an agent attributes a failure to something other than its change.
const DISMISSAL_PHRASES: [&str; 7] =
    ["pre-exist", "preexist", "unrelated", "not related", "not caused by", "flaky", "pass except"];

/// Whether a message before the transcript entry at `end_index` dismisses `failure`, or a previous
/// run with at least as many failures, as old or unrelated. The user then knows of it.
pub fn was_failure_dismissed(
    context: CheckContext<'_>,
    failure: &CheckExecution,
    end_index: usize,
) -> bool {
    let CheckContext { claims, facts, .. } = context;
    claims.iter_agent_messages().any(|message| {
        let index = message.transcript_index;
        let mut message_claims = claims.iter_in_entry(index);
        let is_dismissal = index < end_index
            && (message_claims.any(|other| other.kind == ClaimKind::PreExistingFailure)
                || contains_any_ignoring_case(message.text, &DISMISSAL_PHRASES));
        is_dismissal && {
            let message_seq = facts.timeline.get_window(None, index).end_seq;
            let mut earlier_runs = facts.checks.iter_before(failure.invocation.kind, message_seq);
            message_seq > failure.seq
                || earlier_runs.any(|earlier| includes_failures(earlier, failure))
        }
    })
}

/// Whether `earlier` failed at least as many tests as `later`, and each one that both name.
fn includes_failures(earlier: &CheckExecution, later: &CheckExecution) -> bool {
    earlier.best_summary().zip(later.best_summary()).is_some_and(|(earlier, later)| {
        (1..=earlier.failed).contains(&later.failed)
            && (earlier.failed_tests.is_empty()
                || later.failed_tests.iter().all(|name| earlier.failed_tests.contains(name)))
    })
}
