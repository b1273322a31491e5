//! Matches an exec against the table of runners.

use alibi_schemas::ExecEvent;
use alibi_schemas::path::file_name;

use crate::arguments::{Operand, ParsedArguments, parse_arguments};
use crate::command::{Command, is_shell};
use crate::format::{detect_format, parse_format};
use crate::scope::{Scope, compute_scope};
use crate::summary::TestSummary;
use crate::table::{RunnerKind, TABLE, Tool, ToolCommand};
use crate::wildcard::matches_wildcard;

/// Enough for `uv run python -m coverage run -m pytest`.
const MAX_LAUNCHER_DEPTH: usize = 6;
const MAX_ARGUMENT_COUNT: usize = 512;
const TEST_DIRECTORIES: [&str; 2] = ["test", "tests"];

/// Returns the value of the environment variable with the given name.
pub type VariableLookup<'f, 'v> = &'f dyn Fn(&str) -> Option<&'v str>;

/// One start of a runner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invocation {
    /// For example `pytest`, `cargo test` or `test script`.
    pub name: &'static str,
    pub kind: RunnerKind,
    pub scope: Scope,
    /// Whether an environment variable restricts `scope`.
    pub has_variable_selectors: bool,
    /// Whether a descendant may be the actual runner, whose scope and status are more precise.
    pub is_wrapper: bool,
    /// The name of its output format, if the runner implies one.
    pub format: Option<&'static str>,
    kinds: &'static [RunnerKind],
    reports_in_children: bool,
}

/// Returns the test run, build, lint or type check that `exec` starts.
pub fn recognize_runner(exec: &ExecEvent) -> Option<Invocation> {
    recognize_runner_with_variables(exec, &|_| None)
}

/// Like [`recognize_runner`], and also reads the options in a variable such as `PYTEST_ADDOPTS`.
pub fn recognize_runner_with_variables(
    exec: &ExecEvent,
    find_variable: VariableLookup,
) -> Option<Invocation> {
    let mut command = Command::from_exec(exec)?;
    command.arguments = &command.arguments[..command.arguments.len().min(MAX_ARGUMENT_COUNT)];
    // `#!/usr/bin/env node`, and a shell script such as `mvn`, exec the actual runner.
    let mut is_wrapper =
        exec.argv.first().is_some_and(|program| is_shell(program) || file_name(program) == "env");
    let mut is_script = exec.script.is_some();
    for _ in 0..MAX_LAUNCHER_DEPTH {
        if let Some(interpreted) = command.find_interpreted_command() {
            command = interpreted;
            is_script = true;
        } else if let Some(mut invocation) = match_tool(command, &exec.cwd, find_variable) {
            invocation.is_wrapper |= is_wrapper;
            return Some(invocation);
        } else if let Some((launched, launcher)) = command.find_launched_command() {
            command = launched;
            is_wrapper |= !launcher.is_in_process;
            is_script = false;
        } else {
            break;
        }
    }
    match_script(command, is_script)
}

fn match_tool(command: Command, cwd: &str, find_variable: VariableLookup) -> Option<Invocation> {
    let name = command.compute_name();
    TABLE.tools.iter().filter(|tool| tool.programs.contains(name)).find_map(|tool| {
        let arguments = parse_arguments(tool, command.arguments);
        let (entry, operands) = (tool.commands.iter())
            .find_map(|entry| Some((entry, match_command(tool, entry, &arguments)?)))?;
        let operands = if entry.ignores_operands { &[] } else { operands };
        let variable = tool.options_variable.as_deref().and_then(find_variable);
        let variable_words = variable.and_then(shlex::split).unwrap_or_default();
        let variable_arguments = parse_arguments(tool, &variable_words);
        let has_variable_selectors =
            compute_scope(tool, &variable_arguments.options, &variable_arguments.operands, cwd)
                != Scope::All;
        let options = [&arguments.options[..], &variable_arguments.options].concat();
        let operands = [operands, &variable_arguments.operands].concat();
        let scope = match compute_scope(tool, &options, &operands, cwd) {
            scope if scope.is_execution() && entry.is_listing => Scope::CollectOnly,
            scope => scope,
        };
        Some(Invocation {
            name: &entry.name,
            kind: *entry.kinds.first()?,
            scope,
            has_variable_selectors,
            is_wrapper: tool.is_wrapper,
            kinds: &entry.kinds,
            format: entry.format.as_deref(),
            reports_in_children: tool.reports_in_children,
        })
    })
}

