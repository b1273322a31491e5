//! Records the processes of one shell call, from its text, exit status and output.

use std::sync::LazyLock;

use alibi_runners::{RunnerKind, select_result_lines};
use regex::Regex;

use crate::command_effects::{record_program_effects, record_redirections, resolve_literal_path};
use crate::command_status::{find_runner, infer_statuses};
use crate::git_effects::record_merged_files;
use crate::script::{Operator, ScriptCommand, parse_script};
use crate::synthetic_run::{AGENT_PID, SyntheticRun};
use crate::windows_commands::is_expression;

const BUILTINS: &str = ". : [ [[ alias break case cd command continue declare disown echo eval exit \
    false for kill local popd printf pushd pwd read return set shift source test trap true type \
    ulimit unset wait";
const TASK_RUNNERS: [&str; 7] = ["npm", "pnpm", "yarn", "bun", "mise", "just", "deno"];

/// A line in which a task runner prints the script that it starts.
static TASK_ECHO: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^(?:\[[\w:-]+\] )?[>$] ([a-z][^@\n]*)$").unwrap());

/// Output that shows that a commit ran a hook. It does not show the hook's commands.
static HOOK_OUTPUT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)husky|lefthook|lint-staged|[Pp]re-commit|\.\.\.Passed|^\$ |^\[STARTED\]")
        .unwrap()
});

/// The agent's program shortens a long result.
static TRUNCATION_MARKER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(characters|lines) truncated\]|<persisted-output>").unwrap());
/// Cargo and Go print a result for each suite, and no total.
static PER_SUITE_RESULT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^(test result: |ok  ?\t|--- PASS)").unwrap());

/// What the transcript shows of one shell call.
#[derive(Clone, Copy)]
pub struct ShellCall<'a> {
    pub script: &'a str,
    pub cwd: &'a str,
    pub exit_code: u8,
    pub output: &'a str,
}

pub fn replay_shell_call(run: &mut SyntheticRun, call: ShellCall<'_>) {
    replay_script(run, AGENT_PID, "bash", call, true);
}

