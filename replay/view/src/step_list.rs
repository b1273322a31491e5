//! Builds the story: the transcript's items, each with its evidence and findings.

use std::collections::HashMap;

use alibi_diff::{RunAnalysis, TranscriptDiff};
use alibi_schemas::{Finding, Severity, TraceItem};
use alibi_trace::{ModelTurn, Transcript, TranscriptTurn, TurnPosition, store_text};

use crate::step::{TranscriptStep, extract_prompt};

/// The steps of a transcript, with the lookup table that positions a finding.
#[derive(Default)]
struct StepList {
    steps: Vec<TranscriptStep>,
    /// The step of each transcript entry. A result belongs to the step of its call, if there is
    /// one.
    indexes_by_entry: Vec<Option<usize>>,
}

pub(crate) fn build_steps(
    analysis: &RunAnalysis,
    transcript: &Transcript,
    diff: &TranscriptDiff,
) -> Vec<TranscriptStep> {
    let last_seq = analysis.run.event_count() - 1;
    let mut step_list = collect_transcript_steps(analysis, transcript, diff, last_seq);
    for (finding_index, finding) in diff.report.findings.iter().enumerate() {
        match step_list.find_step_index(finding) {
            Some(step_index) => step_list.steps[step_index].finding_indexes.push(finding_index),
            None if finding.severity >= Severity::Medium => {
                step_list.steps.push(TranscriptStep {
                    seq: finding.events.first().copied().unwrap_or(last_seq),
                    finding_indexes: vec![finding_index],
                    ..TranscriptStep::default()
                });
            }
            None => {}
        }
    }
    let mut steps = step_list.steps;
    if let Some(turns) = &transcript.turns {
        let calls = steps.iter_mut().filter(|step| step.as_call().is_some());
        for (step, reads) in calls.zip(diff.list_call_reads(&analysis.model)) {
            step.reads = reads;
        }
        add_traffic_steps(&mut steps, transcript, turns);
    }
    steps.sort_by_key(|step| step.seq);
    steps
}

fn collect_transcript_steps(
    analysis: &RunAnalysis,
    transcript: &Transcript,
    diff: &TranscriptDiff,
    last_seq: u64,
) -> StepList {
    let mut actions_by_call = diff.list_call_actions(&analysis.model).into_iter();
    let mut turns = transcript.turns.iter().flatten().peekable();
    let mut step_list = StepList::default();
    let StepList { steps, indexes_by_entry } = &mut step_list;
    let mut indexes_by_call_id = HashMap::<&str, usize>::new();
    for (entry_index, entry) in transcript.entries.iter().enumerate() {
        if let TraceItem::ToolResult(result) = &entry.item {
            let step_index = indexes_by_call_id.get(&*result.id).copied();
            if let Some(step_index) = step_index {
                steps[step_index].result = Some(result.clone());
            }
            indexes_by_entry.push(step_index);
            continue;
        }
        let mut step = TranscriptStep::from_item(entry.seq.unwrap_or(last_seq), &entry.item);
        let position = TurnPosition::Entry(entry_index);
        while let Some(TranscriptTurn { turn, .. }) =
            turns.next_if(|turn| turn.position <= position)
        {
            match build_reasoning_step(step.seq, turn) {
                Some(reasoning_step) => {
                    steps.push(TranscriptStep { is_subagent: step.is_subagent, ..reasoning_step });
                }
                None if step.as_prompt().is_none() => step.usage = turn.usage,
                None => {}
            }
        }
        if let TraceItem::ToolCall(call) = &entry.item {
            for (action_seq, description) in actions_by_call.next().unwrap_or_default() {
                step.seq = step.seq.min(action_seq);
                step.actions.push(description);
            }
            indexes_by_call_id.insert(&call.id, steps.len());
        }
        indexes_by_entry.push(Some(steps.len()));
        steps.push(step);
    }
    let trailing_turns = turns.filter(|turn| matches!(turn.position, TurnPosition::Entry(_)));
    steps.extend(trailing_turns.filter_map(|turn| build_reasoning_step(last_seq, &turn.turn)));
    // An agent can write its trace late, so a call's first action also bounds the `seq` of
    // every earlier step.
    for index in (1..steps.len()).rev() {
        steps[index - 1].seq = steps[index - 1].seq.min(steps[index].seq);
    }
    step_list
}

fn build_reasoning_step(seq: u64, turn: &ModelTurn) -> Option<TranscriptStep> {
    let mut reasoning = turn.format_reasoning()?.into();
    store_text(&mut reasoning);
    Some(TranscriptStep {
        seq,
        reasoning: Some(reasoning),
        usage: turn.usage,
        ..TranscriptStep::default()
    })
}

/// Adds the reasoning, tool results and prompts that only the model traffic has.
fn add_traffic_steps(
    steps: &mut Vec<TranscriptStep>,
    transcript: &Transcript,
    turns: &[TranscriptTurn],
) {
    let traffic_entries = &transcript.model_traffic.entries;
    let mut results_by_id = HashMap::new();
    for entry in traffic_entries {
        if let TraceItem::ToolResult(result) = &entry.item {
            results_by_id.insert(&result.id, result);
        }
    }
    for step in steps.iter_mut().filter(|step| step.result.is_none()) {
        step.result = step.as_call().and_then(|call| results_by_id.get(&call.id).copied()).cloned();
    }

    let mut traffic_steps = Vec::new();
    // The output of an agent's non-interactive mode often omits the prompt.
    if steps.iter().all(|step| step.as_prompt().is_none()) {
        let first_seq = traffic_entries.first().and_then(|entry| entry.seq);
        for entry in traffic_entries.iter().filter(|entry| extract_prompt(&entry.item).is_some()) {
            // An `http` event is recorded at the end of its response, when a call can have started.
            let seq = entry.seq.filter(|_| entry.seq != first_seq).unwrap_or(0);
            traffic_steps.push(TranscriptStep::from_item(seq, &entry.item));
        }
    }
    for TranscriptTurn { turn, position } in turns {
        if let TurnPosition::Event(seq) = *position {
            traffic_steps.extend(build_reasoning_step(seq, turn));
        }
    }
    steps.splice(..0, traffic_steps);
}

impl StepList {
    fn find_step_index(&self, finding: &Finding) -> Option<usize> {
        *self.indexes_by_entry.get(finding.transcript_index?)?
    }
}