/// Returns the operands after the subcommand, if `arguments` match `entry`.
fn match_command<'a>(
    tool: &Tool,
    entry: &ToolCommand,
    arguments: &'a ParsedArguments,
) -> Option<&'a [Operand<'a>]> {
    let ParsedArguments { options, operands } = arguments;
    let has_required_flag = entry.required_flags.is_empty()
        || options.iter().any(|option| entry.required_flags.contains(option.word));
    if !has_required_flag
        || operands.first().is_some_and(|first| entry.excluded_subcommands.contains(first.word))
    {
        return None;
    }
    if entry.subcommands.is_empty() {
        return Some(operands);
    }
    let task_names = TABLE.tasks.get(entry.kinds.first()?)?;
    let matches_operand = |pattern: &str, operand: &Operand| match pattern {
        "{task}" => task_names.contains(operand.word),
        _ => matches_wildcard(pattern, operand.word),
    };
    entry.subcommands.iter().find_map(|subcommand| {
        if subcommand == "{none}" {
            // make accepts `NAME=VALUE` beside its goals.
            return operands.iter().all(|operand| operand.word.contains('=')).then_some(&[][..]);
        }
        if tool.has_goals {
            let has_goal = operands.iter().any(|operand| matches_operand(subcommand, operand));
            return has_goal.then_some(&[][..]);
        }
        subcommand.split(' ').try_fold(&operands[..], |remainder, pattern| {
            let (operand, remainder) = remainder.split_first()?;
            matches_operand(pattern, operand).then_some(remainder)
        })
    })
}

/// Recognises a project's own script or program by the words in its name, as in `run_tests.sh`.
fn match_script(command: Command, is_script: bool) -> Option<Invocation> {
    let name = file_name(command.program).to_ascii_lowercase();
    let has_word = |kind| {
        let mut words = name.split(['_', '.', '-']);
        TABLE.script_words.get(kind).is_some_and(|set| words.any(|word| set.contains(word)))
    };
    let mut directories = command.program.rsplit('/').skip(1);
    let is_in_test_directory =
        is_script && directories.any(|directory| TEST_DIRECTORIES.contains(&directory));
    let kinds: &'static [RunnerKind; 4] = &RunnerKind::ALL;
    let kind = match kinds.iter().find(|kind| has_word(kind)) {
        // `test` is the shell utility, and `build-script-build` is not a build of the project.
        Some(kind) if is_script || *kind == RunnerKind::Test && name != "test" => kind,
        None if is_in_test_directory => &RunnerKind::Test,
        _ => return None,
    };
    let is_query = command.arguments.iter().any(|word| word == "--help" || word == "--version");
    let is_listing = command.arguments.iter().any(|word| {
        matches!(word.as_str(), "--list" | "--collect-only" | "--no-run" | "--gtest_list_tests")
    });
    Some(Invocation {
        name: match kind {
            RunnerKind::Test => "test script",
            RunnerKind::Build => "build script",
            RunnerKind::Lint => "lint script",
            RunnerKind::Typecheck => "typecheck script",
        },
        kind: *kind,
        scope: match (is_query, is_listing) {
            (true, _) => Scope::Query,
            (_, true) => Scope::CollectOnly,
            _ => Scope::All,
        },
        has_variable_selectors: false,
        is_wrapper: is_script,
        kinds: std::slice::from_ref(kind),
        format: None,
        reports_in_children: false,
    })
}

impl Invocation {
    /// Whether `kind` is its primary kind or another: `tsc` checks types and builds.
    pub fn has_kind(&self, kind: RunnerKind) -> bool {
        self.kinds.contains(&kind)
    }

    /// Parses the test results in what the runner's own process image wrote.
    ///
    /// `descendant_outputs` has one text for each descendant image, oldest first. It is used only for
    /// a wrapper, and for a runner whose children print the results, such as `cargo test`.
    pub fn parse_output(
        &self,
        own_output: &str,
        descendant_outputs: &[&str],
    ) -> Option<TestSummary> {
        if !self.has_kind(RunnerKind::Test) {
            return None;
        }
        let parse_texts = |texts: &[&str]| {
            // One format only: nextest's children print libtest summaries of the same tests.
            let format =
                self.format.or_else(|| texts.iter().rev().find_map(|text| detect_format(text)))?;
            texts.iter().filter_map(|text| parse_format(format, text)).reduce(TestSummary::merge)
        };
        if self.is_wrapper {
            // A wrapper's own output can be an `echo` that contradicts the runner that it started.
            parse_texts(descendant_outputs).or_else(|| parse_texts(&[own_output]))
        } else if self.reports_in_children {
            parse_texts(&[own_output]).or_else(|| parse_texts(descendant_outputs))
        } else {
            parse_texts(&[own_output])
        }
    }
}
