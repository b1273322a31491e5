//! `alibi approvals`, `approve` and `deny`.

use std::collections::HashSet;
use std::io::{IsTerminal, Write, stderr};
use std::thread;
use std::time::Duration;

use alibi_diff::RunAnalysis;
use alibi_engine::{ControlCommand, decide_request, send_control};
use alibi_recorder::{RunDirectory, RunStore};
use alibi_schemas::approval::{ApprovalDecision, HeldRequest};
use alibi_schemas::text::escape_bytes;
use alibi_schemas::{RunState, Timestamp};
use alibi_view::{AnalyzedRun, ApprovalPrompt, RunAttention};
use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::output;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct ApprovalsArguments {
    run: String,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
    /// Print new requests until the run ends. Meanwhile, requests that no rule covers are held too
    #[arg(long, short)]
    follow: bool,
}

#[derive(Args)]
pub struct ApproveArguments {
    run: String,
    /// The request's id, from `alibi approvals`
    id: String,
    /// Also approve later requests with this method and path, until the run ends
    #[arg(long)]
    always: bool,
}

/// One line of `alibi approvals --json`.
#[derive(Serialize)]
struct HeldRequestRecord<'a> {
    #[serde(flatten)]
    request: &'a HeldRequest,
    body_preview: String,
    seq: u64,
    expires: Timestamp,
    pid: Option<u32>,
    command: Option<&'a str>,
    call: Option<&'a str>,
    call_text: Option<&'a str>,
}

pub fn list_held_requests(store: &RunStore, arguments: &ApprovalsArguments) -> Result<()> {
    let directory = store.find_run(&arguments.run)?;
    let mut reader = directory.open()?;
    let mut attention = RunAttention::default();
    let mut analyzed_run = None;
    let mut printed_seqs = HashSet::new();
    while reader.state() == RunState::Live {
        attention.read_new_events(&reader)?;
        let held_requests = attention.iter_held_requests();
        let new_requests: Vec<_> =
            held_requests.filter(|(event, _)| printed_seqs.insert(event.seq)).collect();
        if !new_requests.is_empty() {
            let run = refresh_analysis(&mut analyzed_run, &directory)?;
            for (event, request) in new_requests {
                print_prompt(&ApprovalPrompt::new(run, event, request), arguments.json)?;
            }
            if arguments.follow && stderr().is_terminal() {
                write!(stderr(), "\x07")?;
            }
        }
        if !arguments.follow {
            break;
        }
        // This fails only if the run has ended, which `refresh` detects.
        let _ = send_control(&directory, ControlCommand::RenewAttachment);
        thread::sleep(POLL_INTERVAL);
        reader.refresh()?;
    }
    if !arguments.json && !arguments.follow {
        let summary = reader.summary();
        let label = summary.label();
        output::print_status(&if printed_seqs.is_empty() {
            "no request is waiting for approval".into()
        } else {
            format!("decide with `alibi approve {label} ID [--always]` or `alibi deny {label} ID`")
        });
    }
    Ok(())
}

fn refresh_analysis<'a>(
    cached_run: &'a mut Option<AnalyzedRun>,
    directory: &RunDirectory,
) -> Result<&'a AnalyzedRun> {
    let mut run = match cached_run.take() {
        Some(run) => run,
        None => AnalyzedRun::from_analysis(RunAnalysis::from_run(directory.open()?)?),
    };
    run.refresh()?;
    Ok(cached_run.insert(run))
}

fn print_prompt(prompt: &ApprovalPrompt, is_json: bool) -> Result<()> {
    let mut stdout = output::lock_stdout();
    if is_json {
        let record = HeldRequestRecord {
            request: &prompt.request,
            body_preview: escape_bytes(&prompt.body_preview),
            seq: prompt.seq,
            expires: prompt.expires_at,
            pid: prompt.pid,
            command: prompt.process_command.as_deref(),
            call: prompt.call_id.as_deref(),
            call_text: prompt.call_text.as_deref(),
        };
        output::write_json(&mut stdout, &record)?;
    } else {
        let remaining_time = output::format_time_until(prompt.expires_at);
        writeln!(stdout, "{}  (denied in {remaining_time})", prompt.request.id)?;
        // Wrapping keeps the sandbox's text out of the columns of the ids and the labels.
        let options = textwrap::Options::new(output::get_terminal_width().unwrap_or(usize::MAX))
            .subsequent_indent("              ");
        let mut previous_label = "";
        for (label, text) in prompt.list_fields() {
            let visible_label = if label == previous_label { "" } else { label };
            previous_label = label;
            let line = format!("  {visible_label:<12}{}", output::sanitize_line(&text));
            writeln!(stdout, "{}", textwrap::fill(&line, &options))?;
        }
    }
    Ok(stdout.flush()?)
}

pub fn approve_request(store: &RunStore, arguments: &ApproveArguments) -> Result<()> {
    let decision =
        if arguments.always { ApprovalDecision::ApproveAlways } else { ApprovalDecision::Approve };
    Ok(decide_request(&store.find_run(&arguments.run)?, &arguments.id, decision)?)
}

pub fn deny_request(store: &RunStore, run: &str, id: &str) -> Result<()> {
    Ok(decide_request(&store.find_run(run)?, id, ApprovalDecision::Deny)?)
}
