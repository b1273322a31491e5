//! A virtualized list: only the rows near the selection are ever built.

use std::cell::RefCell;
use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::text::render_line;
use crate::action::Motion;
use crate::theme;

/// One list item, which can span several lines.
pub type ListRow = Vec<Line<'static>>;

#[derive(Default)]
pub struct ListState {
    selected_index: usize,
    viewport: RefCell<Viewport>,
}

/// The layout of the last frame, which paging and mouse input depend on.
#[derive(Default)]
struct Viewport {
    top_index: usize,
    /// The index and area of each visible row.
    row_areas: Vec<(usize, Rect)>,
}

impl ListState {
    pub fn selected_index(&self) -> usize {
        self.selected_index
    }

    pub fn move_selection(&mut self, motion: Motion, row_count: usize) {
        let page_size = self.viewport.get_mut().row_areas.len().max(1) as isize;
        self.selected_index = match motion {
            Motion::Lines(count) => self.selected_index.saturating_add_signed(count),
            Motion::Pages(count) => self.selected_index.saturating_add_signed(count * page_size),
            Motion::First => 0,
            Motion::Last => row_count,
        };
        self.clamp_selection(row_count);
    }

    pub fn clamp_selection(&mut self, row_count: usize) {
        self.selected_index = self.selected_index.min(row_count.saturating_sub(1));
    }

    /// Selects row `index`, and centers it if it is neither visible nor adjacent to the selection.
    pub fn select_row(&mut self, index: usize) {
        let Viewport { top_index, row_areas } = self.viewport.get_mut();
        let is_visible = (*top_index..*top_index + row_areas.len()).contains(&index);
        if !is_visible && index.abs_diff(self.selected_index) > 1 {
            *top_index = index.saturating_sub(row_areas.len() / 2);
        }
        self.selected_index = index;
    }

    pub fn find_row_at(&self, position: Position) -> Option<usize> {
        let row_areas = &self.viewport.borrow().row_areas;
        row_areas.iter().find(|(_, area)| area.contains(position)).map(|(index, _)| *index)
    }

    /// Selects the row at `position`, and returns whether it was already selected.
    pub fn handle_click(&mut self, position: Position) -> bool {
        let Some(index) = self.find_row_at(position) else { return false };
        std::mem::replace(&mut self.selected_index, index) == index
    }

    /// Formats the selection's position, such as `3/12`.
    pub fn format_position(&self, row_count: usize) -> String {
        if row_count == 0 {
            return String::new();
        }
        format!("{}/{row_count}", row_count.min(self.selected_index + 1))
    }

    /// Renders the list, scrolling the minimum distance that shows the selected row. The first
    /// column of `area` is reserved for the selection marker.
    pub fn render(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        row_count: usize,
        build_rows: impl FnOnce(Range<usize>) -> Vec<ListRow>,
    ) {
        let height = usize::from(area.height);
        let selected_index = self.selected_index.min(row_count.saturating_sub(1));
        let first_index = selected_index.saturating_sub(height);
        let rows = build_rows(first_index..row_count.min(selected_index + height));

        let Viewport { top_index, row_areas } = &mut *self.viewport.borrow_mut();
        row_areas.clear();
        let Some(rows_to_selection) = rows.get(..=selected_index - first_index) else { return };
        let min_top_index = first_index + find_last_page_start(rows_to_selection, height);
        let last_page_index = first_index + find_last_page_start(&rows, height);
        *top_index = (*top_index).min(last_page_index).clamp(min_top_index, selected_index);

        let mut free_lines = area.rows();
        for (index, row) in (first_index..).zip(rows).skip(*top_index - first_index) {
            let mut row_area = None::<Rect>;
            for (line, line_area) in row.into_iter().zip(&mut free_lines) {
                render_line(frame, line_area, add_marker(line, index == selected_index));
                row_area = Some(
                    row_area.map_or(line_area, |previous_area| previous_area.union(line_area)),
                );
            }
            if let Some(row_area) = row_area {
                row_areas.push((index, row_area));
            }
        }
    }
}

/// Returns the start of the longest suffix of `rows` that fits in `height` lines. The suffix has at
/// least one row.
fn find_last_page_start(rows: &[ListRow], height: usize) -> usize {
    let mut used_height = 0;
    let visible_rows = rows.iter().rev().take_while(|row| {
        used_height += row.len();
        used_height <= height
    });
    rows.len() - visible_rows.count().max(1)
}

/// Prepends the marker column to `line`, and highlights the line if `is_selected`.
fn add_marker(mut line: Line<'static>, is_selected: bool) -> Line<'static> {
    if !is_selected {
        line.spans.insert(0, " ".into());
        return line;
    }
    for span in &mut line.spans {
        span.style = Style::new();
    }
    line.spans.insert(0, Span::styled("▌", theme::ACCENT.not_reversed()));
    line.style(Style::new().reversed())
}

/// Renders `header` on the first line of `area`, and returns the area below it.
pub fn render_header(frame: &mut Frame<'_>, area: Rect, header: &str) -> Rect {
    let header_area = Rect { height: area.height.min(1), ..area };
    render_line(frame, header_area, format!(" {header}").dim().into());
    Rect { y: area.y + 1, height: area.height.saturating_sub(1), ..area }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn selected_row_is_always_fully_visible(
            row_heights in prop::collection::vec(1..4usize, 1..30),
            selections in prop::collection::vec(0..30usize, 1..8),
            list_height in 3..12u16,
        ) {
            let mut terminal = Terminal::new(TestBackend::new(9, list_height))?;
            let mut list = ListState::default();
            for index in selections {
                list.select_row(index);
                list.clamp_selection(row_heights.len());
                let build_rows = |range: Range<usize>| {
                    row_heights[range].iter().map(|height| vec!["x".into(); *height]).collect()
                };
                terminal.draw(|frame| list.render(frame, frame.area(), row_heights.len(), build_rows))?;
                let marker_count = terminal.backend().to_string().matches('▌').count();
                prop_assert_eq!(marker_count, row_heights[list.selected_index()]);
            }
        }
    }
}
