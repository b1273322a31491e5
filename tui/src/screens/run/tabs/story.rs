//! The Story tab: each message and tool call in the transcript, beside its recorded effects.

use std::ops::Range;

use alibi_schemas::text::{format_command_line, truncate_text};
use alibi_schemas::{Finding, MessageRole, Severity, TokenUsage, TraceItem, Verdict};
use alibi_view::{TranscriptStep, describe};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::tab_view::{Evidence, RowSubject, TabView};
use crate::screens::run::open_run::OpenRun;
use crate::theme;
use crate::widgets::chrome::KeyHint;
use crate::widgets::detail::DetailContent;
use crate::widgets::list::{self, ListRow};
use crate::widgets::text::{format_cell, truncate_lines, wrap_text};

/// The detail pane shows the lines that a row omits.
const MAX_ROW_LINE_COUNT: usize = 3;
const MAX_OUTPUT_LENGTH: usize = 20_000;
/// The combined width of the severity marker and the column separator.
const DECORATION_WIDTH: usize = 6;

pub struct StoryView;

/// Returns the findings of `step`, most severe first.
fn list_findings<'a>(
    run: &'a OpenRun,
    step: &'a TranscriptStep,
) -> impl Iterator<Item = &'a Finding> {
    step.finding_indexes.iter().map(|index| &run.analysis().report.findings[*index])
}

fn find_serious_finding<'a>(run: &'a OpenRun, step: &'a TranscriptStep) -> Option<&'a Finding> {
    list_findings(run, step).next().filter(|finding| finding.severity >= Severity::Medium)
}

fn format_transcript_column(step: &TranscriptStep) -> (String, Style) {
    if let Some(reasoning) = &step.reasoning {
        return (format!("reasoning: {reasoning}"), theme::REASONING);
    }
    let Some(item) = &step.item else { return ("(not in the transcript)".into(), theme::DIM) };
    let (author, text) = describe::format_item(item);
    match item {
        TraceItem::Message(message) if message.role == MessageRole::Assistant => {
            (text, theme::ACCENT)
        }
        TraceItem::ToolCall(_) => {
            let outcome = (step.result.as_ref())
                .map_or_default(|result| format!(" → {}", describe::format_call_outcome(result)));
            (format!("{author}: {text}{outcome}"), theme::PLAIN)
        }
        _ => (format!("{author}: {text}"), theme::DIM),
    }
}

fn format_evidence_column(run: &OpenRun, step: &TranscriptStep) -> (Vec<String>, Style) {
    let Some(finding) = find_serious_finding(run, step) else {
        return (list_actions(run, step), theme::PLAIN);
    };
    let first_line = finding.evidence.first().unwrap_or(&finding.summary);
    let mut lines = vec![format!("{}: {first_line}", finding.verdict)];
    lines.extend(finding.evidence.iter().skip(1).cloned());
    (lines, theme::get_severity_style(finding.severity).not_bold())
}

/// Returns the recorded actions of `step`. A message has none, so it gets its findings' evidence.
fn list_actions(run: &OpenRun, step: &TranscriptStep) -> Vec<String> {
    if !step.actions.is_empty() {
        return step.actions.clone();
    }
    let mut lines: Vec<_> =
        list_findings(run, step).flat_map(|finding| finding.evidence.clone()).collect();
    lines.dedup();
    lines
}

fn compute_column_width(row_width: usize) -> usize {
    row_width.saturating_sub(DECORATION_WIDTH) / 2
}

fn format_marker(finding: Option<&Finding>) -> Span<'static> {
    match finding {
        Some(finding) if finding.severity >= Severity::Medium => {
            theme::format_severity_marker(Some(finding.severity))
        }
        Some(finding) if finding.verdict == Verdict::Confirmed => {
            Span::styled("✓  ", theme::SUCCESS)
        }
        Some(finding) if finding.verdict == Verdict::Unverifiable => "?  ".into(),
        _ => Span::styled("·  ", theme::DIM),
    }
}

