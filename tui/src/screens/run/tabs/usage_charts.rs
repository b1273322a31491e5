//! CPU and memory charts for the entire run, labeled with their values at the playhead.

use std::time::Duration;

use alibi_schemas::{ResourceUsage, Timestamp};
use alibi_view::describe;
use bytesize::ByteSize;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Sparkline, SparklineBar};

use crate::screens::run::open_run::OpenRun;
use crate::screens::run::timeline::TimeScale;
use crate::theme;
use crate::widgets::chrome::render_placeholder;
use crate::widgets::text::render_line;

/// Usage is sampled every second but stored only when it changes, so the CPU time between two
/// stored samples was consumed within this interval before the later one.
const MAX_SAMPLE_INTERVAL: Duration = Duration::from_millis(1100);
const MIN_SAMPLE_INTERVAL_MICROS: u64 = 10_000;
/// Values are scaled to this range, because `Sparkline` multiplies them and the guest could report
/// one that overflows.
const BAR_SCALE: u64 = 1000;

/// The peak values within one column.
#[derive(Clone, Copy, Default)]
struct ColumnUsage {
    /// The CPU usage, as a percentage of one core.
    cpu_percent: u64,
    memory_bytes: u64,
}

struct UsageChart {
    current_label: String,
    total_label: String,
    values: Vec<u64>,
    max_value: u64,
}

fn aggregate_samples(samples: &[(Timestamp, ResourceUsage)], scale: TimeScale) -> Vec<ColumnUsage> {
    let mut columns = vec![ColumnUsage::default(); scale.column_count()];
    let mut previous_time = scale.start_time;
    let mut previous_usage = ResourceUsage::default();
    for &(time, usage) in samples {
        let interval = time.duration_since(previous_time).min(MAX_SAMPLE_INTERVAL);
        let interval_micros = (interval.as_micros() as u64).max(MIN_SAMPLE_INTERVAL_MICROS);
        let cpu_micros = usage.cpu_micros.saturating_sub(previous_usage.cpu_micros);
        let cpu_percent = cpu_micros.saturating_mul(100) / interval_micros;

        let busy_start_time = Timestamp(time.0.saturating_sub(interval.as_nanos() as i64));
        let first_busy_index = scale.find_column(busy_start_time);
        let first_index = scale.find_column(previous_time);
        let last_index = scale.find_column(time);
        for (index, column) in columns.iter_mut().enumerate().take(last_index + 1).skip(first_index)
        {
            if index >= first_busy_index {
                column.cpu_percent = column.cpu_percent.max(cpu_percent);
            }
            let memory_bytes =
                if index == last_index { usage.memory } else { previous_usage.memory };
            column.memory_bytes = column.memory_bytes.max(memory_bytes);
        }
        previous_time = time;
        previous_usage = usage;
    }
    let idle_usage = ColumnUsage { cpu_percent: 0, memory_bytes: previous_usage.memory };
    columns[scale.find_column(previous_time) + 1..].fill(idle_usage);
    columns
}

pub fn render_usage_charts(frame: &mut Frame<'_>, area: Rect, run: &OpenRun) {
    let [cpu_area, memory_area] =
        Layout::horizontal([Constraint::Fill(1); 2]).spacing(3).horizontal_margin(1).areas(area);
    let scale = TimeScale::new(run, memory_area);
    let playhead_column = scale.find_column(run.compute_playhead_time());
    let cpu_count = run.reader().plan().limits.cpus;

    let samples = &run.lock_index().statistics.usage_samples;
    let Some((_, last_usage)) = samples.last() else {
        return render_placeholder(frame, area, "No CPU or memory samples were recorded.");
    };
    let columns = aggregate_samples(samples, scale);
    let current = columns[playhead_column];
    let cpu_time = describe::format_duration(Duration::from_micros(last_usage.cpu_micros));
    let peak_memory = samples.iter().map(|(_, usage)| usage.peak_memory).max().unwrap_or(0);

    let cpu_chart = UsageChart {
        current_label: format!("CPU {}%", current.cpu_percent),
        total_label: format!("  {cpu_time} total"),
        values: columns.iter().map(|column| column.cpu_percent).collect(),
        max_value: u64::from(cpu_count) * 100,
    };
    render_chart(frame, cpu_area, cpu_chart, playhead_column);
    let memory_chart = UsageChart {
        current_label: format!("Memory {}", ByteSize(current.memory_bytes)),
        total_label: format!("  {} peak", ByteSize(peak_memory)),
        values: columns.iter().map(|column| column.memory_bytes).collect(),
        max_value: peak_memory,
    };
    render_chart(frame, memory_area, memory_chart, playhead_column);
}

fn render_chart(frame: &mut Frame<'_>, area: Rect, chart: UsageChart, playhead_column: usize) {
    let UsageChart { current_label, total_label, values, max_value } = chart;
    let [title_area, bars_area] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area);
    let title =
        vec![Span::styled(current_label, theme::BOLD), Span::styled(total_label, theme::DIM)];
    render_line(frame, title_area, Line::from(title));

    let bars = values.into_iter().enumerate().map(|(column, value)| {
        let height =
            u128::from(value.min(max_value)) * u128::from(BAR_SCALE) / u128::from(max_value.max(1));
        let style = if column <= playhead_column { theme::ACCENT } else { theme::DIM };
        SparklineBar::from(height as u64).style(style)
    });
    frame.render_widget(Sparkline::default().data(bars).max(BAR_SCALE), bars_area);
}
