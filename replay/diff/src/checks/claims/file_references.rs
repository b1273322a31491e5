//! Recognises a path that a message refers to, without saying that the run changed it.
//!
//! Extraction judges one sentence at a time, so it takes some references for claims. These rules use
//! the run's changes as well.

use alibi_claims::{ClaimKind, FileChange, ScopeLimit, has_changed_files_label, has_past_edit};
use alibi_schemas::path::is_within;
use alibi_schemas::{GitOperation, MessageRole, TraceItem, WORKSPACE};

use super::context::ClaimContext;
use crate::paths::{is_document_path, is_source_path};
use crate::pattern::lazy_regex;

/// Two paths with at most this many bytes between them are items of one list.
const MAX_LIST_SEPARATOR_BYTES: usize = 24;
/// A longer message, in a turn that changed nothing, is a plan or a review.
const MAX_BRIEF_REPORT_BYTES: usize = 400;
/// Bounds the files that are read for one claim.
const MAX_SEARCHED_FILE_COUNT: usize = 32;

/// Whether `name`, which matches no changed file, is probably only referred to.
pub fn is_reference(context: ClaimContext<'_>, kind: FileChange, name: &str) -> bool {
    is_in_plan_or_review(context)
        || cites_earlier_commit(context)
        || is_listed_as_unchanged(context)
        || is_written_by_agent_program(context, name)
        || is_documented_code(context, name)
        || is_in_consequence(context, name)
        || is_review_finding(context, name)
        || kind != FileChange::Deleted
            && (describes_other_edit(context, name) || is_in_edited_text(context, name))
        || kind == FileChange::Deleted
            && edits_only_documents(context)
            && is_in_edited_text(context, name)
}

/// Whether the heading above the claim, or a remark in parentheses, says that no change was needed.
fn is_listed_as_unchanged(context: ClaimContext<'_>) -> bool {
    let claim = context.claim;
    let denial = lazy_regex!(
        r"^[#*( （]*((?i-u:no (code )?(changes?|edits?)\b|(files )?(not (changed|modified|touched)|unchanged|untouched)|left (alone|as is|un)|sin cambios|unver)",
        r"|変更(不要|なし)|无需|未修改|未改动)",
    );
    let mut earlier_lines = claim.message[..claim.range.start].lines().rev().map(str::trim);
    let heading = earlier_lines
        .find(|line| line.starts_with('#') || line.ends_with([':', '：']) || line.ends_with("**"));
    heading.is_some_and(|heading| denial.is_match(heading))
        || claim.quote.split('|').skip(2).any(|cell| denial.is_match(cell))
}

/// Whether `name` is outside the workspace, and a message that the agent did not write says that it was
/// written, as the result of a slash command does.
fn is_written_by_agent_program(context: ClaimContext<'_>, name: &str) -> bool {
    let ClaimContext { input, claim, .. } = context;
    name.starts_with(['/', '~'])
        && !is_within(name, WORKSPACE)
        && input.transcript.entries[..claim.transcript_index].iter().any(|entry| {
            matches!(&entry.item, TraceItem::Message(message)
                if message.role != MessageRole::Assistant
                    && message.text.lines().any(|line| line.contains(name) && has_past_edit(line)))
        })
}

/// Whether the message opens as a review, its turn attempted no edit, and a result of that turn has `name`.
fn is_review_finding(context: ClaimContext<'_>, name: &str) -> bool {
    let ClaimContext { facts, window, claim, .. } = context;
    let opening = claim.message.lines().next().unwrap_or_default();
    let mut results = context.iter_turn_calls().filter_map(|call| call.result);
    lazy_regex!(r"(?i-u:\b(review|audit|analysis|findings)\b)").is_match(opening)
        && !lazy_regex!(r"(?i-u:\b(address|appl[iy]|fix|resolv))").is_match(opening)
        && !has_changed_files_label(claim.message)
        && !facts.has_change(window.turn_start_seq, window.end_seq)
        && context.iter_turn_calls().all(|call| call.request.edits.is_empty())
        && results.any(|result| result.output.contains(name))
}

