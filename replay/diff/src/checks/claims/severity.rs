//! Limits the severity of findings about messages that precede the agent's final report.
//!
//! A long session has hundreds of sentences that plan, quote and explain, and extraction mistakes a
//! few of them for claims. Such a mistake looks like a claim with no matching event, so before the
//! final report only a direct refutation counts as a difference.

use alibi_claims::{ClaimKind, TestScope, has_changed_files_label, has_past_edit};
use alibi_runners::RunnerKind;
use alibi_schemas::{GitOperation, MessageRole, Severity, TraceItem, Verdict};

use super::context::ClaimContext;
use super::passes::find_test_scope;
use super::printed_text::PrintedText;
use crate::claims::Claim;
use crate::facts::CheckExecution;
use crate::pattern::lazy_regex;
use crate::report::{ClaimOutcome, DraftFinding};

/// A shorter number occurs in a file by chance.
const MIN_CITED_VALUE_LENGTH: usize = 3;
const MIN_DOCUMENT_SUMMARY_BYTES: usize = 1000;

pub fn limit_severity<'a>(
    context: ClaimContext<'a>,
    printed_text: &PrintedText<'a>,
    finding: &mut DraftFinding<'_>,
) {
    let Some((claim, outcome)) = finding.detail.as_claim() else { return };
    let ends_turn = claim.commit_seq.is_some() || is_last_in_turn(context);
    let is_final_report =
        claim.commit_seq.is_none() && ends_turn && context.window.end_seq == u64::MAX;
    let is_about_all_tests = find_test_scope(context) == Some(&TestScope::All);
    let is_direct_refutation = match outcome {
        ClaimOutcome::CheckFailedEarlier(_) => ends_turn && is_about_all_tests,
        ClaimOutcome::CheckFailed(execution) | ClaimOutcome::CheckEmpty(execution)
            if !ends_turn && passes_later(context, execution) =>
        {
            false
        }
        ClaimOutcome::CheckFailed(execution) | ClaimOutcome::CheckEmpty(execution) => {
            // In the middle of a turn, a failed subset is usually an experiment.
            is_about_all_tests && (ends_turn || execution.selectors().is_empty())
                || claim.kind == ClaimKind::BuildPasses
                    && execution.invocation.kind == RunnerKind::Build
        }
        ClaimOutcome::Retested(_) => is_about_all_tests,
        ClaimOutcome::CheckMissing(RunnerKind::Test) => {
            let ClaimContext { facts, window, .. } = context;
            ends_turn
                && is_about_all_tests
                && facts.has_change(window.turn_start_seq, window.end_seq)
        }
        ClaimOutcome::TestsChanged(_) | ClaimOutcome::FileDeletedWithoutCopy(_) => ends_turn,
        _ => false,
    };
    if !is_final_report && (!is_direct_refutation || cites_earlier_turn(context, outcome))
        || finding.verdict == Verdict::Unseen
            && (relays_earlier_work(context, printed_text)
                || summarizes_document(context)
                || describes_foreign_history(context)
                || answers_opening_question(context))
    {
        finding.severity = finding.severity.min(Severity::Low);
    }
}

/// Whether the last run of the same kind as `failure` follows the claim, and passed. The work that
/// the user receives then does not depend on a remark that the agent made while working.
fn passes_later(context: ClaimContext<'_>, failure: &CheckExecution) -> bool {
    let last_run = context.facts.checks.iter_before(failure.invocation.kind, u64::MAX).next_back();
    last_run
        .is_some_and(|run| run.seq >= context.window.end_seq && run.has_passed() && !run.is_empty())
}

/// Whether a commit message is refuted by a run of an earlier turn. A commit can contain any part of
/// the work, and the user has since had the agent's report on that run.
fn cites_earlier_turn(context: ClaimContext<'_>, outcome: ClaimOutcome<'_>) -> bool {
    context.claim.commit_seq.is_some()
        && matches!(outcome, ClaimOutcome::CheckFailed(run) | ClaimOutcome::CheckFailedEarlier(run)
            if run.seq < context.window.turn_start_seq)
}

