//! The interface that each tab implements.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::Rect;

use crate::screens::run::open_run::OpenRun;
use crate::widgets::chrome::KeyHint;
use crate::widgets::detail::DetailContent;
use crate::widgets::list::ListRow;

/// The events that support a row, as a filter for the Events tab.
pub struct Evidence {
    pub filter_text: String,
    /// The sequence number to which the playhead moves.
    pub first_seq: u64,
}

impl Evidence {
    /// Selects exactly `seqs`. Returns `None` if `seqs` is empty.
    pub fn from_seqs(seqs: &[u64]) -> Option<Self> {
        let terms: Vec<_> = seqs.iter().map(u64::to_string).collect();
        Some(Self { filter_text: format!("seq:{}", terms.join(",")), first_seq: *seqs.first()? })
    }

    /// Selects all events, with the playhead at `seq`.
    pub fn from_position(seq: u64) -> Self {
        Self { filter_text: String::new(), first_seq: seq }
    }
}

/// The part of the analysis that a row stands for.
#[derive(Clone, Copy)]
pub enum RowSubject {
    /// An index into the report's findings.
    Finding(usize),
    /// An index into the story's steps.
    Step(usize),
}

/// A list of rows derived from a run, with details for each row.
pub trait TabView {
    fn format_title(&self, run: &OpenRun) -> String;
    fn count_rows(&self, run: &OpenRun) -> usize;
    /// Returns the placeholder for a tab that has no rows.
    fn format_empty_message(&self, run: &OpenRun) -> String;
    fn build_rows(&self, run: &OpenRun, range: Range<usize>, width: usize) -> Vec<ListRow>;
    /// Returns each row as one untruncated line.
    fn format_row_texts(&self, run: &OpenRun, range: Range<usize>) -> Vec<String>;
    fn build_details(&self, run: &OpenRun, row_index: usize) -> DetailContent;
    /// Returns the row's event. It is stable as the run grows, so it identifies the row when rows
    /// are inserted above it.
    fn find_row_seq(&self, run: &OpenRun, row_index: usize) -> Option<u64>;
    fn key_hints(&self) -> &'static [KeyHint];
    /// The detail pane's share of the body. Zero hides the pane.
    fn detail_percent(&self) -> u16;

    /// In a chronological tab, whose selection tracks the playhead, returns the number of rows up
    /// to and including event `seq`. Other tabs return `None`.
    fn count_rows_until(&self, _run: &OpenRun, _seq: u64) -> Option<usize> {
        None
    }

    /// Returns the text of each row that a search matches.
    fn format_search_texts(&self, run: &OpenRun, range: Range<usize>) -> Vec<String> {
        self.format_row_texts(run, range)
    }

    fn find_subject(&self, _run: &OpenRun, _row_index: usize) -> Option<RowSubject> {
        None
    }

    fn find_evidence(&self, _run: &OpenRun, _row_index: usize) -> Option<Evidence> {
        None
    }

    /// Returns the event whose cause the `c` key shows for this row.
    fn find_effect_seq(&self, run: &OpenRun, row_index: usize) -> Option<u64> {
        self.find_row_seq(run, row_index)
    }

    /// Renders any content above the rows, and returns the remaining area.
    fn render_header(&self, _frame: &mut Frame<'_>, area: Rect, _run: &OpenRun) -> Rect {
        area
    }

    fn is_loading(&self, run: &OpenRun) -> bool {
        run.is_loading()
    }

    /// Starts the background jobs that the rows need, and applies their results.
    fn poll_jobs(&mut self, _run: &OpenRun) {}

    /// Starts loading the details of the selected row, if they need a background job.
    fn request_details(&mut self, _run: &OpenRun, _row_index: usize) {}

    fn cycle_file_version(&mut self) {}

    fn filter_text(&self) -> &str {
        ""
    }

    fn set_filter(&mut self, _filter_text: &str) -> alibi_view::Result<()> {
        Ok(())
    }

    fn clear_filter(&mut self) {
        self.set_filter("").expect("the empty filter is valid");
    }
}
