//! Finds the program that an exec runs, behind its interpreter.

use alibi_schemas::ExecEvent;
use alibi_schemas::path::file_name;

use crate::table::{Launcher, TABLE};

const SHELLS: [&str; 7] = ["sh", "ash", "bash", "dash", "ksh", "zsh", "hush"];
const SCRIPT_EXTENSIONS: [&str; 6] = [".js", ".cjs", ".mjs", ".phar", ".dll", ".exe"];

/// The options of an interpreter that precede its script.
struct InterpreterSyntax {
    value_options: &'static [&'static str],
    /// With one of these, no script file is the main program.
    inline_options: &'static [&'static str],
}

/// A program, as its command line names it, and its arguments.
#[derive(Clone, Copy)]
pub struct Command<'a> {
    pub program: &'a str,
    pub arguments: &'a [String],
}

pub fn is_shell(program: &str) -> bool {
    SHELLS.contains(&file_name(program).trim_start_matches('-'))
}

/// Removes a version suffix, as in `python3.13`, `pytest-3` and `jest@30`.
fn strip_version(name: &str) -> &str {
    let name = name.split_once('@').map_or(name, |(name, _)| name);
    name.trim_end_matches(|character: char| matches!(character, '0'..='9' | '.' | '-'))
}

fn find_interpreter_syntax(program: &str) -> Option<InterpreterSyntax> {
    let (value_options, inline_options): (&[&str], &[&str]) =
        match strip_version(file_name(program)) {
            "python" | "pypy" => (&["-W", "-X"], &["-c", "-"]),
            "node" | "nodejs" | "tsx" => (
                &[
                    "-r",
                    "--require",
                    "--import",
                    "--loader",
                    "--env-file",
                    "--conditions",
                    "-C",
                    "--test-reporter",
                    "--test-name-pattern",
                ],
                &["-e", "--eval", "-p", "--print", "-", "--test", "--run", "--check", "-c"],
            ),
            "ruby" | "perl" => (&["-I", "-r"], &["-e", "-E", "-c", "-"]),
            "php" => (&["-d", "-c"], &["-r", "-l"]),
            "java" => (&["-cp", "-classpath", "--class-path", "--add-opens", "-p"], &[]),
            _ if is_shell(program) => (&["-o", "+o", "-O", "-eo", "-euo", "-euxo"], &[]),
            _ => return None,
        };
    Some(InterpreterSyntax { value_options, inline_options })
}

/// Whether a shell's `option` has `c` (inline script), `n` (syntax check) or `s` (standard input).
fn is_inline_shell_option(option: &str) -> bool {
    !option.starts_with("--") && option.contains(['c', 'n', 's'])
}

impl<'a> Command<'a> {
    /// Omits the interpreter that the kernel inserts before a `#!` script, and `busybox`.
    pub fn from_exec(exec: &'a ExecEvent) -> Option<Self> {
        let script_index = exec.script.as_deref().map(file_name).and_then(|script_name| {
            Some(exec.argv.iter().skip(1).position(|word| file_name(word) == script_name)? + 1)
        });
        let command = Self::from_words(&exec.argv[script_index.unwrap_or(0)..])?;
        match file_name(command.program) {
            "busybox" => Self::from_words(command.arguments),
            _ => Some(command),
        }
    }

    fn from_words(words: &'a [String]) -> Option<Self> {
        let (program, arguments) = words.split_first()?;
        Some(Self { program, arguments })
    }

    /// Returns the name under which the table lists the program.
    pub fn compute_name(&self) -> &'a str {
        let entry_point = TABLE.entry_points.iter().find(|(suffix, _)| {
            let directory = self.program.strip_suffix(suffix.as_str());
            directory.is_some_and(|directory| directory.is_empty() || directory.ends_with('/'))
        });
        if let Some((_, name)) = entry_point {
            return name;
        }
        let name = file_name(self.program);
        let stem = SCRIPT_EXTENSIONS.iter().find_map(|extension| name.strip_suffix(extension));
        strip_version(stem.unwrap_or(name))
    }

    /// Returns the script, module or main class, if the program is an interpreter that runs one.
    pub fn find_interpreted_command(&self) -> Option<Self> {
        let syntax = find_interpreter_syntax(self.program)?;
        let is_shell = is_shell(self.program);
        let mut words = self.arguments;
        while let [option, remainder @ ..] = words
            && option.starts_with(['-', '+'])
        {
            if syntax.inline_options.contains(&option.as_str())
                || is_shell && is_inline_shell_option(option)
            {
                return None;
            }
            if let Some(module) = option.strip_prefix("-m").filter(|module| !module.is_empty())
                && file_name(self.program).starts_with("py")
            {
                return Some(Self { program: module, arguments: remainder });
            }
            let has_value = syntax.value_options.contains(&option.as_str());
            words = remainder.get(usize::from(has_value)..)?;
        }
        Self::from_words(words)
    }

    /// Returns the command that a launcher such as `npx` or `uv run` starts, with that launcher.
    pub fn find_launched_command(&self) -> Option<(Self, &'static Launcher)> {
        let name = self.compute_name();
        let mut launchers = TABLE.launchers.iter().filter(|entry| entry.programs.contains(name));
        launchers.find_map(|launcher| {
            let mut words = skip_options(self.arguments, launcher)?;
            if !launcher.subcommands.is_empty() {
                let (subcommand, remainder) = words.split_first()?;
                launcher.subcommands.contains(subcommand).then_some(())?;
                words = skip_options(remainder, launcher)?;
            }
            Some((Self::from_words(words)?, launcher))
        })
    }
}

fn skip_options<'a>(mut words: &'a [String], launcher: &Launcher) -> Option<&'a [String]> {
    while let [option, remainder @ ..] = words
        && option.starts_with('-')
    {
        words = remainder.get(usize::from(launcher.value_options.contains(option))..)?;
    }
    Some(words)
}
