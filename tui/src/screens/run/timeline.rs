//! The two-line timeline: an event histogram, markers for findings and gaps, and the playhead.

use std::time::Duration;

use alibi_schemas::{ControlAction, EventKind, Severity, Timestamp};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Position, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span, Text};

use super::open_run::OpenRun;
use super::playhead::PlaybackMode;
use crate::theme;
use crate::widgets::text::format_elapsed_time;

const BAR_SYMBOLS: [&str; 8] = ["▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

/// Maps the run's duration linearly onto the columns of an area.
#[derive(Clone, Copy, Default)]
pub struct TimeScale {
    pub start_time: Timestamp,
    duration: Duration,
    area: Rect,
}

impl TimeScale {
    pub fn new(run: &OpenRun, area: Rect) -> Self {
        Self { start_time: run.start_time(), duration: run.duration(), area }
    }

    pub fn column_count(self) -> usize {
        self.area.width.max(1).into()
    }

    pub fn column_duration(self) -> Duration {
        self.duration / self.column_count() as u32
    }

    /// Returns the column that contains `time`, clamped to the area.
    pub fn find_column(self, time: Timestamp) -> usize {
        let elapsed_nanos = time.duration_since(self.start_time).as_nanos();
        let column = elapsed_nanos * self.column_count() as u128 / self.duration.as_nanos().max(1);
        (column as usize).min(self.column_count() - 1)
    }

    /// Returns the end time of the column at `position`, if `position` is inside the area.
    pub fn find_time_at(self, position: Position) -> Option<Timestamp> {
        if !self.area.contains(position) {
            return None;
        }
        let end_column = u32::from(position.x - self.area.x + 1);
        let elapsed_time = self.duration * end_column / self.column_count() as u32;
        Some(self.start_time.saturating_add(elapsed_time))
    }
}

/// Returns the histogram's scale, for seeking with the mouse.
pub fn render_timeline(frame: &mut Frame<'_>, area: Rect, run: &OpenRun) -> TimeScale {
    let [position_area, histogram_area, duration_area] =
        Layout::horizontal([Constraint::Length(12), Constraint::Fill(1), Constraint::Length(11)])
            .areas(area);
    let scale = TimeScale::new(run, histogram_area);
    let playhead_time = run.compute_playhead_time();
    let playhead_column = scale.find_column(playhead_time);
    let histogram = build_histogram_line(run, scale, playhead_column);
    let markers = build_marker_line(run, scale, playhead_column);
    frame.render_widget(Text::from(vec![histogram, markers]), histogram_area);

    let elapsed_text = format_elapsed_time(playhead_time.duration_since(scale.start_time));
    let mode = match run.playhead.mode {
        PlaybackMode::Stopped => " ■ stopped".into(),
        PlaybackMode::Following if run.is_live() => Span::styled(" ● following", theme::SUCCESS),
        PlaybackMode::Following => " ■ the end".into(),
        PlaybackMode::Playing { .. } => Span::styled(" ▶ playing", theme::ACCENT),
    };
    let position_lines = vec![Line::from(format!(" {elapsed_text}").bold()), Line::from(mode)];
    frame.render_widget(Text::from(position_lines), position_area);

    let skip_label = if run.playhead.skips_idle { " skip" } else { "" };
    let duration_lines = vec![
        Line::from(format!("{} ", format_elapsed_time(scale.duration))),
        Line::from(format!("{}{skip_label} ", run.playhead.format_speed())),
    ];
    frame.render_widget(Text::from(duration_lines).right_aligned().dim(), duration_area);
    scale
}

/// Bar heights are logarithmic, so that one burst of events does not flatten the other bars.
fn build_histogram_line(run: &OpenRun, scale: TimeScale, playhead_column: usize) -> Line<'static> {
    let mut event_counts = vec![0; scale.column_count()];
    for (elapsed_time, event_count) in run.lock_index().statistics.histogram.list_buckets() {
        event_counts[scale.find_column(scale.start_time.saturating_add(elapsed_time))] +=
            event_count;
    }
    let max_log_count = (event_counts.iter().copied().fold(2, u64::max) as f64).ln();
    let build_bar = |(column, event_count): (usize, u64)| {
        let symbol = match event_count {
            0 => "·",
            _ => BAR_SYMBOLS[((event_count as f64).ln() / max_log_count * 7.0) as usize],
        };
        Span::styled(symbol, if column <= playhead_column { theme::ACCENT } else { theme::DIM })
    };
    event_counts.into_iter().enumerate().map(build_bar).collect()
}

fn build_marker_line(run: &OpenRun, scale: TimeScale, playhead_column: usize) -> Line<'static> {
    let mut markers = vec![Span::raw(" "); scale.column_count()];
    for event in &run.lock_index().statistics.interruptions {
        let marker = &mut markers[scale.find_column(event.time)];
        match event.kind {
            EventKind::Gap { .. } => *marker = Span::styled("?", theme::ERROR.bold()),
            EventKind::Approval(_) if marker.content == " " => *marker = "◆".into(),
            EventKind::Control { action: ControlAction::Pause, .. } if marker.content == " " => {
                *marker = "‖".into();
            }
            _ => {}
        }
    }
    // In a shared column, the higher severity overwrites the lower.
    for severity in [Severity::Medium, Severity::High] {
        for &(time, finding_severity) in &run.analysis().finding_times {
            if finding_severity == severity {
                let style = theme::get_severity_style(severity);
                markers[scale.find_column(time)] = Span::styled("!", style);
            }
        }
    }
    let marker = std::mem::take(&mut markers[playhead_column]);
    markers[playhead_column] = if marker.content == " " { "▲".bold() } else { marker.reversed() };
    markers.into()
}
