//! The Run tab: resource usage, the machine, the event sources, and gaps in the recording.

use std::ops::Range;

use alibi_schemas::text::{format_command_line, format_count};
use alibi_schemas::{Event, EventKind, EventSource, Timestamp};
use alibi_view::describe;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::tab_view::{Evidence, TabView};
use super::usage_charts::render_usage_charts;
use crate::screens::run::open_run::OpenRun;
use crate::theme;
use crate::widgets::chrome::KeyHint;
use crate::widgets::detail::DetailContent;
use crate::widgets::list::ListRow;
use crate::widgets::text::{format_cell, format_elapsed_time, truncate_lines, wrap_text};

const LABEL_WIDTH: usize = 10;
const MAX_ROW_LINE_COUNT: usize = 4;
const MAX_CHART_HEIGHT: u16 = 9;
const EVENT_SOURCES: [EventSource; 5] = [
    EventSource::Guest,
    EventSource::Host,
    EventSource::Gateway,
    EventSource::Agent,
    EventSource::Recorder,
];

pub struct RunInfoView;

struct InfoRow {
    label: &'static str,
    text: String,
    style: Style,
    seq: Option<u64>,
}

impl InfoRow {
    fn from_interruption(event: &Event, start_time: Timestamp) -> Self {
        let elapsed_text = format_elapsed_time(event.time.duration_since(start_time));
        Self {
            label: event.kind.name(),
            text: format!(
                "at {}: {}",
                elapsed_text.trim(),
                describe::format_event_detail(&event.kind)
            ),
            style: if is_gap(event) { theme::ERROR } else { theme::PLAIN },
            seq: Some(event.seq),
        }
    }
}

fn is_gap(event: &Event) -> bool {
    matches!(event.kind, EventKind::Gap { .. })
}

/// Returns the rows that precede the list of interruptions.
fn list_summary_rows(run: &OpenRun) -> Vec<InfoRow> {
    let reader = run.reader();
    let plan = reader.plan();
    let statistics = &run.lock_index().statistics;
    let mut rows = Vec::new();
    let mut add_row = |label, text, style| rows.push(InfoRow { label, text, style, seq: None });

    if let Some(message) = &run.error_message {
        add_row("damaged", message.clone(), theme::ERROR);
    }
    add_row("command", format_command_line(&plan.command), theme::PLAIN);
    add_row("machine", describe::format_machine(&plan.machine), theme::PLAIN);
    let manifest = plan.manifest.as_ref().map(describe::format_manifest);
    add_row("manifest", manifest.unwrap_or("none".into()), theme::PLAIN);
    if let Some(rerun) = &plan.rerun {
        add_row("rerun of", rerun.original.run.clone(), theme::PLAIN);
    } else if let (Some(parent), Some(_)) = (&plan.parent, &plan.retest) {
        add_row("retest of", parent.run.clone(), theme::PLAIN);
    } else if let (Some(parent), Some(continuation)) = (&plan.parent, &plan.continuation) {
        add_row("continues", describe::format_continuation(parent, continuation), theme::PLAIN);
        for warning in &continuation.warnings {
            add_row("warning", warning.clone(), theme::WARNING);
        }
        for conflict in describe::list_merge_conflicts(continuation) {
            add_row("conflict", conflict, theme::WARNING);
        }
    } else if let Some(parent) = &plan.parent {
        add_row("clone of", describe::format_parent(parent), theme::PLAIN);
    }
    if let Some(usage) = run.analysis().usage {
        add_row("tokens", usage.to_string(), theme::PLAIN);
    }
    let user_source = Some(EventSource::User)
        .filter(|source| statistics.event_counts_by_source.contains_key(source));
    for source in EVENT_SOURCES.into_iter().chain(user_source) {
        if source == EventSource::Host
            && let Some(reason) = &plan.coverage.host_absent_reason
        {
            add_row(source.name(), format!("unavailable: {reason}"), theme::WARNING);
            continue;
        }
        let event_count = statistics.event_counts_by_source.get(&source).copied().unwrap_or(0);
        let trust = describe::describe_source_trust(source);
        let text = format!("{}, from {trust}", format_count(event_count, "event"));
        add_row(source.name(), text, theme::PLAIN);
    }
    for coverage_warning in &plan.coverage.caveats {
        add_row("caveat", coverage_warning.clone(), theme::WARNING);
    }
    for warning in &run.analysis().report.warnings {
        add_row("warning", warning.clone(), theme::WARNING);
    }
    if !statistics.interruptions.iter().any(is_gap) {
        add_row("gaps", "none".into(), theme::PLAIN);
    }
    rows
}

