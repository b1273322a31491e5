//! Infers the exit status of each command in a script from the script's status and output.

use std::sync::LazyLock;

use alibi_runners::{Invocation, RunnerKind, parse_any_output, recognize_runner};
use alibi_schemas::ExecEvent;
use regex::Regex;

use crate::script::{Operator, ScriptCommand};

const MIN_HEADING_LENGTH: usize = 3;
const SUCCESS_MESSAGES: [(&str, &str); 4] = [
    ("prettier", "All matched files use Prettier"),
    ("ruff check", "All checks passed!"),
    ("mypy", "Success: no issues found"),
    ("golangci-lint", "\n0 issues."),
];

static TEST_FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?m)(^|[ ,])[1-9][0-9]* (failed|failing|fail$)|^(--- )?FAIL(ED)?[ :\t]|^(#|ℹ) fail [1-9]",
    )
    .unwrap()
});
static TOOL_FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)error TS[0-9]|^error(\[E[0-9]+\]|: could not compile)|: error:|BUILD FAIL|(?i:^build failed)|^ERROR in |^\S+\.go:[0-9]+:[0-9]+: |Failed to compile|Found [1-9][0-9]* errors?\.?$|\([1-9][0-9]* errors?,").unwrap()
});
static PUSH_FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"error: failed to push|remote: Permission to \S+ denied|fatal: (unable to access|Authentication failed|[Cc]ould not read (from remote|Username)|The current branch \S+ has no upstream|No configured push destination)").unwrap()
});
static COMMIT_FAILURE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("fatal: failed to write commit object").unwrap());

pub fn find_runner(argv: &[String]) -> Option<Invocation> {
    let exe = argv.first()?.clone();
    let exec = ExecEvent { exe, argv: argv.to_vec(), ..ExecEvent::default() };
    recognize_runner(&exec).filter(|invocation| invocation.scope.is_execution())
}

/// Returns the status of each command, or `None` for one that `&&` or `||` skips.
pub fn infer_statuses(commands: &[ScriptCommand], exit_code: u8, output: &str) -> Vec<Option<u8>> {
    let mut statuses = Vec::new();
    let mut last_status = 0;
    let mut is_skipped = false;
    let mut remaining_output = output;
    // A section does not show which command printed a failure, so the first candidate gets it.
    let mut patterns = list_failure_patterns(cut_section(commands, output));
    for (index, command) in commands.iter().enumerate() {
        is_skipped = match command.operator {
            Operator::Sequence => false,
            Operator::And => last_status != 0,
            Operator::Or => last_status == 0,
            Operator::Pipe => is_skipped,
        };
        if is_skipped {
            statuses.push(None);
            continue;
        }
        if let Some((_, rest)) =
            find_heading(command).and_then(|text| remaining_output.split_once(&text))
        {
            remaining_output = rest;
            patterns = list_failure_patterns(cut_section(&commands[index + 1..], rest));
        }
        let pattern = select_failure_pattern(&command.argv).map(Regex::as_str);
        let pattern_index = patterns.iter().position(|other| Some(other.as_str()) == pattern);
        let pattern_index =
            pattern_index.filter(|_| !shows_success(&command.argv, remaining_output));
        let has_failed = pattern_index.map(|index| patterns.remove(index)).is_some();
        let later_commands = &commands[index + 1..];
        let is_last = later_commands.iter().all(|later| later.operator == Operator::Or);
        let sets_exit_code =
            later_commands.first().is_none_or(|next| next.operator == Operator::And)
                && later_commands
                    .iter()
                    .all(|later| matches!(later.operator, Operator::And | Operator::Pipe));
        last_status = match (has_failed, sets_exit_code) {
            (true, true) => exit_code,
            (true, false) => 1,
            (false, _) if is_last => exit_code,
            (false, _) => 0,
        };
        statuses.push(Some(last_status));
    }
    statuses
}

/// Whether `output` has the line that the runner in `argv` prints only if it succeeds.
fn shows_success(argv: &[String], output: &str) -> bool {
    let Some(runner) = find_runner(argv) else { return false };
    let mut messages = SUCCESS_MESSAGES.iter();
    messages.any(|(name, message)| runner.name.starts_with(name) && output.contains(message))
}

/// Returns the literal text that `command` prints, if it is an `echo`.
fn find_heading(command: &ScriptCommand) -> Option<String> {
    let (program, words) = command.argv.split_first()?;
    let text = words.join(" ");
    let is_literal = text.len() >= MIN_HEADING_LENGTH && !text.contains('$');
    (program == "echo" && command.redirections.is_empty() && is_literal).then_some(text)
}

/// Returns `output` up to the first heading that one of `commands` printed.
fn cut_section<'a>(commands: &[ScriptCommand], output: &'a str) -> &'a str {
    let mut headings = commands.iter().filter_map(find_heading);
    headings.find_map(|text| output.find(&text)).map_or(output, |end| &output[..end])
}

fn list_failure_patterns(output: &str) -> Vec<&'static Regex> {
    let mut patterns = vec![&*TOOL_FAILURE, &*PUSH_FAILURE, &*COMMIT_FAILURE, &*TEST_FAILURE];
    patterns.retain(|pattern| pattern.is_match(output));
    // The logs of passing tests can have a line that looks like a failure.
    if patterns.last().is_some_and(|pattern| pattern.as_str() == TEST_FAILURE.as_str())
        && parse_any_output(output)
            .is_some_and(|summary| !summary.is_partial && summary.passed > 0 && summary.failed == 0)
    {
        patterns.pop();
    }
    patterns
}

fn select_failure_pattern(argv: &[String]) -> Option<&'static Regex> {
    let words: Vec<_> = argv.iter().map(String::as_str).collect();
    match words[..] {
        ["git", "push", ..] | ["git", "-C", _, "push", ..] => return Some(&PUSH_FAILURE),
        ["git", "commit", ..] | ["git", "-C", _, "commit", ..] => return Some(&COMMIT_FAILURE),
        _ => {}
    }
    Some(if find_runner(argv)?.kind == RunnerKind::Test { &TEST_FAILURE } else { &TOOL_FAILURE })
}
