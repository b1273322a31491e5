//! `alibi exec` and `sync`.

use std::ffi::OsString;
use std::io::Write;

use alibi_engine::{
    Error as EngineError, SandboxError, SyncOptions, UserCommand, UserProcess, sync_workspace,
};
use alibi_recorder::RunStore;
use alibi_schemas::SyncOutcome;
use alibi_schemas::text::{escape_control_characters, format_count};
use alibi_schemas::wire::TerminalSpec;
use anyhow::{Context, Result};
use clap::Args;
use nix::errno::Errno;

use super::results::find_project_run;
use crate::terminal::attached::{self, RawModeGuard};
use crate::terminal::signals::forward_signals_to_process;
use crate::{exit_code, output};

/// A shell's exit codes for a command that it cannot find, and for one that it cannot execute.
const NOT_FOUND_CODE: u8 = 127;
const NOT_EXECUTABLE_CODE: u8 = 126;

#[derive(Args)]
pub struct ExecArguments {
    /// A live run's name, a prefix of its id, or `last`
    run: String,
    /// The working directory: absolute, under ~/, or relative to the workspace
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Set a variable
    #[arg(long = "env", short = 'e', value_name = "NAME=VALUE", value_parser = parse_variable)]
    variables: Vec<(String, String)>,
    /// Use pipes, even if standard input and output are a terminal
    #[arg(long, short = 'T')]
    no_terminal: bool,
    /// Give the command the terminal as its standard error, even if alibi's own is redirected
    #[arg(long, hide = true)]
    merge_stderr: bool,
    /// The program and its arguments [default: a shell]
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Args)]
pub struct SyncArguments {
    /// A live run's name, a prefix of its id, or `last`
    run: String,
    /// In a conflict, use the host's version; the sandbox's stays in the record
    #[arg(long)]
    overwrite: bool,
}

fn parse_variable(text: &str) -> Result<(String, String)> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).context("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// Returns the command's exit code.
pub fn execute_command(store: &RunStore, arguments: ExecArguments) -> Result<u8> {
    let ExecArguments { run, cwd, mut variables, no_terminal, merge_stderr, command } = arguments;
    let terminal_request = attached::build_terminal_request().filter(|_| !no_terminal);
    if let Some(request) = &terminal_request {
        variables.insert(0, ("TERM".into(), request.terminal_type.clone()));
    }
    let terminal = terminal_request.map(|request| TerminalSpec {
        with_stderr: request.terminal.with_stderr || merge_stderr,
        ..request.terminal
    });
    let command = UserCommand { argv: command, cwd, env: variables, terminal };
    let process = UserProcess::spawn(&store.find_run(&run)?, &command)?;
    forward_signals_to_process(process.controller(), terminal.is_some())?;

    let mut streams = attached::create_streams()?;
    let controller = process.controller();
    let kill_process = move || {
        controller.kill();
    };
    let raw_mode = terminal.map(|_| RawModeGuard::new(&mut streams, kill_process)).transpose()?;
    let result = process.run_to_completion(streams);
    drop(raw_mode);
    match result {
        Err(EngineError::Sandbox(error @ SandboxError::NotStarted(errno))) => {
            let program = command.argv.first().map_or("sh".into(), |name| name.to_string_lossy());
            output::print_error(&format!("{program}: {error}"), None);
            let is_missing = Errno::from_raw(errno) == Errno::ENOENT;
            Ok(if is_missing { NOT_FOUND_CODE } else { NOT_EXECUTABLE_CODE })
        }
        result => Ok(result?.shell_status()),
    }
}

pub fn sync_run(store: &RunStore, arguments: &SyncArguments) -> Result<u8> {
    let run = find_project_run(store, &arguments.run)?;
    let entries = sync_workspace(&run, SyncOptions { overwrites_conflicts: arguments.overwrite })?;
    let mut stdout = output::lock_stdout();
    let write_result = entries.iter().try_for_each(|entry| {
        let label = entry.outcome.map_or("excluded", SyncOutcome::name);
        let note = entry.note.as_ref().map_or_default(|note| format!(" ({note})"));
        writeln!(
            stdout,
            "{label:<11} {}",
            escape_control_characters(&format!("{}{note}", entry.path))
        )
    });
    output::finish_output(&mut stdout, write_result)?;

    let outcomes = entries.iter().filter_map(|entry| entry.outcome);
    let conflict_count =
        outcomes.clone().filter(|outcome| *outcome == SyncOutcome::Conflict).count();
    output::print_status(&format!(
        "synced {}",
        format_count(outcomes.count() - conflict_count, "file")
    ));
    if conflict_count == 0 {
        return Ok(exit_code::SUCCESS);
    }
    output::print_error(
        &format!(
            "{} left unchanged on both sides",
            format_count(conflict_count, "conflicting file")
        ),
        Some("edit either version and sync again, or use your own with `--overwrite`"),
    );
    Ok(exit_code::NEGATIVE_RESULT)
}
