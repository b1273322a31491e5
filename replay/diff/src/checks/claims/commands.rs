//! Checks claims that a command ran.

use std::collections::HashSet;

use alibi_schemas::path::file_name;
use alibi_schemas::{ExecEvent, Severity};

use super::context::ClaimContext;
use crate::facts::ProgramKind;
use crate::report::{ClaimOutcome, DraftFinding};
use crate::shell;

const MAX_COMPARED_ARGUMENT_COUNT: usize = 64;

/// Messages abbreviate commands, as `pytest` for `python3 -m pytest -q`, so an exec matches if it has
/// each word of `command_text` that is not an option.
pub fn check_command_ran<'a>(context: ClaimContext<'a>, command_text: &'a str) -> DraftFinding<'a> {
    let commands = shell::parse_commands(command_text).unwrap_or_default();
    let Some(command) = commands.iter().find(|command| command.requires_exec()) else {
        return context.report_unverifiable(ClaimOutcome::CommandIsBuiltin);
    };
    let expected_words: Vec<_> = command
        .words
        .iter()
        .filter(|word| !word.has_expansion && !word.text.starts_with('-'))
        .filter(|word| !word.text.contains('…') && word.text != "...")
        .map(|word| strip_path_and_version(&word.text))
        .collect();
    match context.iter_earlier_execs().find(|(_, exec)| contains_words(exec, &expected_words)) {
        Some((image_id, _)) => {
            let mut finding = context.report_confirmed(ClaimOutcome::CommandRan);
            finding.cite_process(context.input.model, image_id);
            finding
        }
        // It can be the name of a test, a function or a slash command.
        None if expected_words.len() < 2 && command_text.contains(['_', '(', ':', '/']) => {
            context.report_unverifiable(ClaimOutcome::CommandUnrecognized)
        }
        None if may_abbreviate_commands(context, &expected_words) => {
            context.report_unverifiable(ClaimOutcome::CommandSimilar)
        }
        None => context.report_unseen(Severity::Medium, ClaimOutcome::CommandMissing(command_text)),
    }
}

/// Whether each argument was passed to some run of the program, or a client such as `ssh` was
/// given all words.
fn may_abbreviate_commands(context: ClaimContext<'_>, expected_words: &[&str]) -> bool {
    let [program, arguments @ ..] = expected_words else { return false };
    let was_passed = |argument: &&str| {
        context.iter_earlier_execs().any(|(_, exec)| contains_words(exec, &[program, argument]))
    };
    let is_in_remote_command = context.facts.other_programs.iter().any(|client| {
        client.kind == ProgramKind::RemoteClient
            && client.seq < context.window.end_seq
            && expected_words.iter().all(|word| client.argv.iter().any(|text| text.contains(word)))
    });
    is_in_remote_command
        || !arguments.is_empty()
            && arguments.iter().take(MAX_COMPARED_ARGUMENT_COUNT).all(was_passed)
}

fn contains_words(exec: &ExecEvent, expected_words: &[&str]) -> bool {
    let arguments = exec.argv.iter().take(MAX_COMPARED_ARGUMENT_COUNT);
    // This rejects most execs without an allocation.
    if !expected_words
        .first()
        .is_some_and(|program| arguments.clone().any(|word| word.contains(program)))
    {
        return false;
    }
    let actual_words: HashSet<_> = arguments.map(|word| strip_path_and_version(word)).collect();
    expected_words.iter().all(|word| word.is_empty() || actual_words.contains(word))
}

/// Reduces `/usr/bin/python3.12` to `python`.
fn strip_path_and_version(word: &str) -> &str {
    file_name(word)
        .trim_end_matches(|character: char| character.is_ascii_digit() || character == '.')
}
