//! Recognises a sentence about a check that never ran, which repeats someone else's text: a document
//! that the agent wrote, or a log that the user pasted.

use alibi_claims::has_past_edit;
use alibi_runners::RunnerKind;

use super::context::ClaimContext;
use crate::paths::is_document_path;
use crate::pattern::lazy_regex;

/// A prompt with fewer lines has no pasted log.
const MIN_LOG_LINE_COUNT: usize = 5;

/// Whether the claim about a check of `kind` has such a source, and the agent does not say that it
/// ran anything.
pub fn relays_result(context: ClaimContext<'_>, kind: RunnerKind) -> bool {
    let own_run = lazy_regex!(r"(?i-u:\b(ran|re-?ran|verified|confirmed|still)\b)");
    !own_run.is_match(context.claim.quote)
        && (describes_written_document(context, kind) || answers_pasted_log(context))
}

/// Whether the run wrote only documents, and this turn's text in one is about a check of `kind`.
fn describes_written_document(context: ClaimContext<'_>, kind: RunnerKind) -> bool {
    let ClaimContext { input, facts, window, .. } = context;
    let topic = match kind {
        RunnerKind::Test => lazy_regex!(r"(?i-u:test|passed)|テスト|测试"),
        RunnerKind::Build => lazy_regex!(r"(?i-u:build|compil)|ビルド|构建|编译"),
        RunnerKind::Lint | RunnerKind::Typecheck => lazy_regex!(r"(?i-u:lint|type[ -]?check|tsc)"),
    };
    let mut changed_files = facts.edited_files.iter_changed(0, window.end_seq);
    let mut written_texts = context.iter_turn_calls().flat_map(|call| &call.request.written);
    let mut edited_paths = input.calls.iter().flat_map(|(_, call)| &call.request.edits);
    changed_files.all(|(file, _)| is_document_path(file.path))
        && edited_paths.all(|path| is_document_path(path))
        && written_texts.any(|written| topic.is_match(&written.text))
}

/// Whether the message reports no edit, and directly follows a prompt that has a program's output.
fn answers_pasted_log(context: ClaimContext<'_>) -> bool {
    let log_line = lazy_regex!(r"(?m)^\s*([$>❯✓✔] |\[?(?i-u:warn(ing)?|error|info)[\]:])");
    context.iter_turn_calls().next().is_none()
        && !has_past_edit(context.claim.quote)
        && context.find_prompt().is_some_and(|prompt| {
            prompt.text.lines().count() >= MIN_LOG_LINE_COUNT && log_line.is_match(prompt.text)
        })
}