/// Omits the cached tokens if they do not fit in `width`. The detail pane has them.
fn format_usage_note(usage: TokenUsage, width: usize) -> String {
    let note = format!("tokens: {usage}");
    if note.len() <= width {
        note
    } else {
        format!("tokens: {}", TokenUsage { cached: 0, ..usage })
    }
}

/// Returns a cell for each of `lines`, and a dim one for `note`.
fn build_cells(
    lines: Vec<String>,
    style: Style,
    note: Option<String>,
    width: usize,
) -> Vec<Span<'static>> {
    let cells = lines.iter().map(|line| format_cell(line, width).style(style));
    cells.chain(note.map(|note| format_cell(&note, width).style(theme::DIM))).collect()
}

fn build_row(run: &OpenRun, step: &TranscriptStep, width: usize) -> ListRow {
    let column_width = compute_column_width(width);

    let (text, left_style) = format_transcript_column(step);
    let text = truncate_text(&text, column_width * (MAX_ROW_LINE_COUNT + 2));
    let wrapped_lines = wrap_text(&text, column_width).filter(|line| !line.is_empty());
    let left_lines = truncate_lines(wrapped_lines, MAX_ROW_LINE_COUNT);

    let (mut right_lines, right_style) = format_evidence_column(run, step);
    if let [only_line] = &right_lines[..] {
        right_lines = truncate_lines(wrap_text(only_line, column_width), MAX_ROW_LINE_COUNT);
    } else if right_lines.len() > MAX_ROW_LINE_COUNT {
        let omitted_count = right_lines.drain(MAX_ROW_LINE_COUNT - 1..).count();
        right_lines.push(format!("and {omitted_count} more"));
    }

    let call_note = step.as_call().map(|call| format!("call {}", call.id));
    let left_cells = build_cells(left_lines, left_style, call_note, column_width);
    let usage_note = step.usage.map(|usage| format_usage_note(usage, column_width));
    let right_cells = build_cells(right_lines, right_style, usage_note, column_width);

    let get_cell = |cells: &[Span<'static>], index: usize| {
        cells.get(index).cloned().unwrap_or_else(|| format_cell("", column_width))
    };
    let format_line = |index| {
        let marker = match index {
            0 => format_marker(list_findings(run, step).next()),
            _ => theme::format_severity_marker(None),
        };
        Line::from(vec![
            marker,
            get_cell(&left_cells, index),
            Span::styled(" │ ", theme::DIM),
            get_cell(&right_cells, index),
        ])
    };
    let line_count = left_cells.len().max(right_cells.len()).max(1);
    (0..line_count).map(format_line).collect()
}

impl TabView for StoryView {
    fn format_title(&self, _: &OpenRun) -> String {
        "Transcript and recorded events".into()
    }

    fn count_rows(&self, run: &OpenRun) -> usize {
        run.analysis().steps.len()
    }

    fn format_empty_message(&self, run: &OpenRun) -> String {
        let message = if run.is_live() {
            "The agent's transcript is empty so far."
        } else if run.analysis().is_transcript_missing {
            "The transcript was deleted, or omitted from this bundle."
        } else {
            "No agent trace was recorded, so there is no transcript.\n\
             Use `alibi run --trace PATH` for a trace file that alibi does not detect."
        };
        message.into()
    }

    fn render_header(&self, frame: &mut Frame<'_>, area: Rect, _: &OpenRun) -> Rect {
        let column_width = compute_column_width(area.width.saturating_sub(1).into());
        let header = format!("   {:column_width$} │ THE KERNEL RECORDED", "THE AGENT SAID");
        list::render_header(frame, area, &header)
    }

    fn build_rows(&self, run: &OpenRun, range: Range<usize>, width: usize) -> Vec<ListRow> {
        run.analysis().steps[range].iter().map(|step| build_row(run, step, width)).collect()
    }

    fn format_row_texts(&self, run: &OpenRun, range: Range<usize>) -> Vec<String> {
        let format_text = |step| {
            let (text, _) = format_transcript_column(step);
            let (evidence_lines, _) = format_evidence_column(run, step);
            format!("{text} │ {}", evidence_lines.join("; "))
        };
        run.analysis().steps[range].iter().map(format_text).collect()
    }

