//! The Terminal tab: the command's terminal at the playhead. Each write to the terminal is a row
//! that can be selected and searched, but only the resulting screen is drawn.

use std::ops::Range;

use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::is_control_character;
use alibi_view::describe;
use ratatui::Frame;
use ratatui::layout::{Margin, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::widgets::Clear;
use vt100::{Cell, Screen};

use super::tab_view::TabView;
use crate::screens::run::open_run::OpenRun;
use crate::widgets::chrome::{KeyHint, render_placeholder};
use crate::widgets::detail::DetailContent;
use crate::widgets::list::ListRow;

pub struct TerminalView;

fn reconstruct_screen(run: &OpenRun) -> alibi_view::Result<Screen> {
    run.lock_index().terminal_history.render_screen_at(&run.reader(), run.playhead.seq)
}

fn convert_color(color: vt100::Color) -> Color {
    match color {
        vt100::Color::Default => Color::Reset,
        vt100::Color::Idx(index) => Color::Indexed(index),
        vt100::Color::Rgb(red, green, blue) => Color::Rgb(red, green, blue),
    }
}

fn convert_style(cell: &Cell) -> Style {
    let mut modifiers = Modifier::empty();
    modifiers.set(Modifier::BOLD, cell.bold());
    modifiers.set(Modifier::DIM, cell.dim());
    modifiers.set(Modifier::ITALIC, cell.italic());
    modifiers.set(Modifier::UNDERLINED, cell.underline());
    modifiers.set(Modifier::REVERSED, cell.inverse());
    Style::new()
        .fg(convert_color(cell.fgcolor()))
        .bg(convert_color(cell.bgcolor()))
        .add_modifier(modifiers)
}

/// Copies `screen` cell by cell, so that the sandbox's escape sequences never reach the user's
/// terminal. A screen taller than `area` is scrolled to its last non-empty row.
fn render_screen(frame: &mut Frame<'_>, area: Rect, screen: &Screen) {
    let (row_count, column_count) = screen.size();
    // Draw over the side borders if necessary, so that an 80-column screen fits in 80 columns.
    let area = if column_count.get() > area.width { area.outer(Margin::new(1, 0)) } else { area };
    frame.render_widget(Clear, area);

    let has_contents = |row: u16, mut columns: Range<u16>| {
        columns.any(|column| screen.cell(row, column).is_some_and(Cell::has_contents))
    };
    let (cursor_row, cursor_column) = screen.cursor_position();
    let last_used_row = (0..row_count.get()).rfind(|row| has_contents(*row, 0..area.width));
    let last_row = last_used_row.unwrap_or(0).max(cursor_row);
    let top_row = (last_row + 1).saturating_sub(area.height).min(cursor_row);

    for position in area.positions() {
        let row = position.y - area.y + top_row;
        let column = position.x - area.x;
        let Some(cell) = screen.cell(row, column).filter(|cell| !cell.is_wide_continuation())
        else {
            continue;
        };
        let is_last_column = position.x + 1 == area.right();
        let symbol = match cell.contents() {
            _ if is_last_column && cell.is_wide() => " ",
            _ if is_last_column && has_contents(row, area.width..column_count.get()) => "…",
            "" => " ",
            text if text.contains(is_control_character) => "\u{fffd}",
            text => text,
        };
        let output_cell =
            frame.buffer_mut()[position].set_symbol(symbol).set_style(convert_style(cell));
        if row == cursor_row && column == cursor_column && !screen.hide_cursor() {
            output_cell.modifier.toggle(Modifier::REVERSED);
        }
    }
}

impl TabView for TerminalView {
    fn format_title(&self, run: &OpenRun) -> String {
        let history = &run.lock_index().terminal_history;
        let name = if history.has_terminal() { "Terminal" } else { "Output" };
        let suffix = if history.is_truncated { "; later output is deleted or damaged" } else { "" };
        format!("{name} at the cursor{suffix}")
    }

    fn count_rows(&self, run: &OpenRun) -> usize {
        run.lock_index().terminal_history.step_count()
    }

    fn format_empty_message(&self, _: &OpenRun) -> String {
        "No output was recorded.".into()
    }

    fn render_header(&self, frame: &mut Frame<'_>, area: Rect, run: &OpenRun) -> Rect {
        match reconstruct_screen(run) {
            Ok(screen) => render_screen(frame, area, &screen),
            Err(error) => render_placeholder(frame, area, &format_error_chain(&error)),
        }
        Rect::ZERO
    }

    fn build_rows(&self, _: &OpenRun, _: Range<usize>, _: usize) -> Vec<ListRow> {
        Vec::new()
    }

    fn format_row_texts(&self, run: &OpenRun, range: Range<usize>) -> Vec<String> {
        let seqs = range.filter_map(|row_index| self.find_row_seq(run, row_index));
        let events = run.read_events_uncached(seqs);
        events.iter().map(|event| describe::format_event_detail(&event.kind)).collect()
    }

    fn build_details(&self, run: &OpenRun, _: usize) -> DetailContent {
        let mut details = DetailContent::default();
        if let Ok(screen) = reconstruct_screen(run) {
            details.add_field("", screen.contents());
        }
        details
    }

    fn find_row_seq(&self, run: &OpenRun, row_index: usize) -> Option<u64> {
        run.lock_index().terminal_history.find_step_seq(row_index)
    }

    fn count_rows_until(&self, run: &OpenRun, seq: u64) -> Option<usize> {
        Some(run.lock_index().terminal_history.count_steps_until(seq))
    }

    fn key_hints(&self) -> &'static [KeyHint] {
        &[("↑↓", "step by write")]
    }

    fn detail_percent(&self) -> u16 {
        0
    }
}