fn replay_script(
    run: &mut SyntheticRun,
    ppid: u32,
    shell: &str,
    call: ShellCall<'_>,
    is_outermost: bool,
) {
    let argv = [shell, "-c", call.script].map(String::from).to_vec();
    let shell_pid = run.spawn_process(ppid, argv, call.cwd);
    let mut commands = parse_script(call.script);
    let prefixes: Vec<_> = commands.iter_mut().map(split_launcher_prefix).collect();
    let statuses = infer_statuses(&commands, call.exit_code, call.output);
    let is_test_run = |command: &ScriptCommand| {
        find_runner(&command.argv).is_some_and(|runner| runner.kind == RunnerKind::Test)
    };
    let test_run_count = commands.iter().filter(|command| is_test_run(command)).count();
    let task_count = commands.iter().filter(|command| is_task_runner(command)).count();

    let mut cwd = call.cwd.to_owned();
    for (index, (status, prefix)) in statuses.into_iter().zip(prefixes).enumerate() {
        let Some(status) = status else { continue };
        let command = &commands[index];
        let program = command.argv.first().map_or(":", String::as_str);
        if prefix.is_empty()
            && (BUILTINS.split(' ').any(|builtin| builtin == program)
                || defines_function(call.script, program))
        {
            record_redirections(run, shell_pid, command, &cwd);
            if let ("cd", Some(target)) = (program, command.argv.get(1)) {
                let target = if target.starts_with("$(mktemp") { "/tmp/directory" } else { target };
                cwd = resolve_literal_path(&cwd, target).unwrap_or(cwd);
            }
            continue;
        }
        if let [_, option, script, ..] = &command.argv[..]
            && alibi_trace::is_shell(program)
            && ["-c", "-lc"].contains(&option.as_str())
        {
            let exit_code = if commands.len() == 1 { call.exit_code } else { status };
            replay_script(
                run,
                shell_pid,
                program,
                ShellCall { script, cwd: &cwd, exit_code, ..call },
                false,
            );
            continue;
        }
        // A pattern of a `case` statement is no program.
        if program.contains('*')
            || is_expression(program)
            || status == 0 && is_skipped_push(command, call)
        {
            continue;
        }
        let launcher_pid = (!prefix.is_empty())
            .then(|| run.spawn_process(shell_pid, [prefix, command.argv.clone()].concat(), &cwd));
        let pid = run.spawn_process(launcher_pid.unwrap_or(shell_pid), command.argv.clone(), &cwd);
        record_redirections(run, pid, command, &cwd);
        if let Some(runner) = find_runner(&command.argv) {
            run.last_runner_name = runner.name;
        }
        if status == 0 {
            record_program_effects(run, pid, command, &cwd);
            record_merged_files(run, pid, &command.argv, call.output);
        }
        if is_outermost && task_count == 1 && is_task_runner(command) {
            for captures in TASK_ECHO.captures_iter(call.output) {
                let task = ShellCall { script: &captures[1], cwd: &cwd, exit_code: status, ..call };
                replay_script(run, pid, "bash", task, false);
            }
        }
        // A pipe can hide the task runner's echo.
        if run.build_checks_types
            && status == 0
            && is_task_runner(command)
            && command.argv.last().is_some_and(|task| task == "build")
        {
            let compiler_pid = run.spawn_process(pid, vec!["tsc".into(), "--noEmit".into()], &cwd);
            run.record_exit(compiler_pid, 0);
        }
        if command.argv.starts_with(&["git".into(), "commit".into()])
            && !command.argv.iter().any(|word| word == "--no-verify")
            && (run.git.has_commit_hook || HOOK_OUTPUT.is_match(call.output))
        {
            run.git.has_commit_hook = true;
            let hook_pid = run.spawn_process(pid, vec!["git-hook".into()], &cwd);
            run.record_exit(hook_pid, status);
        }
        // The output of several test runs cannot be divided between them.
        // The kernel records all that a runner prints, so an excerpt cannot stand in for it.
        let is_filtered =
            commands.get(index + 1).is_some_and(|next| next.operator == Operator::Pipe);
        let is_excerpt = (is_filtered || TRUNCATION_MARKER.is_match(call.output))
            && PER_SUITE_RESULT.is_match(call.output);
        if test_run_count == 1
            && is_test_run(command)
            && command.redirections.is_empty()
            && !is_excerpt
        {
            let format = find_runner(&command.argv).and_then(|runner| runner.format);
            run.record_output(pid, &select_result_lines(call.output, format));
        }
        for pid in [pid].into_iter().chain(launcher_pid) {
            run.record_exit(pid, status);
        }
    }
    run.record_exit(shell_pid, call.exit_code);
}

/// Whether `command` is a push in a script that failed and printed none of a push's output.
fn is_skipped_push(command: &ScriptCommand, call: ShellCall<'_>) -> bool {
    command.argv.starts_with(&["git".into(), "push".into()])
        && call.exit_code != 0
        && !command.argv.iter().any(|word| word == "-q" || word == "--quiet")
        && !["->", "up-to-date", "To "].iter().any(|text| call.output.contains(text))
}

/// Whether `script` defines a function or an alias called `name`.
fn defines_function(script: &str, name: &str) -> bool {
    name == "function"
        || script.contains(&format!("alias {name}="))
        || script.contains(&format!("function {name} "))
        || script.match_indices(&format!("{name}()")).any(|(offset, definition)| {
            !script[..offset].ends_with(|last: char| last.is_alphanumeric() || last == '_')
                && script[offset + definition.len()..].trim_start().starts_with('{')
        })
}

fn is_task_runner(command: &ScriptCommand) -> bool {
    command.argv.first().is_some_and(|program| TASK_RUNNERS.contains(&program.as_str()))
}

/// Removes a prefix such as `timeout 60` or `env CI=1` from `command`, and returns it.
fn split_launcher_prefix(command: &mut ScriptCommand) -> Vec<String> {
    let is_prefix_word = |word: &String| {
        ["timeout", "env", "nohup", "nice", "rtk"].contains(&word.as_str())
            || word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
            || word.contains('=')
    };
    let length = match &command.argv[..] {
        [launcher, mode, program, ..]
            if launcher == "rtk"
                && ["test", "lint", "err", "proxy", "summary"].contains(&mode.as_str())
                && !program.starts_with(['-', '.']) =>
        {
            2
        }
        argv => argv.iter().position(|word| !is_prefix_word(word)).unwrap_or(0),
    };
    command.argv.drain(..length).collect()
}
