//! Builds the request for the terminal interface's shell and retry at the cursor.

use alibi_diff::RunAnalysis;
use alibi_engine::Request;
use alibi_recorder::{RunDirectory, RunStore};
use alibi_schemas::RewindPoint;
use alibi_schemas::text::unescape_path;
use alibi_tui::{RewindRequest, RewindTarget};
use alibi_view::{AnalyzedRun, TranscriptStep, find_call_point};
use anyhow::Result;

use crate::retry_command::build_retry_command;

/// Returns the request, and the command that it should run.
pub fn build_rewind_request(
    store: &RunStore,
    parent: &RunDirectory,
    rewind: &RewindRequest,
) -> Result<(Request, Vec<String>)> {
    let mut run = AnalyzedRun::from_analysis(RunAnalysis::from_run(parent.open()?)?);
    let point = match &rewind.target {
        RewindTarget::Call(call_id) => find_call_point(&run, call_id)?,
        RewindTarget::Event(seq) => RewindPoint { event_count: seq + 1, call: None },
    };
    let parent_command = run.analysis.run.plan().command.clone();
    let mut request = Request::for_project_of(&run.analysis.run)?;
    // The engine appends the resume arguments to a command that is only an agent's name.
    request.command =
        parent_command.iter().take(1).map(|name| unescape_path(name).into()).collect();
    request.rewind_run(store, parent.clone(), point)?;
    let Some(instruction) = &rewind.instruction else {
        let shell = request.policy().shell().into();
        return Ok((request, vec![shell]));
    };

    let resume_arguments: Vec<String> =
        request.command.iter().skip(1).map(|argument| argument.to_string_lossy().into()).collect();
    run.load_turns();
    let steps = run.list_steps();
    let prompts = Vec::from_iter(steps.iter().filter_map(TranscriptStep::as_prompt));
    let command = build_retry_command(&parent_command, &resume_arguments, &prompts, instruction);
    Ok((request, command))
}
