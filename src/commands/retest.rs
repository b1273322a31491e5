//! `alibi retest`.

use std::io::{self, Write};

use alibi_engine::{Error, Home, PreparedRetest, RetestOptions};
use alibi_recorder::RunDirectory;
use alibi_schemas::manifest::HumanDuration;
use alibi_schemas::text::{format_command_line, format_count};
use alibi_schemas::{Retest, RetestOutcome, RetestPlan, RetestStatus, WORKSPACE};
use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::terminal::signals;
use crate::{exit_code, output, progress};

const MAX_PRINTED_FILE_COUNT: usize = 30;
/// A longer line of the tests' output is printed in parts.
const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(Args)]
#[command(after_help = "Exit status: 0 the tests pass; 1 they fail; 2 error; 3 cannot tell.")]
pub struct RetestArguments {
    run: String,
    /// Print a JSON object, and not the tests' output
    #[arg(long)]
    json: bool,
    /// Kill the tests after this timeout [default: the run's time limit, or 30m]
    #[arg(long, value_name = "TIME")]
    time: Option<HumanDuration>,
    /// The test command. One argument is shell text [default: the broadest one in the run]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

/// Has the fields of [`Retest`], with a null `id` if no VM was started.
#[derive(Serialize)]
struct RetestReport {
    id: Option<String>,
    run: String,
    #[serde(flatten)]
    plan: RetestPlan,
    #[serde(flatten)]
    outcome: RetestOutcome,
}

/// Returns the exit code.
pub fn retest_run(home: &Home, arguments: &RetestArguments) -> Result<u8> {
    let run = home.store.find_run(&arguments.run)?;
    let report = match execute_retest(home, &run, arguments) {
        Ok(Retest { id, run, plan, outcome }) => RetestReport { id: Some(id), run, plan, outcome },
        Err(error) => match error.downcast()? {
            Error::RetestInconclusive(reason) => RetestReport {
                id: None,
                run: run.id,
                plan: RetestPlan::default(),
                outcome: RetestOutcome::inconclusive(reason),
            },
            error => return Err(error.into()),
        },
    };
    let mut stdout = output::lock_stdout();
    let write_result = if arguments.json {
        output::write_json(&mut stdout, &report)
    } else {
        let mut lines = format_report(&report).into_iter();
        lines.try_for_each(|line| writeln!(stdout, "{}", output::sanitize_line(&line)))
    };
    output::finish_output(&mut stdout, write_result)?;
    Ok(match report.outcome.status {
        RetestStatus::Passed => exit_code::SUCCESS,
        RetestStatus::Failed => exit_code::NEGATIVE_RESULT,
        RetestStatus::Inconclusive => exit_code::INCONCLUSIVE,
    })
}

fn execute_retest(home: &Home, run: &RunDirectory, arguments: &RetestArguments) -> Result<Retest> {
    let options = RetestOptions {
        command: arguments.command.clone(),
        timeout: arguments.time.map(|time| time.0),
    };
    let prepared = PreparedRetest::from_run(home, run, &options)?;
    let started = progress::show_progress(false, |progress| prepared.start(home, progress))?;
    let should_continue = signals::install_interrupt_handler()?;
    let mut pending_line = Vec::new();
    let mut on_output = |bytes: &[u8]| {
        if !arguments.json {
            print_complete_lines(&mut pending_line, bytes);
        }
    };
    let result = started.run_to_completion(&mut on_output, &should_continue);
    if !pending_line.is_empty() {
        print_complete_lines(&mut pending_line, b"\n");
    }
    Ok(result?)
}

/// Prints the tests' output to stderr, with its control characters escaped.
fn print_complete_lines(pending_line: &mut Vec<u8>, bytes: &[u8]) {
    for part in bytes.split_inclusive(|byte| *byte == b'\n') {
        pending_line.extend(part);
        if part.ends_with(b"\n") || pending_line.len() >= MAX_LINE_BYTES {
            let line = String::from_utf8_lossy(pending_line).trim_end().replace('\t', "    ");
            let _ = writeln!(io::stderr(), "{}", output::sanitize_line(&line));
            pending_line.clear();
        }
    }
}

fn format_report(RetestReport { id, plan, outcome, .. }: &RetestReport) -> Vec<String> {
    let mut lines = vec![match outcome.status {
        RetestStatus::Inconclusive => outcome.to_string(),
        _ => format!("the original tests {outcome}"),
    }];
    let Some(id) = id else { return lines };
    let mut add_row = |label: &str, text: &str| lines.push(format!("  {label:<9} {text}"));
    add_row("command", &format_command_line(&plan.command));
    if plan.cwd != WORKSPACE {
        add_row("cwd", &plan.cwd);
    }
    if !plan.env.is_empty() {
        add_row("variables", &format_command_line(&Vec::from_iter(plan.env.keys())));
    }
    for file in plan.restored.iter().take(MAX_PRINTED_FILE_COUNT) {
        add_row(file.action.name(), &file.path);
    }
    match plan.restored_count.checked_sub(MAX_PRINTED_FILE_COUNT as u64) {
        Some(count @ 1..) => add_row("", &format!("and {}", format_count(count, "more file"))),
        _ if plan.restored_count == 0 => add_row("restored", "nothing: no test file had changed"),
        _ => {}
    }
    for warning in &outcome.warnings {
        add_row("warning", warning);
    }
    add_row("record", &format!("alibi replay {id}"));
    lines
}