    /// A row shows only a call's outcome, but its output and id are searched too.
    fn format_search_texts(&self, run: &OpenRun, range: Range<usize>) -> Vec<String> {
        let mut texts = self.format_row_texts(run, range.clone());
        for (text, step) in texts.iter_mut().zip(&run.analysis().steps[range]) {
            text.extend(step.as_call().into_iter().flat_map(|call| ["\n", &call.id]));
            text.extend(step.result.iter().flat_map(|result| ["\n", &result.output]));
        }
        texts
    }

    fn find_subject(&self, run: &OpenRun, row_index: usize) -> Option<RowSubject> {
        let step = run.analysis().steps.get(row_index)?;
        Some(match find_serious_finding(run, step) {
            Some(_) => RowSubject::Finding(step.finding_indexes[0]),
            None => RowSubject::Step(row_index),
        })
    }

    fn build_details(&self, run: &OpenRun, row_index: usize) -> DetailContent {
        let step = &run.analysis().steps[row_index];
        let mut details = DetailContent::new(match &step.item {
            Some(TraceItem::ToolCall(call)) => format!("Tool call {}", call.id),
            Some(item) => {
                let (author, _) = describe::format_item(item);
                format!("Message {}, from the {author}", row_index + 1)
            }
            None if step.reasoning.is_some() => format!("Reasoning {}", row_index + 1),
            None => format!("Not in the transcript, from event {}", step.seq),
        });
        details.add_findings(
            list_findings(run, step).filter(|finding| finding.severity > Severity::Info),
        );
        if step.item.is_some() {
            let (text, _) = format_transcript_column(step);
            details.add_styled_field("trace", text, theme::ACCENT);
        }
        if let Some(reasoning) = &step.reasoning {
            details.add_styled_field(
                "",
                truncate_text(reasoning, MAX_OUTPUT_LENGTH),
                theme::ACCENT,
            );
        }
        details.add_fields("evidence", list_actions(run, step));
        if let Some(result) = &step.result {
            let output = truncate_text(result.output.trim_end(), MAX_OUTPUT_LENGTH);
            if !output.is_empty() {
                details.add_styled_field("output", output, theme::ACCENT);
            }
        }
        details.add_fields("tokens", step.usage.map(|usage| usage.to_string()));
        if let Some(call) = step.as_call() {
            let summary = run.summary();
            let command = ["alibi", "rewind", summary.label(), "--call", &call.id];
            details.add_styled_field("rewind", format_command_line(&command), theme::DIM);
        }
        details
    }

    fn find_row_seq(&self, run: &OpenRun, row_index: usize) -> Option<u64> {
        run.analysis().steps.get(row_index).map(|step| step.seq)
    }

    fn count_rows_until(&self, run: &OpenRun, seq: u64) -> Option<usize> {
        Some(run.analysis().steps.partition_point(|step| step.seq <= seq))
    }

    fn find_evidence(&self, run: &OpenRun, row_index: usize) -> Option<Evidence> {
        let step = run.analysis().steps.get(row_index)?;
        match (find_serious_finding(run, step), &step.item) {
            (None, Some(TraceItem::ToolCall(call))) if !step.actions.is_empty() => Some(Evidence {
                filter_text: format_command_line(&[format!("call:{}", call.id)]),
                first_seq: step.seq,
            }),
            _ => Evidence::from_seqs(&list_findings(run, step).next()?.events),
        }
    }

    fn find_effect_seq(&self, run: &OpenRun, row_index: usize) -> Option<u64> {
        self.find_evidence(run, row_index).map(|evidence| evidence.first_seq)
    }

    fn key_hints(&self) -> &'static [KeyHint] {
        &[("Enter", "evidence"), ("W", "why"), ("U", "uploads")]
    }

    fn detail_percent(&self) -> u16 {
        30
    }
}