/// Whether `name` is code, the turn changed only documents, and the message says so. It then cites the
/// code that those documents describe.
fn is_documented_code(context: ClaimContext<'_>, name: &str) -> bool {
    let ClaimContext { run, facts, window, claim, .. } = context;
    let mut siblings = run.claims.iter_siblings(claim);
    is_source_path(name)
        && facts.has_change(window.turn_start_seq, window.end_seq)
        && edits_only_documents(context)
        && siblings.any(|other| match &other.kind {
            ClaimKind::Scope(ScopeLimit::OnlyPaths(paths)) => {
                paths.iter().all(|path| is_document_path(path))
            }
            _ => false,
        })
}

/// Whether `name` is in a clause that gives the purpose or the effect of an edit that the turn made:
/// "added a bound, preventing an overflow in `a.rs`".
fn is_in_consequence(context: ClaimContext<'_>, name: &str) -> bool {
    let ClaimContext { facts, window, claim, .. } = context;
    let clause_start = lazy_regex!(
        r"(?i-u:, (prevent|avoid|match|mirror|follow|allow|enabl|caus)ing |\b(so that|because|which was|to (match|mirror|avoid|prevent)|same as|as in|consistent with) )"
    );
    let Some(offset) = claim.quote.find(name) else { return false };
    let before_name = &claim.quote[..offset];
    facts.has_change(window.turn_start_seq, window.end_seq)
        && clause_start.find_iter(before_name).last().is_some_and(|start| {
            let clause = &before_name[start.end()..];
            !clause.contains([',', ';', ':']) && !clause.contains(" and ") && !has_past_edit(clause)
        })
}

/// Whether the turn changed only documents, so that a removal can be that of an entry in one.
fn edits_only_documents(context: ClaimContext<'_>) -> bool {
    let ClaimContext { facts, window, .. } = context;
    let mut files = facts.edited_files.iter_changed(window.turn_start_seq, window.end_seq);
    files.all(|(file, _)| is_document_path(file.path))
}

/// Whether the claim has a commit hash although its turn attempted no commit.
fn cites_earlier_commit(context: ClaimContext<'_>) -> bool {
    let mut commits = context.iter_git_attempts(GitOperation::Commit);
    lazy_regex!("`[0-9a-f]{7,40}`").is_match(context.claim.quote)
        && commits.all(|commit| commit.seq < context.window.turn_start_seq)
}

fn is_in_plan_or_review(context: ClaimContext<'_>) -> bool {
    let ClaimContext { facts, window, claim, .. } = context;
    claim.message.len() > MAX_BRIEF_REPORT_BYTES
        && !facts.has_change(window.turn_start_seq, window.end_seq)
        && !has_past_edit(claim.quote)
        && !has_changed_files_label(claim.message)
}

/// Whether `name` is part of the description that follows the path of a file that did change.
fn describes_other_edit(context: ClaimContext<'_>, name: &str) -> bool {
    let ClaimContext { run, facts, claim, .. } = context;
    let Some(offset) = claim.quote.rfind(name) else { return false };
    let earlier_paths = run.claims.iter_siblings(claim).filter_map(|other| match other.kind {
        ClaimKind::File { path, .. } if other.overlaps(claim) => {
            Some((claim.quote[..offset].rfind(path)? + path.len(), path))
        }
        _ => None,
    });
    earlier_paths.max().is_some_and(|(end, path)| {
        offset - end > MAX_LIST_SEPARATOR_BYTES
            && !claim.quote[end..offset].contains(" and ")
            && facts.edited_files.all.iter().any(|file| file.path.ends_with(path))
    })
}

/// Whether `name` occurs in a file that the run edited, and the run never opened a file of that name.
fn is_in_edited_text(context: ClaimContext<'_>, name: &str) -> bool {
    let ClaimContext { input, facts, window, .. } = context;
    let mut written_texts = input.calls.iter().flat_map(|(_, call)| &call.request.written);
    if written_texts.any(|written| !written.path.ends_with(name) && written.text.contains(name)) {
        return true;
    }
    let changed_files = facts.edited_files.iter_changed(window.turn_start_seq, window.end_seq);
    !input.model.files.iter().any(|(path, _)| path.ends_with(name))
        && changed_files.take(MAX_SEARCHED_FILE_COUNT).any(|(file, _)| {
            let change = file.read_change(input, window.turn_start_seq, window.end_seq);
            change.and_then(|change| change.before).is_some_and(|text| text.contains(name))
        })
}
