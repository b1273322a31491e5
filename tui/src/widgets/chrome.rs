//! Borders, title bars, placeholders and key hints.

use alibi_schemas::text::truncate_text;
use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, HorizontalAlignment, Layout, Rect, Spacing};
use ratatui::style::{Style, Stylize};
use ratatui::symbols::merge::MergeStrategy;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, Paragraph, Widget};

use super::text::{escape_span, render_line, truncate_span, wrap_text};
use crate::theme;

/// The minimum width at which the detail pane is beside its list instead of below it.
const MIN_SIDE_BY_SIDE_WIDTH: u16 = 150;
const MIN_SIDE_DETAIL_PERCENT: u16 = 36;
const MAX_PLACEHOLDER_WIDTH: usize = 70;
const MAX_TITLE_LENGTH: usize = 24;

/// A key and a short description of its action.
pub type KeyHint = (&'static str, &'static str);

/// Renders a border with `title` at the top left and `status` at the top right, and returns the
/// inner area.
pub fn render_border(frame: &mut Frame<'_>, area: Rect, title: &str, status: &str) -> Rect {
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(theme::DIM)
        .merge_borders(MergeStrategy::Fuzzy);
    let inner = block.inner(area);
    block.render(area, frame.buffer_mut());

    let top_edge = Rect { y: area.y, height: area.height.min(1), ..inner };
    let mut remaining_width = usize::from(top_edge.width);
    let labels = [
        (status, theme::DIM, HorizontalAlignment::Right),
        (title, theme::BOLD, HorizontalAlignment::Left),
    ];
    for (label, style, alignment) in labels {
        if label.is_empty() || remaining_width <= 5 {
            continue;
        }
        let span = truncate_span(escape_span(label), remaining_width - 4).style(style);
        remaining_width = remaining_width.saturating_sub(span.width() + 3);
        let offset =
            if alignment == HorizontalAlignment::Left { 1 } else { remaining_width as u16 };
        let label_area =
            Rect { x: top_edge.x + offset, width: span.width() as u16 + 2, ..top_edge };
        render_border_label(frame.buffer_mut(), label_area, span);
    }
    inner
}

/// Renders `label` over a border, without inheriting the border's style.
fn render_border_label(buffer: &mut Buffer, area: Rect, label: Span<'static>) {
    let area = area.intersection(buffer.area);
    buffer.set_style(area, Style::reset());
    Line::from(vec![" ".into(), label, " ".into()]).render(area, buffer);
}

/// Splits `area` into a list and a detail pane that share one border.
pub fn split_list_and_details(area: Rect, detail_percent: u16) -> [Rect; 2] {
    let layout = if area.width >= MIN_SIDE_BY_SIDE_WIDTH {
        let percent = detail_percent.max(MIN_SIDE_DETAIL_PERCENT);
        Layout::horizontal([Constraint::Fill(1), Constraint::Percentage(percent)])
    } else {
        Layout::vertical([Constraint::Fill(1), Constraint::Percentage(detail_percent)])
    };
    layout.spacing(Spacing::Overlap(1)).areas(area)
}

/// Splits `area` into a one-line title bar and a body.
pub fn split_title_and_body(area: Rect) -> [Rect; 2] {
    Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(area)
}

/// Renders `message` centered in an empty pane.
pub fn render_placeholder(frame: &mut Frame<'_>, area: Rect, message: &str) {
    let width = usize::from(area.width.saturating_sub(4)).min(MAX_PLACEHOLDER_WIDTH);
    let lines: Vec<_> = wrap_text(message, width).map(Line::from).collect();
    let top_padding = area.height.saturating_sub(lines.len() as u16) / 2;
    let block = Block::new().padding(Padding::top(top_padding));
    frame.render_widget(Paragraph::new(lines).centered().block(block), area);
}

/// Renders a screen's first line: `title` in reverse video, followed by `spans`.
pub fn render_title_bar(frame: &mut Frame<'_>, area: Rect, title: &str, spans: Vec<Span<'static>>) {
    let title = escape_span(&format!(" {} ", truncate_text(title, MAX_TITLE_LENGTH)));
    let line = [title.bold().reversed(), " ".into()].into_iter().chain(spans).collect();
    render_line(frame, area, line);
}

/// Renders as many of `hints` as fit, followed by all `pinned_hints`.
pub fn render_key_hints(
    frame: &mut Frame<'_>,
    area: Rect,
    hints: &[KeyHint],
    pinned_hints: &[KeyHint],
) {
    let measure_hint =
        |(key, description): &KeyHint| key.chars().count() + description.chars().count() + 3;
    let mut used_width: usize = pinned_hints.iter().map(measure_hint).sum();
    let visible_hints = hints.iter().take_while(|hint| {
        used_width += measure_hint(hint);
        used_width <= area.width.into()
    });
    let mut line = Line::default();
    for (key, description) in visible_hints.chain(pinned_hints) {
        line.push_span(format!(" {key}").cyan().bold());
        line.push_span(format!(" {description} "));
    }
    frame.render_widget(line, area);
}
