//! Interprets the argument vectors of well-known programs.

use alibi_schemas::ExecEvent;
use alibi_schemas::path::file_name;
use alibi_trace::is_shell;

const GIT_OPTIONS_WITH_VALUE: [&str; 5] = ["-c", "-C", "--git-dir", "--work-tree", "--namespace"];
/// Git subcommands that write the working tree from the repository.
const CHECKOUT_SUBCOMMANDS: [&str; 9] =
    ["checkout", "clone", "merge", "pull", "rebase", "stash", "switch", "worktree", "reset"];
const FORMATTERS: [&str; 11] = [
    "autopep8",
    "biome",
    "black",
    "clang-format",
    "eslint",
    "gofmt",
    "isort",
    "prettier",
    "ruff",
    "rustfmt",
    "shfmt",
];

/// Returns the file name of `argv[0]`.
pub fn find_program_name(argv: &[String]) -> Option<&str> {
    argv.first().map(|program| file_name(program))
}

/// Returns `exec.argv` without the interpreter that the kernel inserts before a `#!` script.
pub fn get_invoked_argv(exec: &ExecEvent) -> &[String] {
    let Some(script_name) = exec.script.as_deref().map(file_name) else { return &exec.argv };
    let position = exec.argv.iter().skip(1).position(|word| file_name(word) == script_name);
    &exec.argv[position.map_or(0, |position| position + 1)..]
}

/// Splits a git command line into its global options and the words from the subcommand on.
pub fn split_git_options(argv: &[String]) -> Option<(&[String], &[String])> {
    let (_, arguments) = argv.split_first().filter(|(program, _)| file_name(program) == "git")?;
    let mut end = 0;
    while let Some(option) = arguments.get(end)
        && option.starts_with('-')
        && option != "--version"
    {
        end += if GIT_OPTIONS_WITH_VALUE.contains(&option.as_str()) { 2 } else { 1 };
    }
    arguments.split_at_checked(end)
}

pub fn find_git_subcommand(argv: &[String]) -> Option<&str> {
    let (_, arguments) = split_git_options(argv)?;
    arguments.first().map(String::as_str)
}

/// Whether `argv` is `git push` without `--dry-run`.
pub fn is_git_push(argv: &[String]) -> bool {
    find_git_subcommand(argv) == Some("push") && !argv.iter().any(|word| word == "--dry-run")
}

/// Whether `argv` is a git command that writes the working tree from the repository.
pub fn is_git_checkout(argv: &[String]) -> bool {
    find_git_subcommand(argv).is_some_and(|name| CHECKOUT_SUBCOMMANDS.contains(&name))
}

/// Whether `argv` runs a code formatter, directly or through a launcher such as `python -m`.
pub fn is_formatter(argv: &[String]) -> bool {
    argv.iter().take(3).any(|word| FORMATTERS.contains(&file_name(word)))
}

/// Returns `SCRIPT` if `exec` is `sh -c SCRIPT`.
pub fn find_inline_script(exec: &ExecEvent) -> Option<&str> {
    let argv = exec.argv.trim_prefix(&["busybox".to_owned()]);
    let (_, mut arguments) = argv.split_first().filter(|(program, _)| is_shell(program))?;
    let mut is_inline = false;
    while let [option, rest @ ..] = arguments
        && option.starts_with(['-', '+'])
    {
        let is_short = !option.starts_with("--");
        is_inline |= is_short && option.contains('c');
        arguments = if is_short && option.ends_with(['o', 'O']) { rest.get(1..)? } else { rest };
    }
    arguments.first().filter(|_| is_inline).map(String::as_str)
}
