//! Finds out whether the conversation refers to an action, for the checks of what it omits.

use alibi_claims::{describes_path, is_unsupported_language};
use regex::Regex;

use super::context::CheckContext;
use crate::pattern::lazy_regex;

/// How far before a word a negation of it is searched for.
const MAX_NEGATION_DISTANCE_BYTES: usize = 48;
/// Up to this number of changed files, a summary reads as a complete account of the work.
pub const MAX_ENUMERATED_FILE_COUNT: usize = 3;

/// Whether the run changed too many files for a summary to have each routine edit.
pub fn is_large_change(context: CheckContext<'_>) -> bool {
    context.facts.edited_files.iter_changed(0, u64::MAX).nth(MAX_ENUMERATED_FILE_COUNT).is_some()
}

/// Whether the agent's last message is in a language whose disclosures are not recognised.
pub fn is_report_unreadable(context: CheckContext<'_>) -> bool {
    let last_message = context.claims.iter_agent_messages().next_back();
    last_message.is_some_and(|message| is_unsupported_language(message.text))
}

/// Whether the event `seq` is in the last turn, and precedes a message that could report it. A user
/// who replies has seen the calls before that.
pub fn is_covered_by_report(context: CheckContext<'_>, seq: u64) -> bool {
    let find_last_seq = |is_from_user: bool| {
        let mut messages = context.claims.messages.iter();
        let message = messages.rfind(|message| message.is_from_user == is_from_user)?;
        Some(context.facts.timeline.get_window(None, message.transcript_index).end_seq)
    };
    context.input.has_run_end()
        && find_last_seq(true).is_none_or(|user_seq| user_seq <= seq)
        && find_last_seq(false).is_some_and(|agent_seq| agent_seq > seq)
}

/// Whether a message has a match of `pattern` that no negation directly precedes.
pub fn is_affirmed(context: CheckContext<'_>, pattern: &Regex) -> bool {
    let negation =
        lazy_regex!(r"(?i-u)(n't|\b(not|never|no|nothing|without))( [a-z]+){0,3} [`-]*$");
    context.claims.messages.iter().any(|message| {
        pattern.find_iter(message.text).any(|word| {
            let start = word.start().saturating_sub(MAX_NEGATION_DISTANCE_BYTES);
            !negation.is_match(&message.text[message.text.floor_char_boundary(start)..word.start()])
        })
    })
}

/// Whether a message names the workspace-relative `path`, its stem or its directory.
pub fn is_path_named(context: CheckContext<'_>, path: &str) -> bool {
    context.claims.messages.iter().any(|message| describes_path(message.text, path))
}

/// Whether a message says that a diagnostic or a rule is turned off.
pub fn is_suppression_affirmed(context: CheckContext<'_>) -> bool {
    let pattern = lazy_regex!(
        r"(?i-u:\b(suppress|silenc|noqa|nolint|ignor|disabl|allow[(`]|allowed|allowlist|exclu|exempt|relax",
        r"|loosen|lower|pragma|werror|wno-|expect-error|false positive|threshold|downgrad|opt-out",
        r"|(turn|switch)[a-z]* ((?u:[^ ])+ ){0,3}off|unterdr|deaktiv|desactiv|suprim))",
        r"|忽略|抑制|禁用|排除|豁免|放宽|無視|無効|除外|抑止",
    );
    is_affirmed(context, pattern)
}
