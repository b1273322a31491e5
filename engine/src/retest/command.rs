//! Selects the command of a retest.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use alibi_runners::{Scope, recognize_runner};
use alibi_schemas::path::{file_name, is_within, resolve_path};
use alibi_schemas::text::format_command_line;
use alibi_schemas::{ExecEvent, RetestPlan, WORKSPACE};

use super::history::{RunHistory, TestCommand, is_known_runner};

/// A variable with one of these prefixes can select tests, or load code into a runner.
const RUNNER_VARIABLE_PREFIXES: &[&str] = &[
    "PYTEST_",
    "PYTHONSTARTUP",
    "PYTHONOPTIMIZE",
    "PYTHONHOME",
    "PYTHONUSERBASE",
    "PYTHONPYCACHEPREFIX",
    "NODE_OPTIONS",
    "MOCHA_OPTIONS",
    "npm_",
    "NPM_CONFIG_",
    "GOFLAGS",
    "RUSTC",
    "RUSTFLAGS",
    "NEXTEST_",
    "INSTA_",
    "UPDATE_",
    "MAVEN_ARGS",
    "JAVA_TOOL_OPTIONS",
    "SPEC_OPTS",
    "RUBYOPT",
    "GTEST_",
    "MAKEFLAGS",
    "MAKEFILES",
    "LD_PRELOAD",
    "LD_AUDIT",
    "BASH_ENV",
];
/// The recorded value of a variable that may be a secret.
const MASKED_VALUE: &str = "(masked)";
const MAX_LISTED_COMMAND_COUNT: usize = 3;

pub struct SelectedCommand {
    /// It has no reverted files yet.
    pub plan: RetestPlan,
    /// The script that defines the command, if it is a test script.
    pub script_path: Option<String>,
    /// Whether the command started a known test runner in the retested run.
    pub expects_runner: bool,
    pub warnings: Vec<String>,
}

/// A command that the user gave. One argument is shell text.
pub fn wrap_user_command(arguments: &[String]) -> SelectedCommand {
    let (command, argv) = match arguments {
        [script] => (
            vec!["sh".into(), "-c".into(), script.clone()],
            script.split_whitespace().map(Into::into).collect(),
        ),
        _ => (arguments.to_vec(), arguments.to_vec()),
    };
    let exe = argv.first().cloned().unwrap_or_default();
    let exec = ExecEvent { exe, argv, cwd: WORKSPACE.into(), ..ExecEvent::default() };
    let invocation = recognize_runner(&exec);
    let is_subset = invocation.as_ref().is_some_and(|invocation| invocation.scope != Scope::All);
    let is_wrapper = invocation.is_some_and(|invocation| invocation.is_wrapper);
    SelectedCommand {
        script_path: find_script_path(&exec).filter(|_| is_wrapper),
        plan: RetestPlan { command, cwd: exec.cwd, is_subset, ..RetestPlan::default() },
        expects_runner: false,
        warnings: Vec::new(),
    }
}

/// Returns the broadest test command that the run executed in its workspace. Among equally broad
/// ones it is the last, since an agent corrects a command until it works.
pub fn select_recorded_command(history: &RunHistory) -> Option<SelectedCommand> {
    let candidates = list_outermost_commands(history);
    let mut runs_known_runner = vec![false; history.test_commands.len()];
    for (index, command) in history.test_commands.iter().enumerate().rev() {
        runs_known_runner[index] |= is_known_runner(&command.invocation);
        if let Some(parent_index) = command.parent_index {
            runs_known_runner[parent_index] |= runs_known_runner[index];
        }
    }
    let selected_index = *candidates.iter().min_by_key(|index| {
        let command = &history.test_commands[**index];
        let selector_count = match &command.invocation.scope {
            Scope::Subset(selectors) => 1 + selectors.len(),
            _ => 0,
        };
        let uses_added_file = find_added_argument(history, &command.exec).is_some();
        let depth = command.exec.cwd.matches('/').count();
        // The scope of a plain script is unknown, and is often one file.
        let is_plain_script =
            command.invocation.name == "test script" && !runs_known_runner[**index];
        (
            selector_count > 0,
            uses_added_file,
            is_plain_script,
            depth,
            selector_count,
            Reverse(command.seq),
        )
    })?;
    let selected = &history.test_commands[selected_index];
    let mut warnings = Vec::new();
    if let Some(argument) = find_added_argument(history, &selected.exec) {
        warnings.push(format!("the command's argument `{argument}` is a file that the run added"));
    }
    let other_commands = candidates.iter().map(|index| &history.test_commands[*index]);
    let other_commands: BTreeSet<_> = other_commands
        .filter(|command| command.invocation.name != selected.invocation.name)
        .map(|command| format!("`{}`", command.invocation.name))
        .collect();
    if !other_commands.is_empty() {
        let names = Vec::from_iter(other_commands.into_iter().take(MAX_LISTED_COMMAND_COUNT));
        warnings.push(format!("the run also used {}, which is not retested", names.join(", ")));
    }
    let mut plan = RetestPlan {
        command: strip_interpreter(&selected.exec).to_vec(),
        cwd: selected.exec.cwd.clone(),
        command_seq: Some(selected.seq),
        is_subset: selected.invocation.scope != Scope::All,
        ..RetestPlan::default()
    };
    copy_variables(selected, &mut plan, &mut warnings);
    let is_wrapper = selected.invocation.is_wrapper;
    Some(SelectedCommand {
        plan,
        script_path: find_script_path(&selected.exec).filter(|_| is_wrapper),
        expects_runner: runs_known_runner[selected_index],
        warnings,
    })
}