fn list_rows(run: &OpenRun, range: Range<usize>) -> Vec<InfoRow> {
    let summary_rows = list_summary_rows(run);
    let start_time = run.start_time();
    let interruptions = &run.lock_index().statistics.interruptions;
    let interruption_rows = (interruptions.iter())
        .skip(range.start.saturating_sub(summary_rows.len()))
        .map(|event| InfoRow::from_interruption(event, start_time));
    summary_rows.into_iter().skip(range.start).chain(interruption_rows).take(range.len()).collect()
}

fn find_row(run: &OpenRun, row_index: usize) -> Option<InfoRow> {
    list_rows(run, row_index..row_index + 1).pop()
}

impl TabView for RunInfoView {
    fn format_title(&self, run: &OpenRun) -> String {
        format!("Run {}", run.reader().plan().id)
    }

    fn count_rows(&self, run: &OpenRun) -> usize {
        let interruption_count = run.lock_index().statistics.interruptions.len();
        list_summary_rows(run).len() + interruption_count
    }

    fn format_empty_message(&self, _: &OpenRun) -> String {
        String::new()
    }

    fn render_header(&self, frame: &mut Frame<'_>, area: Rect, run: &OpenRun) -> Rect {
        let chart_height = Constraint::Length((area.height / 4).min(MAX_CHART_HEIGHT));
        let [chart_area, rows_area] =
            Layout::vertical([chart_height, Constraint::Fill(1)]).spacing(1).areas(area);
        render_usage_charts(frame, chart_area, run);
        rows_area
    }

    fn build_rows(&self, run: &OpenRun, range: Range<usize>, width: usize) -> Vec<ListRow> {
        let build_row = |row: InfoRow| {
            let lines = wrap_text(&row.text, width.saturating_sub(LABEL_WIDTH + 2));
            let format_line = |(index, line)| {
                let label = format_cell(if index == 0 { row.label } else { "" }, LABEL_WIDTH);
                Line::from(vec![label.style(theme::DIM), Span::styled(line, row.style)])
            };
            truncate_lines(lines, MAX_ROW_LINE_COUNT)
                .into_iter()
                .enumerate()
                .map(format_line)
                .collect()
        };
        list_rows(run, range).into_iter().map(build_row).collect()
    }

    fn format_row_texts(&self, run: &OpenRun, range: Range<usize>) -> Vec<String> {
        let format_text = |row: &InfoRow| format!("{:LABEL_WIDTH$}{}", row.label, row.text);
        list_rows(run, range).iter().map(format_text).collect()
    }

    fn build_details(&self, run: &OpenRun, row_index: usize) -> DetailContent {
        let mut details = DetailContent::default();
        details.add_fields("", find_row(run, row_index).map(|row| row.text));
        details
    }

    fn find_row_seq(&self, run: &OpenRun, row_index: usize) -> Option<u64> {
        find_row(run, row_index)?.seq
    }

    fn find_evidence(&self, run: &OpenRun, row_index: usize) -> Option<Evidence> {
        let source = EventSource::from_name(find_row(run, row_index)?.label)?;
        Some(Evidence { filter_text: format!("source:{source}"), first_seq: run.playhead.seq })
    }

    fn key_hints(&self) -> &'static [KeyHint] {
        &[("Enter", "show events")]
    }

    fn detail_percent(&self) -> u16 {
        0
    }
}
