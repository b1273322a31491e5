//! `alibi run`.

use std::io::{IsTerminal, Write, stderr, stdout};

use alibi_diff::RunAnalysis;
use alibi_engine::{Home, Request, recovery};
use alibi_recorder::RunStore;
use alibi_schemas::text::format_count;
use alibi_schemas::{EndCause, RunEnd, RunState};
use alibi_tui::InitialScreen;
use anyhow::{Result, bail};

use super::tui;
use crate::arguments::RunArguments;
use crate::output::{print_status, print_stderr_line};
use crate::terminal::attached::{self, RawModeGuard};
use crate::terminal::{headless, signals};
use crate::{diff_report, exit_code, hints, launch, output, run_monitor};

/// Returns the exit code.
pub fn record_command(home: &Home, arguments: &RunArguments) -> Result<u8> {
    record_request(home, arguments, || arguments.build_approved_request(home))
}

/// Runs the result of `build_request` with the options in `arguments`, and returns the exit code.
pub fn record_request(
    home: &Home,
    arguments: &RunArguments,
    build_request: impl FnOnce() -> Result<Request>,
) -> Result<u8> {
    if arguments.tui {
        tui::require_terminal()?;
    }
    let mut request = build_request()?;
    arguments.apply_to(&mut request);
    if !arguments.quiet {
        launch::print_personal_setup(&request);
    }
    if !arguments.detach && !arguments.tui {
        request.terminal = attached::build_terminal_request();
        return run_in_foreground(home, &request, arguments.quiet);
    }

    request.terminal = Some(headless::build_terminal_request());
    let run_id = launch::spawn_detached_run(
        home,
        &request,
        arguments.quiet,
        &print_status,
        &print_stderr_line,
    )?;
    if arguments.tui {
        return watch_run(home, &run_id);
    }
    writeln!(stdout(), "{run_id}")?;
    Ok(exit_code::SUCCESS)
}

fn run_in_foreground(home: &Home, request: &Request, is_quiet: bool) -> Result<u8> {
    let run = launch::start_run(home, request, is_quiet)?;
    let run_id = run.plan().id.clone();
    if !is_quiet {
        for message in launch::describe_omitted_paths(&run.plan().workspace.omitted) {
            print_status(&message);
        }
    }
    // Without its notice, a pause would look like a hang.
    if !is_quiet || request.pause_on.is_some() {
        run_monitor::spawn_notice_printer(&home.store, &run_id)?;
    }
    let has_terminal = request.terminal.is_some();
    signals::forward_signals(run.controller(), has_terminal)?;

    let mut streams = attached::create_streams()?;
    let controller = run.controller();
    let stop_run = move || {
        controller.send(alibi_engine::ControlCommand::Stop);
    };
    let raw_mode = has_terminal.then(|| RawModeGuard::new(&mut streams, stop_run)).transpose()?;
    let result = run.run_to_completion(streams);
    drop(raw_mode);
    if !is_quiet && home.store.find_run(&run_id).is_ok_and(|run| recovery::is_pending(home, &run)) {
        print_status(&format!(
            "the run's results were not collected; `alibi patch {run_id}` recovers them"
        ));
    }
    Ok(report_run_end(&home.store, &run_id, &result?, is_quiet))
}

fn watch_run(home: &Home, run_id: &str) -> Result<u8> {
    let directory = home.store.find_run(run_id)?;
    tui::open_tui(home, InitialScreen::Watch(directory.clone()))?;
    let summary = directory.open()?.summary();
    let label = summary.label();
    match (&summary.ending, summary.state) {
        (Some(end), _) => Ok(report_run_end(&home.store, run_id, end, false)),
        (None, RunState::Live) => {
            print_status(&format!(
                "the run continues in the background; see `alibi watch {label}` and `alibi kill {label}`"
            ));
            Ok(exit_code::SUCCESS)
        }
        (None, state) => bail!("the run {label} is {state}"),
    }
}

/// Prints how the run ended, and returns the exit code.
fn report_run_end(store: &RunStore, run_id: &str, end: &RunEnd, is_quiet: bool) -> u8 {
    if let Some(detail) = &end.detail {
        output::print_error(detail, hints::find_run_end_hint(end));
    }
    // An error here, such as a deleted run, must not replace the command's exit code.
    if !is_quiet
        && end.cause != EndCause::NotStarted
        && let Err(error) = print_run_summary(store, run_id)
    {
        print_status(&hints::format_message(&error));
    }
    launch::compute_exit_code(end)
}

/// A command with no trace and no model traffic is not an agent, so it gets a summary only on a
/// terminal.
fn print_run_summary(store: &RunStore, run_id: &str) -> Result<()> {
    let run = store.find_run(run_id)?.open()?;
    let summary = run.summary();
    let label = summary.label();
    for line in alibi_engine::explain_failed_downloads(&run)? {
        print_status(&line);
    }
    if alibi_diff::has_transcript(&run)? {
        let analysis = RunAnalysis::from_run(run)?;
        let report = analysis.compute_diff(&analysis.build_transcript()).report;
        print_status(&diff_report::format_summary_line(&report));
        print_status(&format!("see `alibi diff {label}` and `alibi replay {label}`"));
    } else if stderr().is_terminal() {
        let events = format_count(summary.event_count, "event");
        print_status(&format!("recorded {events}; see `alibi replay {label}`"));
    }
    Ok(())
}
