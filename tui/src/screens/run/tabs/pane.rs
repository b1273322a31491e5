//! Pairs each tab's view with its selection, and keeps the selection in sync with the playhead.

use std::ops::{Index, IndexMut};

use ratatui::Frame;
use ratatui::layout::Rect;

use super::events::EventsView;
use super::files::FilesView;
use super::findings::FindingsView;
use super::run_info::RunInfoView;
use super::story::StoryView;
use super::tab_view::TabView;
use super::terminal::TerminalView;
use super::tree::TreeView;
use crate::action::Motion;
use crate::screens::run::open_run::OpenRun;
use crate::screens::run::playhead::PlaybackMode;
use crate::tab::Tab;
use crate::widgets::chrome::{render_border, render_placeholder, split_list_and_details};
use crate::widgets::detail::{DetailContent, DetailPane};
use crate::widgets::list::ListState;

/// One pane for each [`Tab`].
pub struct TabPanes(Vec<TabPane>);

impl TabPanes {
    pub fn new() -> Self {
        Self(Tab::ALL.iter().copied().map(TabPane::new).collect())
    }
}

impl Index<Tab> for TabPanes {
    type Output = TabPane;

    fn index(&self, tab: Tab) -> &TabPane {
        &self.0[tab.index()]
    }
}

impl IndexMut<Tab> for TabPanes {
    fn index_mut(&mut self, tab: Tab) -> &mut TabPane {
        &mut self.0[tab.index()]
    }
}

pub struct TabPane {
    pub view: Box<dyn TabView>,
    pub list: ListState,
    pub detail_pane: DetailPane,
    /// The event of the row that the user last selected.
    anchor_seq: Option<u64>,
}

impl TabPane {
    fn new(tab: Tab) -> Self {
        let view: Box<dyn TabView> = match tab {
            Tab::Story => Box::new(StoryView),
            Tab::Findings => Box::new(FindingsView),
            Tab::Events => Box::new(EventsView::default()),
            Tab::Tree => Box::new(TreeView),
            Tab::Files => Box::new(FilesView::default()),
            Tab::Network => Box::new(EventsView::new_network_view()),
            Tab::Terminal => Box::new(TerminalView),
            Tab::Run => Box::new(RunInfoView),
        };
        Self {
            view,
            list: ListState::default(),
            detail_pane: DetailPane::default(),
            anchor_seq: None,
        }
    }

    pub fn find_selected_seq(&self, run: &OpenRun) -> Option<u64> {
        self.view.find_row_seq(run, self.list.selected_index())
    }

    fn is_chronological(&self, run: &OpenRun) -> bool {
        self.view.count_rows_until(run, 0).is_some()
    }

    /// Applies job results, and updates the selection after the run or the playhead has changed.
    pub fn sync_with_run(&mut self, run: &OpenRun) {
        self.view.poll_jobs(run);
        let selected_seq = self.find_selected_seq(run);
        let playhead = &run.playhead;
        match self.view.count_rows_until(run, playhead.seq) {
            // Several rows can share the playhead's `seq`, so keep the one that the user selected.
            Some(_)
                if selected_seq == Some(playhead.seq) && playhead.mode == PlaybackMode::Stopped => {
            }
            Some(row_count) => self.list.select_row(row_count.saturating_sub(1)),
            None if self.anchor_seq.is_none() || self.anchor_seq == selected_seq => {}
            None => self.select_anchor_row(run),
        }
        self.list.clamp_selection(self.view.count_rows(run));
        self.view.request_details(run, self.list.selected_index());
    }

    /// Finds the row that the user selected, after rows were inserted above it.
    fn select_anchor_row(&mut self, run: &OpenRun) {
        let start_index = self.list.selected_index();
        let row_count = self.view.count_rows(run);
        let mut row_indexes = (start_index..row_count).chain(0..start_index.min(row_count));
        match row_indexes.find(|index| self.view.find_row_seq(run, *index) == self.anchor_seq) {
            Some(row_index) => self.list.select_row(row_index),
            None => self.anchor_seq = None,
        }
    }

    /// Selects a row. In a chronological tab, this also moves the playhead.
    pub fn select_row(&mut self, row_index: usize, run: &mut OpenRun) {
        self.list.select_row(row_index);
        self.anchor_seq = self.find_selected_seq(run);
        if let Some(seq) = self.anchor_seq
            && self.is_chronological(run)
        {
            run.playhead.jump_to(seq);
        }
    }

    /// Moves the selection. In a chronological tab, moving past the last row follows the run.
    pub fn move_selection(&mut self, motion: Motion, run: &mut OpenRun) {
        let previous_index = self.list.selected_index();
        self.list.move_selection(motion, self.view.count_rows(run));
        let row_index = self.list.selected_index();
        let is_past_end = match motion {
            Motion::Lines(count) | Motion::Pages(count) => count > 0 && row_index == previous_index,
            Motion::First => false,
            Motion::Last => true,
        };
        self.select_row(row_index, run);
        if is_past_end && self.is_chronological(run) {
            run.follow_latest_event();
        }
    }

    pub fn build_details(&self, run: &OpenRun) -> DetailContent {
        let row_index = self.list.selected_index();
        if row_index < self.view.count_rows(run) {
            self.view.build_details(run, row_index)
        } else {
            DetailContent::default()
        }
    }

    /// Renders the list and its details. `status` replaces the row position on the list's border.
    pub fn render(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        run: &OpenRun,
        is_zoomed: bool,
        status: Option<String>,
    ) {
        let row_count = self.view.count_rows(run);
        let [list_area, detail_area] = match self.view.detail_percent() {
            _ if row_count == 0 => [area, Rect::ZERO],
            _ if is_zoomed => [Rect::ZERO, area],
            0 => [area, Rect::ZERO],
            detail_percent => split_list_and_details(area, detail_percent),
        };
        let is_loading = self.view.is_loading(run);
        let status = match status {
            Some(status) => status,
            None if is_loading => "reading…".into(),
            None => self.list.format_position(row_count),
        };
        let inner = render_border(frame, list_area, &self.view.format_title(run), &status);

        let mut rows_area = Rect::ZERO;
        if row_count == 0 {
            let message =
                if is_loading { "Reading…".into() } else { self.view.format_empty_message(run) };
            render_placeholder(frame, inner, &message);
        } else if !inner.is_empty() {
            rows_area = self.view.render_header(frame, inner, run);
        }
        self.list.render(frame, rows_area, row_count, |range| {
            if rows_area.is_empty() {
                return Vec::new();
            }
            self.view.build_rows(run, range, usize::from(rows_area.width) - 1)
        });

        let details =
            if detail_area.is_empty() { DetailContent::default() } else { self.build_details(run) };
        self.detail_pane.render(frame, detail_area, &details);
    }
}