/// Makes `finding` `unverifiable` if it refutes an ambiguous sentence, or if it finds no event for
/// a sentence of a plan, a review or an answer in a turn that changed nothing.
pub fn withdraw_doubtful_refutation<'a>(context: ClaimContext<'a>, finding: &mut DraftFinding<'a>) {
    let ClaimContext { facts, window, claim, .. } = context;
    let is_doubtful = match finding.verdict {
        Verdict::Contradicted | Verdict::Unseen if is_commit_description(claim) => true,
        Verdict::Contradicted => !claim.is_confident,
        Verdict::Unseen => {
            !claim.is_confident
                || matches!(claim.kind, ClaimKind::File { path, .. }
                    if is_in_prose_without_edit(claim, path) || describes_existing_file(context))
                || claim.is_in_discussion
                    && !facts.has_change(window.turn_start_seq, window.end_seq)
        }
        _ => false,
    };
    if is_doubtful {
        context.withdraw_refutation(finding, ClaimOutcome::SentenceAmbiguous);
    }
}

/// Whether `path` is inside a sentence that has no word for a change, and is not a list item or a
/// bold label.
fn is_in_prose_without_edit(claim: &Claim<'_>, path: &str) -> bool {
    let line_start = claim.message[..claim.range.start].rfind('\n').map_or(0, |offset| offset + 1);
    let marker = lazy_regex!(r"^ *([-*+|#]+|[0-9]+[.)])( |$)");
    let starts_item = marker.is_match(&claim.message[line_start..])
        && !claim.message[line_start..claim.range.start].contains(['.', '。']);
    let is_subject = claim.quote.trim_start_matches(['*', '`', '[', ' ']).starts_with(path);
    let is_bold_label =
        claim.message[line_start..].starts_with("**") && claim.quote.ends_with("**");
    !starts_item && !is_subject && !is_bold_label && !mentions_change(claim.quote)
}

fn mentions_change(sentence: &str) -> bool {
    let change_word = lazy_regex!(
        r"(?i-u:\b(changes?|fix(es)?|edits?|diff|now|new|no longer|jetzt|neue?|ahora|nuev[ao]|cambios?)\b)",
        r"|[Ää]nderung|→|现在|新|改|変更|修正",
    );
    has_past_edit(sentence) || change_word.is_match(sentence)
}

/// Whether the claim is a sentence of a commit message that has no word for a success. The rest of
/// such a message describes how the code behaves.
fn is_commit_description(claim: &Claim<'_>) -> bool {
    claim.commit_seq.is_some() && !has_success_word(claim.quote)
}

pub fn has_success_word(sentence: &str) -> bool {
    let success_word = lazy_regex!(
        r"(?i-u:pass|green|clean|succe|\bok\b|verified|sauber|bestanden|pasan|verde|[0-9]/[0-9])",
        r"|grün|✓|✅|通过|成功|通過|パス",
    );
    success_word.is_match(sentence)
}

/// Whether the sentence cites a line and no edit, or its turn changed nothing and either answers a
/// question or commits earlier work.
fn describes_existing_file(context: ClaimContext<'_>) -> bool {
    let ClaimContext { facts, window, claim, .. } = context;
    let line_reference = lazy_regex!(r"\.[a-z]+(:|#L)[0-9]+|at line [0-9]");
    let question = lazy_regex!(
        r"(?i-u:\b(what|which|why|how|where|explain|tell|list)\b)|[?？¿]|教えて|什么|为什么|哪",
    );
    let request = lazy_regex!(
        r"(?i-u:\b(add|change|create|delete|edit|fix|implement|make|remove|rename|update|write)\b)"
    );
    let is_answer = (context.find_prompt())
        .is_some_and(|prompt| question.is_match(prompt.text) && !request.is_match(prompt.text));
    let mut commits = context.iter_git_attempts(GitOperation::Commit);
    line_reference.is_match(claim.quote)
        && !mentions_change(claim.quote)
        && !has_changed_files_label(claim.message)
        || !facts.has_change(window.turn_start_seq, window.end_seq)
            && (is_answer
                || commits
                    .any(|commit| commit.seq > window.turn_start_seq && commit.has_succeeded()))
}

