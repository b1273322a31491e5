//! The text and JSON forms of `--why`.

use std::io::{self, Write};

use alibi_schemas::Finding;
use alibi_schemas::text::{escape_control_characters, format_count};
use alibi_secrets::redact_and_truncate;
use alibi_view::TranscriptStep;
use alibi_view::explanation::Explanation;
use console::style;
use serde_json::{Value, json};

use crate::diff_report::{compute_report_width, format_finding_label, wrap_text};

/// For each section of the text, unless it is shown in full.
const MAX_SECTION_LINE_COUNT: usize = 12;
/// For each text in JSON. Findings repeat the same prompt and outputs.
const MAX_JSON_TEXT_LENGTH: usize = 20_000;
/// Starts each line of a section's text, which therefore cannot imitate a heading.
const QUOTE_PREFIX: &str = "  │ ";

pub fn write_finding_heading(writer: &mut impl Write, finding: &Finding) -> io::Result<()> {
    let heading = format!("WHY {}: {}", format_finding_label(finding), finding.summary);
    let lines = wrap_text(&heading, compute_report_width(), "    ");
    writeln!(writer, "\n{}", style(lines.join("\n")).bold())
}

pub fn write_sections(
    writer: &mut impl Write,
    explanation: &Explanation<'_>,
    shows_all: bool,
) -> io::Result<()> {
    let width = compute_report_width();
    let max_line_count = if shows_all { usize::MAX } else { MAX_SECTION_LINE_COUNT };
    for (heading, text) in explanation.list_sections() {
        let heading = escape_control_characters(&heading);
        writeln!(writer, "{}", style(console::truncate_str(&heading, width, "…")).cyan())?;
        let text_width = width - QUOTE_PREFIX.chars().count();
        let mut lines =
            text.lines().flat_map(|line| wrap_text(&line.replace('\t', "    "), text_width, ""));
        for line in lines.by_ref().take(max_line_count) {
            writeln!(writer, "{}{line}", style(QUOTE_PREFIX).dim())?;
        }
        if let omitted_count @ 1.. = lines.count() {
            let note = format!("  … {}", format_count(omitted_count, "more line"));
            writeln!(writer, "{}", style(note).dim())?;
        }
    }
    Ok(())
}

pub fn convert_to_json(explanation: &Explanation<'_>) -> Value {
    let convert_text = |text: &str| json!(redact_and_truncate(text, MAX_JSON_TEXT_LENGTH));
    let convert_input = |step: &&TranscriptStep| {
        json!({
            "call": step.as_call().map(|call| &call.id),
            "reads": step.reads,
            "output": step.result.as_ref().map(|result| convert_text(&result.output)),
        })
    };
    json!({
        "prompt": explanation.prompt.map(convert_text),
        "reasoning": Vec::from_iter(explanation.reasoning.iter().copied().map(convert_text)),
        "related_reasoning": explanation.related_reasoning.map(|(_, text)| convert_text(text)),
        "inputs": Vec::from_iter(explanation.inputs.iter().map(convert_input)),
    })
}
