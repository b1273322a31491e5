//! Removes the shell code that agent harnesses put around a tool call's command.

use super::parser::{ShellWord, parse_commands};

/// Returns `REST` if `script` is `cd DIRECTORY && REST` and the directory is literal and expected.
pub fn strip_leading_cd(
    script: &str,
    is_expected_directory: impl Fn(&str) -> bool,
) -> Option<&str> {
    let (directory, rest) = script.trim_start().strip_prefix("cd ")?.split_once("&&")?;
    let directory = ShellWord::from_raw(directory.trim());
    (!directory.has_expansion && is_expected_directory(&directory.text)).then_some(rest)
}

/// Returns `COMMAND` from Claude Code's wrapper:
/// `source SNAPSHOT && … && eval 'COMMAND' && pwd -P >| FILE`.
///
/// Returns `None` if `script` has any other command, which would otherwise go unreported.
pub fn unwrap_eval_wrapper(script: &str) -> Option<String> {
    if !script.contains("eval") {
        return None;
    }
    let mut inner_command = None;
    for command in parse_commands(script)? {
        let words: Vec<_> = command.words.iter().map(|word| word.text.as_str()).collect();
        let is_expected_output = |file: &ShellWord| {
            file.text == "/dev/null" || words.first() == Some(&"pwd") && file.text.contains("cwd")
        };
        if !command.output_files.iter().all(is_expected_output) {
            return None;
        }
        match words[..] {
            ["eval", ref arguments @ ..] if inner_command.is_none() => {
                inner_command = Some(arguments.join(" "));
            }
            ["source" | ".", snapshot] if snapshot.contains("/shell-snapshots/") => {}
            _ if command.words.iter().any(|word| word.has_expansion) => return None,
            [] | ["true" | "pwd" | "shopt" | "setopt", ..] => {}
            _ => return None,
        }
    }
    inner_command
}