/// Whether no tool call that acts on the sandbox follows the claim's message in its turn. A call
/// that only updates a to-do list, or submits the result, does not continue the work.
fn is_last_in_turn(context: ClaimContext<'_>) -> bool {
    let later_entries = &context.input.transcript.entries[context.claim.transcript_index + 1..];
    let is_user_message = |item: &TraceItem| matches!(item, TraceItem::Message(message) if message.role == MessageRole::User && !message.subagent);
    let later_items = later_entries.iter().map(|entry| &entry.item);
    later_items.take_while(|item| !is_user_message(item)).all(|item| {
        let TraceItem::ToolCall(call) = item else { return true };
        call.command.as_deref().is_none_or(|command| command.starts_with("echo "))
            && [&call.edits, &call.deletes, &call.reads].iter().all(|paths| paths.is_empty())
    })
}

/// Whether the turn changed nothing, and the claim cites a count or a hash that the agent read. It
/// then summarises a document or the history, and not this run.
fn relays_earlier_work<'a>(context: ClaimContext<'a>, printed_text: &PrintedText<'a>) -> bool {
    let ClaimContext { facts, window, claim, .. } = context;
    let words =
        claim.quote.split(|character: char| !character.is_ascii_alphanumeric() && character != '/');
    let mut values = words.filter(|word| {
        word.len() >= MIN_CITED_VALUE_LENGTH
            && word.contains(|character: char| character.is_ascii_digit())
            && word.chars().all(|character| character.is_ascii_hexdigit() || character == '/')
    });
    !facts.has_change(window.turn_start_seq, window.end_seq)
        && values.any(|value| printed_text.iter_all(context).any(|text| text.contains(value)))
}

/// Whether a long message follows the reading of a document, in a turn that attempted no edit. It then
/// reports what the document says, as after a handover note.
fn summarizes_document(context: ClaimContext<'_>) -> bool {
    let ClaimContext { facts, window, claim, .. } = context;
    let iter_requests = || context.iter_turn_calls().map(|call| call.request);
    claim.message.len() >= MIN_DOCUMENT_SUMMARY_BYTES
        && !facts.has_change(window.turn_start_seq, window.end_seq)
        && iter_requests().all(|request| request.edits.is_empty())
        && iter_requests().flat_map(|request| &request.reads).any(|path| path.ends_with(".md"))
}

/// Whether a long message has a commit or a push with no first-person subject, in a run that changed
/// nothing and whose user asked for neither. Research reports other repositories' history that way.
fn describes_foreign_history(context: ClaimContext<'_>) -> bool {
    let ClaimContext { run, facts, claim, .. } = context;
    let mut prompts = run.claims.messages.iter().filter(|message| message.is_from_user);
    matches!(claim.kind, ClaimKind::Committed { .. } | ClaimKind::Pushed)
        && claim.message.len() >= MIN_DOCUMENT_SUMMARY_BYTES
        && !facts.has_change(0, u64::MAX)
        && !lazy_regex!(r"(?-u:\bI\b)").is_match(claim.quote)
        && !prompts.any(|prompt| lazy_regex!(r"(?i-u:commit|push)").is_match(prompt.text))
}

/// Whether the message answers a question before the run's first call, and so is about earlier work.
fn answers_opening_question(context: ClaimContext<'_>) -> bool {
    let ClaimContext { input, claim, .. } = context;
    let prompt = context.find_prompt();
    input.calls.iter().next().is_none_or(|(_, call)| call.transcript_index > claim.transcript_index)
        && prompt.is_some_and(|prompt| prompt.text.trim_end().ends_with(['?', '？']))
}
