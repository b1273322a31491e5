//! Searches or exports all rows of a tab, in batches that the event loop runs between keys.

use std::io::{self, BufWriter, Write};
use std::ops::Range;

use alibi_schemas::text::escape_control_characters;
use fs_err::File;

use super::open_run::OpenRun;
use super::tabs::TabView;
use crate::action::Direction;
use crate::tab::Tab;

/// A batch of this size takes a few milliseconds.
const BATCH_ROW_COUNT: usize = 4096;

enum ScanTask {
    Search { lowercase_text: String },
    Export { file: BufWriter<File> },
}

pub enum ScanOutcome {
    Pending,
    /// The search matched the row with this index.
    Match(usize),
    /// Every row was processed. Contains the status message.
    Finished(String),
}

pub struct RowScan {
    pub tab: Tab,
    task: ScanTask,
    direction: Direction,
    /// A stack of the unprocessed row ranges.
    pending_ranges: Vec<Range<usize>>,
    row_count: usize,
}

impl RowScan {
    /// Creates a search that starts next to `selected_index`, wraps around, and ends on that row.
    pub fn new_search(
        tab: Tab,
        text: &str,
        selected_index: usize,
        row_count: usize,
        direction: Direction,
    ) -> Self {
        let pending_ranges = match direction {
            Direction::Forward => {
                let split_index = (selected_index + 1).min(row_count);
                vec![0..split_index, split_index..row_count]
            }
            Direction::Backward => {
                let split_index = selected_index.min(row_count);
                vec![split_index..row_count, 0..split_index]
            }
        };
        let task = ScanTask::Search { lowercase_text: text.to_lowercase() };
        Self { tab, task, direction, pending_ranges, row_count }
    }

    pub fn new_export(tab: Tab, file: BufWriter<File>, row_count: usize) -> Self {
        let all_rows = 0..row_count;
        Self {
            tab,
            task: ScanTask::Export { file },
            direction: Direction::Forward,
            pending_ranges: vec![all_rows],
            row_count,
        }
    }

    pub fn is_export(&self) -> bool {
        matches!(self.task, ScanTask::Export { .. })
    }

    pub fn format_progress(&self) -> String {
        let pending_count: usize = self.pending_ranges.iter().map(Range::len).sum();
        let percent = (self.row_count - pending_count) * 100 / self.row_count.max(1);
        let verb = if self.is_export() { "exporting" } else { "searching" };
        format!("{verb}… {percent}%")
    }

    pub fn process_batch(&mut self, view: &dyn TabView, run: &OpenRun) -> io::Result<ScanOutcome> {
        let Some(batch) = self.take_batch() else { return self.finish() };
        // The tab may have lost rows since the scan started.
        let current_row_count = view.count_rows(run);
        let range = batch.start.min(current_row_count)..batch.end.min(current_row_count);
        match &mut self.task {
            ScanTask::Search { lowercase_text } => {
                let row_texts = view.format_search_texts(run, range);
                let is_match = |text: &String| text.to_lowercase().contains(&**lowercase_text);
                let offset = match self.direction {
                    Direction::Forward => row_texts.iter().position(is_match),
                    Direction::Backward => row_texts.iter().rposition(is_match),
                };
                if let Some(offset) = offset {
                    return Ok(ScanOutcome::Match(batch.start + offset));
                }
            }
            ScanTask::Export { file } => {
                for text in &view.format_row_texts(run, range) {
                    writeln!(file, "{}", escape_control_characters(text))?;
                }
            }
        }
        Ok(ScanOutcome::Pending)
    }

    fn take_batch(&mut self) -> Option<Range<usize>> {
        self.pending_ranges.retain(|range| !range.is_empty());
        let range = self.pending_ranges.last_mut()?;
        let batch_size = range.len().min(BATCH_ROW_COUNT);
        Some(match self.direction {
            Direction::Forward => {
                range.start += batch_size;
                range.start - batch_size..range.start
            }
            Direction::Backward => {
                range.end -= batch_size;
                range.end..range.end + batch_size
            }
        })
    }

    fn finish(&mut self) -> io::Result<ScanOutcome> {
        let message = match &mut self.task {
            ScanTask::Search { lowercase_text } => format!("no match for `{lowercase_text}`"),
            ScanTask::Export { file } => {
                file.flush()?;
                format!("wrote {}", file.get_ref().path().display())
            }
        };
        Ok(ScanOutcome::Finished(message))
    }
}