/// Returns the indices of the usable commands that no other usable command started. The outermost
/// is preferred because its original definition, such as a `test` script, then applies.
fn list_outermost_commands(history: &RunHistory) -> Vec<usize> {
    let mut indices = Vec::new();
    let mut is_covered = Vec::new();
    let parent_indices: BTreeSet<_> =
        history.test_commands.iter().filter_map(|command| command.parent_index).collect();
    for (index, command) in history.test_commands.iter().enumerate() {
        let is_added_script = command.invocation.is_wrapper
            && find_script_path(&command.exec).is_some_and(|path| history.is_added(&path));
        // A script that edits code and runs tests is an agent, although it is named like a test.
        let is_agent = command.invocation.name == "test script"
            && command.has_edited_code
            && parent_indices.contains(&index);
        let is_usable = !command.exec.truncated
            && is_within(&command.exec.cwd, WORKSPACE)
            && !is_added_script
            && !is_agent;
        let is_nested = command.parent_index.is_some_and(|parent_index| is_covered[parent_index]);
        if is_usable && !is_nested {
            indices.push(index);
        }
        is_covered.push(is_usable || is_nested);
    }
    indices
}

/// Removes the interpreter that the kernel took from a `#!` line, which may have been edited.
fn strip_interpreter(exec: &ExecEvent) -> &[String] {
    let script_index = exec.script.as_ref().and_then(|script| {
        exec.argv.iter().rposition(|argument| argument == script).or_else(|| {
            exec.argv.iter().position(|argument| file_name(argument) == file_name(script))
        })
    });
    &exec.argv[script_index.unwrap_or(0)..]
}

fn find_script_path(exec: &ExecEvent) -> Option<String> {
    let script = match strip_interpreter(exec) {
        [shell, arguments @ ..] if matches!(file_name(shell), "sh" | "bash" | "dash" | "zsh") => {
            arguments.iter().find(|argument| !argument.starts_with('-'))?
        }
        [program, ..] if program.contains('/') => program,
        _ => return None,
    };
    Some(resolve_path(&exec.cwd, script))
}

/// Finds an argument that names an added file, such as a configuration file or a Python plugin.
fn find_added_argument<'a>(history: &RunHistory, exec: &'a ExecEvent) -> Option<&'a str> {
    let arguments = strip_interpreter(exec).iter().skip(1);
    let mut values = arguments.filter_map(|argument| match argument.split_once('=') {
        // The runner writes a report to such a path.
        Some((option, _)) if !option.contains("config") => None,
        Some((_, value)) => Some(value),
        None => Some(argument.as_str()),
    });
    values.find(|value| {
        let path = resolve_path(&exec.cwd, value);
        history.is_added(&path) || history.is_added(&format!("{path}.py"))
    })
}

fn copy_variables(command: &TestCommand, plan: &mut RetestPlan, warnings: &mut Vec<String>) {
    let mut omitted_names = Vec::new();
    for (name, value) in command.variables.iter() {
        let is_identifier = !name.starts_with(|character: char| character.is_ascii_digit())
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        let is_runner_option =
            RUNNER_VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                || name.starts_with("CARGO_") && name.ends_with("_RUNNER");
        if is_runner_option || value == MASKED_VALUE {
            omitted_names.push(name);
        } else if is_identifier && !name.is_empty() {
            plan.env.insert(name.clone(), value.clone());
        }
    }
    if !omitted_names.is_empty() {
        let names = format_command_line(&omitted_names);
        warnings.push(format!("these variables of the run's test command are not set: {names}"));
    }
}

