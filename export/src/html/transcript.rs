//! The transcript beside the evidence. Consecutive tool calls that need no attention are folded.

use alibi_schemas::text::format_count;
use alibi_schemas::{Finding, MessageRole, ToolResult, TraceItem};
use alibi_view::{TranscriptStep, describe};
use indexmap::IndexMap;
use maud::{Markup, html};

use super::findings::render_badge;
use super::text::{render_omission_note, render_option_note, sanitize_long_text, sanitize_text};
use super::writer::{MAX_ROW_COUNT, PageWriter};
use crate::context::ExportContext;
use crate::error::Result;

const MIN_FOLDED_CALL_COUNT: usize = 3;
const MAX_FOLDED_TOOL_COUNT: usize = 6;
const MAX_TOOL_NAME_LENGTH: usize = 60;
/// Limit for each message, reasoning block and tool output.
const MAX_MESSAGE_LENGTH: usize = 8000;
/// A call's further actions are folded.
const MAX_VISIBLE_ACTION_COUNT: usize = 3;
const MAX_ACTION_COUNT: usize = 50;

/// Links only to `findings`, which is a prefix of the report's findings.
pub fn write_transcript(
    page: &mut PageWriter<'_>,
    context: &ExportContext,
    steps: &[TranscriptStep],
    findings: &[Finding],
) -> Result<()> {
    if steps.is_empty() {
        return page.write_markup(html! { p.note { "The run has no transcript." } });
    }
    if !context.includes_reasoning() {
        page.write_markup(render_option_note(
            "the model's reasoning and token counts",
            "reasoning",
        ))?;
    }
    let has_finding =
        |step: &TranscriptStep| step.finding_indexes.iter().any(|index| *index < findings.len());
    // The end has the agent's final report, so the middle is omitted.
    let omitted_range = MAX_ROW_COUNT / 2..steps.len().saturating_sub(MAX_ROW_COUNT / 2);
    let shown_steps: Vec<_> = (steps.iter().enumerate())
        .filter(|(index, step)| !omitted_range.contains(index) || has_finding(step))
        .collect();
    // Reasoning is folded only with the step that it leads to.
    let mut is_routine = vec![false; steps.len() + 1];
    for (index, step) in steps.iter().enumerate().rev() {
        is_routine[index] = match step.reasoning {
            Some(_) => is_routine[index + 1],
            None => !has_finding(step) && is_routine_call(step),
        };
    }
    for group in
        shown_steps.chunk_by(|(left, _), (right, _)| is_routine[*left] && is_routine[*right])
    {
        let fold_title = format_fold_title(group);
        if let Some(title) = &fold_title {
            page.write_tags("<details class=\"fold folded\">")?;
            page.write_markup(html! { summary { (title) } })?;
        }
        for (index, step) in group {
            let output = step.result.as_ref().filter(|_| context.blobs.output).map(render_output);
            let output = output.map_or_default(|output| page.limit_content(output));
            page.write_markup(render_step(*index, step, output, findings))?;
        }
        if fold_title.is_some() {
            page.write_tags("</details>")?;
        }
    }
    page.write_markup(render_omission_note(
        steps.len() - shown_steps.len(),
        "middle step",
        "alibi replay RUN",
    ))
}

fn has_failed(result: &ToolResult) -> bool {
    result.exit_code.map_or(result.success == Some(false), |exit_code| exit_code != 0)
}

/// Whether `step` is a call that neither failed nor edits a file.
fn is_routine_call(step: &TranscriptStep) -> bool {
    step.as_call().is_some_and(|call| call.edits.is_empty() && call.deletes.is_empty())
        && !step.result.as_ref().is_some_and(has_failed)
}

/// Returns `None` if `group` has too few calls to fold.
fn format_fold_title(group: &[(usize, &TranscriptStep)]) -> Option<String> {
    let mut counts_by_tool = IndexMap::<_, usize>::new();
    for call in group.iter().filter_map(|(_, step)| step.as_call()) {
        *counts_by_tool.entry(&call.tool).or_default() += 1;
    }
    let call_count = Some(counts_by_tool.values().sum::<usize>())
        .filter(|count| *count >= MIN_FOLDED_CALL_COUNT)?;
    let tools = counts_by_tool.iter().take(MAX_FOLDED_TOOL_COUNT).map(|(tool, count)| {
        format!("{} ×{count}", sanitize_long_text(tool, MAX_TOOL_NAME_LENGTH))
    });
    Some(format!(
        "{} without findings: {}",
        format_count(call_count, "tool call"),
        Vec::from_iter(tools).join(", ")
    ))
}

fn render_output(result: &ToolResult) -> Markup {
    html! {
        @if !result.output.trim().is_empty() {
            details.folded { summary { "Output" } pre { (sanitize_long_text(&result.output, MAX_MESSAGE_LENGTH)) } }
        }
    }
}

fn render_step(
    index: usize,
    step: &TranscriptStep,
    output: Markup,
    findings: &[Finding],
) -> Markup {
    let is_prompt = matches!(&step.item, Some(TraceItem::Message(message)) if message.role == MessageRole::User);
    let (label, text) = match (&step.item, &step.reasoning) {
        (Some(item), _) => describe::format_item(item),
        (None, Some(reasoning)) => ("reasoning", reasoning.to_string()),
        (None, None) => ("", "(not in the transcript)".into()),
    };
    html! {
        div id={ "step-" (index) } .item.step.prompt[is_prompt] {
            div.label { (sanitize_long_text(label, MAX_TOOL_NAME_LENGTH)) }
            div {
                @if step.as_call().is_some() {
                    code { (sanitize_text(&text)) }
                } @else {
                    span.reasoning[step.item.is_none()] { (sanitize_long_text(&text, MAX_MESSAGE_LENGTH)) }
                }
                @if let Some(result) = &step.result {
                    " " span.outcome.failed[has_failed(result)] { "→ " (describe::format_call_outcome(result)) }
                }
                @if let Some(usage) = step.usage { p.outcome { "tokens: " (usage) } }
                (output)
            }
            (render_step_evidence(step, findings))
        }
    }
}

fn render_step_evidence(step: &TranscriptStep, findings: &[Finding]) -> Markup {
    let render_actions = |actions: &[String]| {
        html! { ul.code { @for action in actions.iter().take(MAX_ACTION_COUNT) { li { (sanitize_text(action)) } } } }
    };
    let (visible_actions, folded_actions) =
        step.actions.split_at(step.actions.len().min(MAX_VISIBLE_ACTION_COUNT));
    html! {
        div {
            @for index in &step.finding_indexes {
                @if let Some(finding) = findings.get(*index) {
                    p { a href={ "#finding-" (index) } { (render_badge(finding)) } " " (sanitize_text(&finding.summary)) }
                }
            }
            (render_actions(visible_actions))
            @if !folded_actions.is_empty() {
                details.folded {
                    summary { (folded_actions.len()) " more" }
                    (render_actions(folded_actions))
                    (render_omission_note(folded_actions.len().saturating_sub(MAX_ACTION_COUNT), "later action", "alibi replay RUN"))
                }
            }
        }
    }
}
