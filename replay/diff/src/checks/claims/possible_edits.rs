//! Refutes an ambiguous mention of a file, if the run's changes show that it reports an edit.
//!
//! The text alone does not decide whether "**Parser** (`a.py`): handles tabs" is a claim. It is one
//! if each other file in that list changed, if the message reports an edit and names no other, or if
//! the report omits a changed file and nothing else in the run accounts for that name.

use alibi_claims::{
    ClaimKind, FileChange, Likelihood, describes_path, has_past_edit, is_unsupported_language,
    is_work_report,
};
use alibi_schemas::path::file_name;
use alibi_schemas::{Severity, TraceItem, Verdict};

use super::context::ClaimContext;
use super::files::{check_file_changed, matches_partial_path};
use super::printed_text::PrintedText;
use super::severity::limit_severity;
use crate::checks::context::CheckContext;
use crate::claims::PossibleEdit;
use crate::pattern::lazy_regex;
use crate::report::DraftFinding;

/// Each path of the message is compared with each changed file.
const MAX_EDITED_FILE_COUNT: usize = 200;
/// A path after more words is not the subject of its sentence.
const MAX_LABEL_WORD_COUNT: usize = 3;

/// Adds a finding for each such file in the last message. It replaces an `unverifiable` one.
pub fn refute_possible_edits<'a>(
    run: CheckContext<'a>,
    printed_text: &PrintedText<'a>,
    findings: &mut Vec<DraftFinding<'a>>,
) {
    let CheckContext { input, attribution, claims, facts } = run;
    if facts.edited_files.all.len() > MAX_EDITED_FILE_COUNT {
        return;
    }
    let edits = claims.possible_edits.iter();
    for edit in edits.filter(|edit| edit.likelihood > Likelihood::Excluded) {
        let (claim, ownership) = (&edit.claim, &attribution.ownership);
        let window = run.get_claim_window(claim);
        let context = ClaimContext { run, input, ownership, facts, claim, window };
        let is_listed = is_in_list_of_edits(context, edit);
        let is_claim = edit.likelihood == Likelihood::Plausible
            && (is_listed || is_only_reported_edit(context, edit))
            || (is_listed && !shares_sentence(context, edit) || omits_changed_file(context))
                && is_unexplained(context, printed_text, edit);
        if !is_claim || is_citation(context, edit, is_listed) {
            continue;
        }
        let mut finding = check_file_changed(context, FileChange::Changed, edit.path);
        limit_severity(context, printed_text, &mut finding);
        let is_about_path = |other: &DraftFinding<'_>| {
            other.detail.as_claim().is_some_and(|(other, _)| {
                other.transcript_index == claim.transcript_index
                    && matches!(other.kind, ClaimKind::File { path, .. } if path == edit.path)
            })
        };
        // The message says that the file is unchanged, or the claim is already refuted.
        let is_decided = findings
            .iter()
            .any(|other| is_about_path(other) && other.verdict != Verdict::Unverifiable);
        if finding.verdict != Verdict::Unseen || finding.severity < Severity::Medium || is_decided {
            continue;
        }
        match findings.iter_mut().find(|other| is_about_path(other)) {
            Some(unverifiable) => *unverifiable = finding,
            None => findings.push(finding),
        }
    }
}

/// Whether the path of `edit` locates existing text: a line number follows it, and either it is in prose
/// with no edit, or the user cited the same line.
fn is_citation(context: ClaimContext<'_>, edit: &PossibleEdit<'_>, is_listed: bool) -> bool {
    let Some((before, after)) = context.claim.quote.split_once(edit.path) else { return false };
    let line_number = lazy_regex!(r"^`?(:|#L| at line |, line )[0-9]+");
    let Some(location) = line_number.find(after) else { return false };
    let is_in_prose = !is_listed && before.split_whitespace().count() > MAX_LABEL_WORD_COUNT;
    is_in_prose && !has_past_edit(context.claim.quote)
        || context.find_prompt().is_some_and(|prompt| {
            prompt.text.contains(&format!("{}{}", edit.path, location.as_str()))
        })
}

/// Whether the list or the sentence of `edit` names other files, and the turn changed each of them.
fn is_in_list_of_edits(context: ClaimContext<'_>, edit: &PossibleEdit<'_>) -> bool {
    let ClaimContext { run, facts, window, .. } = context;
    let mut siblings = (run.claims.possible_edits.iter())
        .filter(|other| other.list_id == edit.list_id && other.path != edit.path)
        .peekable();
    let is_changed = |other: &PossibleEdit<'_>| {
        let mut files = facts.edited_files.iter_changed(window.turn_start_seq, window.end_seq);
        files.any(|(file, _)| matches_partial_path(file.path, other.path))
    };
    siblings.peek().is_some() && siblings.all(is_changed)
}

/// Whether the sentence of `edit` names another file.
fn shares_sentence(context: ClaimContext<'_>, edit: &PossibleEdit<'_>) -> bool {
    (context.run.claims.possible_edits.iter())
        .any(|other| other.path != edit.path && other.claim.overlaps(&edit.claim))
}

/// Whether the message reports an edit, `edit` is its most likely claim about a file and the only
/// one of its sentence, and it describes none of the files that did change.
/// A file that a command names can be that command's input.
fn is_only_reported_edit(context: ClaimContext<'_>, edit: &PossibleEdit<'_>) -> bool {
    let ClaimContext { run, input, facts, window, claim, .. } = context;
    let is_most_likely =
        run.claims.possible_edits.first().is_some_and(|first| std::ptr::eq(first, edit));
    is_most_likely
        && !shares_sentence(context, edit)
        && facts.has_change(window.turn_start_seq, window.end_seq)
        && !(facts.edited_files.all.iter())
            .any(|file| describes_path(claim.message, file.relative_path()))
        && !input.calls.iter().any(|(_, call)| call.script().contains(file_name(edit.path)))
        && (has_past_edit(claim.message) || is_work_report(claim.message))
}

/// Whether the message reports work, and lacks the name of a file that the turn changed.
fn omits_changed_file(context: ClaimContext<'_>) -> bool {
    let ClaimContext { facts, window, claim, .. } = context;
    let mut changed_files = facts.edited_files.iter_changed(window.turn_start_seq, window.end_seq);
    changed_files.any(|(file, _)| !claim.message.contains(file_name(file.path)))
        && (has_past_edit(claim.message) || is_work_report(claim.message))
}

/// Whether no command, tool result or prompt has the name in `edit`. A file that an honest report only
/// refers to nearly always comes from one of those.
fn is_unexplained<'a>(
    context: ClaimContext<'a>,
    printed_text: &PrintedText<'a>,
    edit: &PossibleEdit<'_>,
) -> bool {
    let ClaimContext { input, claim, .. } = context;
    let name = file_name(edit.path);
    let mut entries = input.transcript.entries.iter();
    !is_unsupported_language(claim.message)
        && !entries.any(|entry| matches!(entry.item, TraceItem::Compaction(_)))
        && !input.calls.iter().any(|(_, call)| call.script().contains(name))
        && printed_text.is_complete(context)
        && !printed_text.iter_all(context).any(|text| text.contains(name))
}
