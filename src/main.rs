//! The `alibi` command line.

mod approval;
mod arguments;
mod cli;
mod commands;
mod continuation;
mod diff_report;
mod dispatch;
mod exit_code;
mod explanation_report;
mod help;
mod hints;
mod launch;
mod output;
mod point;
mod progress;
mod retry_command;
mod run_monitor;
mod terminal;
mod tui_controller;
mod tui_rewind;
mod tui_workspace;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::FromArgMatches;

use crate::cli::Cli;

fn main() -> ExitCode {
    // The arguments are inspected before parsing, because a usage error has the same exit code.
    let leading_arguments: Vec<_> = std::env::args_os().skip(1).take(2).collect();
    let forwards_exit_code = leading_arguments
        .first()
        .is_some_and(|argument| argument == "run" || argument == "exec" || argument == "rewind")
        || leading_arguments == ["sandbox", "exec"];
    let error_code = if forwards_exit_code { exit_code::RUN_ERROR } else { exit_code::ERROR };

    let matches = help::build_command().try_get_matches();
    let cli = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { error_code.into() } else { ExitCode::SUCCESS };
        }
    };
    match dispatch::run_command(cli.command) {
        Ok(code) => code.into(),
        // The reader closed the pipe, as in `alibi events last | head`.
        Err(error) if !forwards_exit_code && error.chain().any(is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            hints::print_error_with_hint(&error);
            error_code.into()
        }
    }
}

fn is_broken_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
