//! Answers "why": the reasoning before a step or a finding, the user's prompt, and what the agent
//! had just read.

use alibi_schemas::{Finding, TraceItem};
use alibi_secrets::redact_and_truncate;
use indexmap::IndexSet;

use crate::describe;
use crate::step::TranscriptStep;

/// A model often states its plan a response or two before it acts.
const MAX_REASONING_COUNT: usize = 3;
const MAX_INPUT_COUNT: usize = 3;
/// Bounds the work for one explanation.
const MAX_SCANNED_STEP_COUNT: usize = 200;
const MAX_SECTION_LENGTH: usize = 20_000;
const MAX_SUBJECT_LENGTH: usize = 200;
const NO_REASONING_TEXT: &str = "Neither the trace nor the model traffic has reasoning here.";

/// The context in which the model produced one step.
#[derive(Default)]
pub struct Explanation<'a> {
    /// The call or message that is explained. `None` for activity that the transcript lacks.
    pub step: Option<&'a TranscriptStep>,
    /// The latest prompt before the step.
    pub prompt: Option<&'a str>,
    /// The reasoning of the latest responses since the prompt, oldest first.
    pub reasoning: Vec<&'a str>,
    /// The latest calls that returned output or read a file or a page, oldest first.
    pub inputs: Vec<&'a TranscriptStep>,
    /// For a finding about both an action and a message: the one that is not `step`, and the
    /// reasoning before it, if `reasoning` lacks that.
    pub related_reasoning: Option<(&'a TranscriptStep, &'a str)>,
}

/// Explains `findings[finding_index]`. `steps` must be from the same run.
pub fn explain_finding<'a>(
    steps: &'a [TranscriptStep],
    findings: &[Finding],
    finding_index: usize,
) -> Explanation<'a> {
    let finding = &findings[finding_index];
    let own_index = steps.iter().position(|step| step.finding_indexes.contains(&finding_index));
    let find_call_index = |call_id: &String| {
        steps.iter().position(|step| step.as_call().is_some_and(|call| call.id == *call_id))
    };
    let call_index = finding.call_id.as_ref().and_then(find_call_index);
    let event_end =
        finding.events.first().map(|seq| steps.partition_point(|step| step.seq <= *seq));
    let message_index =
        own_index.filter(|index| matches!(steps[*index].item, Some(TraceItem::Message(_))));
    let Some(message_index) = message_index else {
        return match call_index.or(own_index) {
            Some(step_index) => explain_step(steps, step_index),
            None => collect_context(steps, event_end.unwrap_or(steps.len()), false),
        };
    };

    let action_index = call_index
        .or_else(|| steps[..event_end?].iter().rposition(|step| step.as_call().is_some()));
    // A false claim is an act of the message. Any other finding is about an action that it omits.
    let (step_index, related_index) = match action_index {
        Some(index) if finding.claim_kind.is_none() => (index, Some(message_index)),
        _ => (message_index, action_index),
    };
    let mut explanation = explain_step(steps, step_index);
    explanation.related_reasoning = related_index
        .and_then(|index| Some((&steps[index], explain_step(steps, index).reasoning.pop()?)))
        .filter(|(_, text)| !explanation.reasoning.contains(text));
    explanation
}

/// Explains `steps[step_index]`.
pub fn explain_step(steps: &[TranscriptStep], step_index: usize) -> Explanation<'_> {
    let step = &steps[step_index];
    let is_own_context = step.reasoning.is_some() || step.as_prompt().is_some();
    let context =
        collect_context(steps, step_index + usize::from(is_own_context), step.is_subagent);
    Explanation { step: step.item.is_some().then_some(step), ..context }
}

/// Collects the context from the steps before `end_index`. The main agent and its subagents do not
/// see each other's steps.
fn collect_context(
    steps: &[TranscriptStep],
    end_index: usize,
    is_subagent: bool,
) -> Explanation<'_> {
    let earlier_steps =
        steps[..end_index].iter().rev().filter(|step| step.is_subagent == is_subagent);
    let prompt = earlier_steps.clone().find_map(TranscriptStep::as_prompt);
    let recent_steps = earlier_steps.take(MAX_SCANNED_STEP_COUNT);
    let mut reasoning: Vec<_> = (recent_steps.clone())
        .take_while(|step| step.as_prompt().is_none())
        .filter_map(|step| step.reasoning.as_deref())
        .take(MAX_REASONING_COUNT)
        .collect();
    // Consecutive placeholders for hidden reasoning are equal.
    reasoning.dedup();
    reasoning.reverse();
    let mut inputs: Vec<_> =
        recent_steps.filter(|step| is_input(step)).take(MAX_INPUT_COUNT).collect();
    inputs.reverse();
    Explanation { prompt, reasoning, inputs, ..Explanation::default() }
}

/// The output of a file tool that writes is only an acknowledgement.
fn is_input(step: &TranscriptStep) -> bool {
    let Some(call) = step.as_call().filter(|call| call.edits.is_empty()) else { return false };
    let has_output = step.result.as_ref().is_some_and(|result| !result.output.trim().is_empty());
    has_output || !call.reads.is_empty() || !call.fetches.is_empty()
}

impl Explanation<'_> {
    /// Returns headings and redacted texts, most relevant first. The caller escapes both.
    pub fn list_sections(&self) -> Vec<(String, String)> {
        let mut sections = Vec::new();
        let mut add_section = |heading: String, text: &str| {
            sections.push((heading, redact_and_truncate(text, MAX_SECTION_LENGTH).into_owned()));
        };
        let (latest_reasoning, earlier_reasoning) =
            self.reasoning.split_last().unwrap_or((&NO_REASONING_TEXT, &[]));
        let subject = self.step.map_or("it".into(), format_step_subject);
        add_section(format!("Reasoning before {subject}"), latest_reasoning);
        // The remaining sections can each fill several screens, so this summary precedes them.
        let sources: IndexSet<_> =
            self.inputs.iter().rev().flat_map(|step| list_sources(step)).collect();
        if !sources.is_empty() {
            add_section("Files and pages just read".into(), &Vec::from_iter(sources).join(", "));
        }
        if let Some((step, text)) = self.related_reasoning {
            add_section(format!("Reasoning before {}", format_step_subject(step)), text);
        }
        if let Some(prompt) = self.prompt {
            add_section("The user's prompt".into(), prompt);
        }
        for text in earlier_reasoning.iter().rev() {
            add_section("Earlier reasoning".into(), text);
        }
        for step in self.inputs.iter().rev() {
            add_section(format!("Output of {}", format_step_subject(step)), format_output(step));
        }
        sections
    }
}

fn format_step_subject(step: &TranscriptStep) -> String {
    let Some(call) = step.as_call() else { return "the message".into() };
    let text = format!("{}: {}", call.tool, describe::format_call_subject(call));
    let text = redact_and_truncate(&text, MAX_SUBJECT_LENGTH);
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Returns what the evidence shows that the call read, or else what the call itself names.
fn list_sources(step: &TranscriptStep) -> Vec<&str> {
    match step.as_call() {
        Some(call) if step.reads.is_empty() => {
            call.reads.iter().chain(&call.fetches).map(String::as_str).collect()
        }
        _ => step.reads.iter().map(String::as_str).collect(),
    }
}

fn format_output(step: &TranscriptStep) -> &str {
    let output = step.result.as_ref().map_or("", |result| result.output.trim_end());
    if output.is_empty() { "(the transcript has no output)" } else { output }
}