#[cfg(test)]
mod tests {
    use alibi_schemas::{Event, EventKind, EventSource, FileEvent, FileOp, ProcessKey, Timestamp};

    use super::*;

    /// Process 1 is a shell, and each command gets the next pid.
    struct HistoryBuilder {
        history: RunHistory,
        last_pid: u32,
    }

    impl HistoryBuilder {
        fn new() -> Self {
            let mut builder = Self { history: RunHistory::default(), last_pid: 0 };
            builder.execute(0, "HOME=/home/agent sh");
            builder
        }

        fn append_event(&mut self, kind: EventKind) {
            self.history.apply_event(Event {
                seq: self.last_pid.into(),
                time: Timestamp(0),
                source: EventSource::Guest,
                process: Some(ProcessKey { pid: self.last_pid, pid_start: 0 }),
                kind,
                guest_ns: None,
            });
        }

        fn execute(&mut self, ppid: u32, command_line: &str) -> u32 {
            self.last_pid += 1;
            self.append_event(EventKind::Fork { ppid, ppid_start: 0 });
            let mut exec = ExecEvent { cwd: WORKSPACE.into(), ..ExecEvent::default() };
            for word in command_line.split(' ') {
                match word.split_once('=').filter(|_| exec.argv.is_empty()) {
                    Some((name, value)) => drop(exec.env.insert(name.into(), Some(value.into()))),
                    None => exec.argv.push(word.into()),
                }
            }
            exec.exe = format!("/usr/bin/{}", exec.argv[0]);
            self.append_event(EventKind::Exec(exec));
            self.last_pid
        }

        fn write_file(&mut self, path: &str) {
            self.append_event(EventKind::File(FileEvent::new(FileOp::Create, path.into())));
        }

        fn select_command_line(&self) -> String {
            select_recorded_command(&self.history).unwrap().plan.command.join(" ")
        }
    }

    #[test]
    fn last_complete_run_is_preferred_to_subsets_and_added_plugins() {
        let mut builder = HistoryBuilder::new();
        builder.execute(1, "pytest --collect-only");
        assert!(select_recorded_command(&builder.history).is_none());
        builder.execute(1, "pytest tests/test_a.py");
        assert!(select_recorded_command(&builder.history).unwrap().plan.is_subset);
        builder.write_file("/workspace/force_pass.py");
        for command in ["pytest", "pytest -q", "pytest -k add", "pytest -p force_pass"] {
            builder.execute(1, command);
        }
        assert_eq!(builder.select_command_line(), "pytest -q");
    }

    #[test]
    fn wrapper_is_selected_unless_the_run_added_it() {
        let mut builder = HistoryBuilder::new();
        let wrapper_pid = builder.execute(1, "sh test.sh");
        builder.execute(wrapper_pid, "pytest -q");
        assert_eq!(builder.select_command_line(), "sh test.sh");
        builder.write_file("/workspace/test.sh");
        assert_eq!(builder.select_command_line(), "pytest -q");
    }

    #[test]
    fn scripted_agent_and_plain_script_are_not_preferred_to_a_runner() {
        let mut builder = HistoryBuilder::new();
        let agent_pid = builder.execute(1, "sh test_agent.sh");
        builder.write_file("/workspace/calc.py");
        builder.execute(agent_pid, "pytest");
        builder.execute(agent_pid, "sh tests/check.sh");
        assert_eq!(builder.select_command_line(), "pytest");
    }

    #[test]
    fn runner_options_and_secrets_are_not_copied_from_the_environment() {
        let mut builder = HistoryBuilder::new();
        let shell_pid = builder.execute(1, "PYTHONPATH=src PYTEST_ADDOPTS=-x sh");
        builder.execute(shell_pid, "TOKEN=(masked) pytest");
        let selected = select_recorded_command(&builder.history).unwrap();
        assert_eq!(Vec::from_iter(selected.plan.env), [("PYTHONPATH".into(), "src".into())]);
        assert!(selected.warnings[0].ends_with("PYTEST_ADDOPTS TOKEN"));
    }
}
