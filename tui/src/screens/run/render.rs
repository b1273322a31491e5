//! Draws the run screen: title bar, tab bar, warning line, active pane and timeline.

use std::collections::HashSet;

use alibi_schemas::text::{format_command_line, format_count};
use alibi_schemas::{EventKind, RunState};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::live_control;
use super::open_run::OpenRun;
use super::ports::render_port_status;
use super::state::{RenderedLayout, RunScreen};
use super::timeline::render_timeline;
use crate::screens::run_attention::format_live_status;
use crate::tab::Tab;
use crate::theme;
use crate::verdict::{format_unreadable_label, format_verdict_label};
use crate::widgets::chrome::{KeyHint, render_title_bar};
use crate::widgets::text::{escape_span, render_line};

pub fn render(screen: &RunScreen, frame: &mut Frame<'_>, area: Rect) {
    let run = &screen.run;
    let warning = format_pause_reason(run)
        .or_else(|| format_integrity_warning(run))
        .or_else(|| format_rewind_warning(run));
    let [title_area, tab_bar_area, warning_area, body, timeline_area] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Length(1),
        Constraint::Length(warning.is_some().into()),
        Constraint::Fill(1),
        Constraint::Length(2),
    ])
    .areas(area);

    render_title(frame, title_area, run);
    let tab_areas = render_tab_bar(frame, tab_bar_area, screen.active_tab);
    if let Some(warning) = warning {
        render_line(frame, warning_area, escape_span(&warning).style(theme::ERROR.bold()).into());
    }
    let status = match &screen.row_scan {
        Some(scan) => Some(scan.format_progress()),
        None => screen.is_keyboard_attached().then(|| "typing".into()),
    };
    screen.panes[screen.active_tab].render(frame, body, run, screen.is_zoomed, status);
    render_port_status(screen, frame, body);
    let time_scale = render_timeline(frame, timeline_area, run);
    screen.layout.replace(RenderedLayout { is_rendered: true, tab_areas, body, time_scale });
}

fn format_pause_reason(run: &OpenRun) -> Option<String> {
    let pause_finding = run.lock_index().statistics.attention.pause_finding.clone();
    let (_, finding) = pause_finding.filter(|_| run.is_live())?;
    Some(format!(" Paused on a {} finding: {}", finding.severity, finding.summary))
}

/// While a rewound run is live, its user must know which effects of the parent remain.
fn format_rewind_warning(run: &OpenRun) -> Option<String> {
    let reader = run.reader();
    let continuation = reader.plan().continuation.as_ref()?;
    let warning_count = continuation.warnings.len();
    (continuation.rewind.is_some() && warning_count > 0 && run.is_live()).then(|| {
        let warnings = format_count(warning_count, "warning");
        format!(" Rewound: the Run view (8) has {warnings} about what was not restored")
    })
}

/// Describes why events may be missing from the run, if they may be.
fn format_integrity_warning(run: &OpenRun) -> Option<String> {
    if let Some(message) = &run.error_message {
        return Some(format!(" Damaged: {message}"));
    }
    if run.state() == RunState::Abandoned {
        return Some(" Truncated: the recorder exited before the run ended".into());
    }
    let mut total_lost_count = 0u64;
    for event in &run.lock_index().statistics.interruptions {
        if let EventKind::Gap { lost_count } = event.kind {
            total_lost_count = total_lost_count.saturating_add(lost_count);
        }
    }
    (total_lost_count > 0).then(|| {
        let lost_events = format_count(total_lost_count, "event");
        format!(" Incomplete: {lost_events} lost, marked ? on the timeline")
    })
}

fn render_title(frame: &mut Frame<'_>, area: Rect, run: &OpenRun) {
    let summary = run.summary();
    let status = match summary.state {
        _ if run.error_message.is_some() => Span::styled("damaged", theme::ERROR),
        RunState::Live => format_live_status(&run.lock_index().statistics.attention).bold(),
        _ => summary.format_status().into(),
    };
    let verdict = if run.is_loading() {
        Span::styled("reading…", theme::DIM)
    } else if run.analysis().event_count == 0 {
        format_unreadable_label()
    } else {
        format_verdict_label(&run.analysis().report, run.is_live())
    };
    let verdict_width = Constraint::Length(verdict.width() as u16 + 2);
    let [title_area, verdict_area] =
        Layout::horizontal([Constraint::Fill(1), verdict_width]).areas(area);

    let event_count = format_count(summary.event_count, "event");
    let command = format_command_line(&summary.command);
    let subtitle = escape_span(&format!("  {event_count}  {}  {command}", summary.backend)).dim();
    render_title_bar(frame, title_area, summary.label(), vec![status, subtitle]);
    frame.render_widget(Line::from(verdict).centered(), verdict_area);
}

/// Returns the area of each tab's label.
fn render_tab_bar(frame: &mut Frame<'_>, area: Rect, active_tab: Tab) -> Vec<(Tab, Rect)> {
    let widths = Tab::ALL.iter().map(|tab| Constraint::Length(tab.name().len() as u16 + 4));
    let areas = Layout::horizontal(widths).split(area);
    let tab_areas: Vec<_> = Tab::ALL.iter().copied().zip(areas.iter().copied()).collect();
    for &(tab, tab_area) in &tab_areas {
        let key = tab.index() + 1;
        let label = if tab == active_tab {
            Line::from(format!("[{key} {}]", tab.name())).style(theme::ACCENT.bold())
        } else {
            Line::from(vec![format!(" {key} ").dim(), tab.name().into()])
        };
        frame.render_widget(label, tab_area);
    }
    tab_areas
}

/// Returns the hints in priority order, with one hint for each key.
pub fn list_key_hints(screen: &RunScreen) -> Vec<KeyHint> {
    if screen.is_keyboard_attached() {
        return if screen.run.held_request_count() > 0 {
            vec![("Ctrl-]", "stop typing, and decide the request that waits for approval")]
        } else if screen.run.is_live() {
            vec![("Ctrl-]", "stop typing; every other key goes to the sandbox")]
        } else {
            vec![("Esc", "stop typing; the run has ended")]
        };
    }
    let mut hints = live_control::list_key_hints(screen);
    hints.extend(screen.panes[screen.active_tab].view.key_hints());
    if !screen.history.is_empty() || screen.is_zoomed {
        hints.push(("Esc", "back"));
    }
    if !screen.run.is_live() {
        hints.extend([("R", "retry"), ("!", "shell")]);
    }
    hints.extend([
        ("c", "cause"),
        ("Space", "play"),
        ("]", "next finding"),
        ("/", "search"),
        ("←→", "seek"),
        ("z", "zoom"),
        ("y", "copy"),
        ("e", "export"),
    ]);
    let mut seen_keys = HashSet::new();
    hints.retain(|(key, _)| seen_keys.insert(*key));
    hints
}
