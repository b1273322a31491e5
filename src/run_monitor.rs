//! Threads of the run process that follow the run's own record. They are here because the engine
//! does not depend on the diff.

use std::io::{IsTerminal, Write, stderr};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use alibi_diff::RunAnalysis;
use alibi_engine::{ControlCommand, LaunchedRun, RunController};
use alibi_recorder::{RunDirectory, RunStore};
use alibi_schemas::{PauseFinding, RunState, Severity};
use alibi_view::{AnalyzedRun, FindingTracker, RunAttention, compute_pass_delay};
use anyhow::{Result, anyhow};

use crate::{hints, output};

const ANALYSIS_POLL_INTERVAL: Duration = Duration::from_millis(25);
const NOTICE_POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_CITED_EVENT_COUNT: usize = 32;

/// If the plan of `run` has `pause_on`, starts the thread that pauses it at each new finding.
pub fn spawn_finding_monitor(store: &RunStore, run: &LaunchedRun) -> Result<()> {
    let Some(min_severity) = run.plan().pause_on else { return Ok(()) };
    let directory = store.find_run(&run.plan().id)?;
    let controller = run.controller();
    thread::spawn(move || {
        let monitor = AssertUnwindSafe(|| pause_on_findings(&directory, min_severity, &controller));
        let result =
            catch_unwind(monitor).unwrap_or_else(|_| Err(anyhow!("the analysis panicked")));
        // The user relies on the pause, so a run must not continue unchecked without their consent.
        if let Err(error) = result {
            let finding = PauseFinding {
                rule: "analysis_failed".into(),
                severity: Severity::High,
                summary: format!("--pause-on has stopped: {}", hints::format_message(&error)),
                events: Vec::new(),
            };
            controller.send(ControlCommand::PauseOnFinding(finding.into()));
        }
    });
    Ok(())
}

fn pause_on_findings(
    directory: &RunDirectory,
    min_severity: Severity,
    controller: &RunController,
) -> Result<()> {
    let mut tracker = FindingTracker::new(min_severity);
    let mut run = AnalyzedRun::from_analysis(RunAnalysis::from_run(directory.open()?)?);
    let mut pass_duration = Some(Duration::ZERO);
    while run.analysis.run.state() == RunState::Live {
        if pass_duration.is_some()
            && let Some(finding) = tracker.take_new_finding(&run.diff.report)
        {
            let finding = PauseFinding {
                rule: finding.rule.name().into(),
                severity: finding.severity,
                summary: finding.summary.clone(),
                events: finding.events.iter().copied().take(MAX_CITED_EVENT_COUNT).collect(),
            };
            controller.send(ControlCommand::PauseOnFinding(finding.into()));
        }
        thread::sleep(pass_duration.map_or(ANALYSIS_POLL_INTERVAL, compute_pass_delay));
        let start_time = Instant::now();
        pass_duration = run.refresh()?.then(|| start_time.elapsed());
    }
    Ok(())
}

/// Starts the thread that tells the user of a foreground run about held requests and pauses.
/// The sandbox can print the same text, so a notice has no id and accepts no decision.
pub fn spawn_notice_printer(store: &RunStore, run_id: &str) -> Result<()> {
    let directory = store.find_run(run_id)?;
    thread::spawn(move || {
        if let Err(error) = print_notices(&directory) {
            tracing::warn!(%error, "cannot follow the run's held requests");
        }
    });
    Ok(())
}

fn print_notices(directory: &RunDirectory) -> Result<()> {
    let mut reader = directory.open()?;
    let label = reader.summary().label().to_owned();
    let mut attention = RunAttention::default();
    let mut announced_seq = None;
    while reader.state() == RunState::Live {
        attention.read_new_events(&reader)?;
        let is_new = |seq: u64| Some(seq) > announced_seq;
        if attention.iter_held_requests().any(|(event, _)| is_new(event.seq)) {
            print_notice(&format!(
                "a request is waiting for approval; see `alibi approvals {label}` in another terminal"
            ));
        }
        if let Some((seq, finding)) = &attention.pause_finding
            && is_new(*seq)
        {
            print_notice(&format!("paused on a {} finding: {}", finding.severity, finding.summary));
            print_notice(&format!(
                "see `alibi diff {label}`, then `alibi resume {label}` or `alibi kill {label}`"
            ));
        }
        announced_seq = announced_seq.max(attention.latest_alert_seq());
        thread::sleep(NOTICE_POLL_INTERVAL);
        reader.refresh()?;
    }
    Ok(())
}

fn print_notice(message: &str) {
    // The terminal can be in raw mode, where a line feed does not return the cursor.
    let (prefix, suffix) = if stderr().is_terminal() { ("\x07\r", "\r\n") } else { ("", "\n") };
    let _ = write!(stderr().lock(), "{prefix}alibi: {}{suffix}", output::sanitize_line(message));
}
