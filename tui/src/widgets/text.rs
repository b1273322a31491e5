//! Escapes, truncates and wraps untrusted text for display.

use std::time::Duration;

use alibi_schemas::text::{escape_control_characters, truncate_text};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

/// Wider than any terminal. It bounds the work spent on one untrusted string.
const MAX_LINE_LENGTH: usize = 1000;
const MAX_WRAPPED_LINE_LENGTH: usize = 20 * MAX_LINE_LENGTH;

/// Converts `untrusted_text` to a single-line span with control characters escaped.
pub fn escape_span(untrusted_text: &str) -> Span<'static> {
    Span::raw(
        escape_control_characters(&truncate_text(untrusted_text, MAX_LINE_LENGTH)).into_owned(),
    )
}

/// Escapes `untrusted_text`, and truncates or pads it to exactly `width` columns.
pub fn format_cell(untrusted_text: &str, width: usize) -> Span<'static> {
    let mut span = truncate_span(escape_span(untrusted_text), width);
    let padding = " ".repeat(width.saturating_sub(span.width()));
    span.content.to_mut().push_str(&padding);
    span
}

/// Truncates `span` to `width` columns, including a trailing ellipsis.
pub fn truncate_span(span: Span<'static>, width: usize) -> Span<'static> {
    if span.width() <= width {
        return span;
    }
    let mut truncated_text = String::new();
    let mut used_width = 0;
    for grapheme in span.styled_graphemes(Style::new()) {
        used_width += Span::raw(grapheme.symbol).width();
        if used_width >= width {
            break;
        }
        truncated_text.push_str(grapheme.symbol);
    }
    if width > 0 {
        truncated_text.push('…');
    }
    Span::styled(truncated_text, span.style)
}

/// Renders `line`, truncated with an ellipsis if it is wider than `area`.
pub fn render_line(frame: &mut Frame<'_>, area: Rect, mut line: Line<'static>) {
    let mut remaining_width = usize::from(area.width);
    for span in &mut line.spans {
        *span = truncate_span(std::mem::take(span), remaining_width);
        remaining_width = remaining_width.saturating_sub(span.width());
    }
    frame.render_widget(line, area);
}

/// Escapes `untrusted_text` and wraps it to `width` columns, preserving its line breaks.
pub fn wrap_text(untrusted_text: &str, width: usize) -> impl Iterator<Item = String> {
    untrusted_text.lines().flat_map(move |line| {
        let line = truncate_text(line, MAX_WRAPPED_LINE_LENGTH).replace('\t', "    ");
        let escaped_text = escape_control_characters(&line);
        let options = textwrap::Options::new(width.max(2))
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::wrap(&escaped_text, options).into_iter().map(String::from).collect::<Vec<_>>()
    })
}

/// Collects up to `max_count` lines, and appends an ellipsis to the last if any were omitted.
pub fn truncate_lines(lines: impl Iterator<Item = String>, max_count: usize) -> Vec<String> {
    let mut lines: Vec<_> = lines.take(max_count + 1).collect();
    if lines.len() > max_count {
        lines.truncate(max_count);
        lines[max_count - 1].push_str(" …");
    }
    lines
}

/// Formats `elapsed_time` in nine columns: `mm:ss.mmm`, or `hhh:mm:ss` from 100 minutes.
pub fn format_elapsed_time(elapsed_time: Duration) -> String {
    let minutes = elapsed_time.as_secs() / 60;
    let seconds = elapsed_time.as_secs() % 60;
    if minutes < 100 {
        format!("{minutes:>2}:{seconds:02}.{:03}", elapsed_time.subsec_millis())
    } else {
        format!("{:>3}:{:02}:{seconds:02}", minutes / 60, minutes % 60)
    }
}
