//! The Files tab: the files that were modified or read, and their content at the playhead.

use std::error::Error;
use std::ops::Range;

use alibi_recorder::{FileVersions, RunDirectory, RunReader};
use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::{escape_bytes, format_count};
use alibi_view::{EventFilter, FileAccessHistory, FileAccessStatus};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::tab_view::{Evidence, TabView};
use crate::jobs::{JobHandle, take_job_result};
use crate::screens::run::open_run::OpenRun;
use crate::theme;
use crate::widgets::chrome::KeyHint;
use crate::widgets::detail::DetailContent;
use crate::widgets::list::ListRow;
use crate::widgets::text::{escape_span, format_cell};

const MAX_PREVIEW_LINE_COUNT: usize = 5000;
const MAX_PREVIEW_BYTES: usize = 512 << 10;
/// The `---` and `+++` lines of a unified diff.
const DIFF_HEADER_LINE_COUNT: usize = 2;
const STATUS_WIDTH: usize = 11;

#[derive(Clone, Copy, Default, PartialEq)]
enum PreviewMode {
    #[default]
    Diff,
    Content,
    Original,
}

#[derive(Clone, PartialEq)]
struct PreviewRequest {
    path: String,
    seq: u64,
    mode: PreviewMode,
}

struct FilePreview {
    request: PreviewRequest,
    content: DetailContent,
}

#[derive(Default)]
pub struct FilesView {
    mode: PreviewMode,
    /// Only one job runs at a time, because each scans the entire run.
    preview_job: Option<JobHandle<FilePreview>>,
    preview: Option<FilePreview>,
}

struct FileRow {
    path: String,
    history: FileAccessHistory,
}

impl FileRow {
    /// Returns the reason why this file has no recorded content, if it has none.
    fn explain_missing_content(&self) -> Option<&'static str> {
        match self.history.find_status_at(u64::MAX) {
            Some(FileAccessStatus::Read) => {
                Some("This file was read. Content is recorded only for files that a run modifies.")
            }
            Some(FileAccessStatus::ChangeDenied) => Some("A change to this file was denied."),
            _ if self.path.ends_with('/') => Some("This path is a directory."),
            _ => None,
        }
    }
}

fn find_row(run: &OpenRun, row_index: usize) -> Option<FileRow> {
    let index = run.lock_index();
    let (path, history) = index.statistics.get_file(row_index)?;
    Some(FileRow { path: path.into(), history: history.clone() })
}

/// `None` means that the file's first access is after the playhead.
fn format_status(status: Option<FileAccessStatus>) -> Span<'static> {
    match status {
        Some(FileAccessStatus::Read) => "  read".into(),
        Some(FileAccessStatus::Created) => Span::styled("+ created", theme::SUCCESS),
        Some(FileAccessStatus::Modified) => Span::styled("~ modified", theme::WARNING),
        Some(FileAccessStatus::Deleted) => Span::styled("- deleted", theme::ERROR),
        Some(FileAccessStatus::ChangeDenied) => Span::styled("✗ denied", theme::ERROR),
        None => "  later".into(),
    }
}

/// Reads only the first `event_count` events, so that corruption after them is not an error.
fn load_preview(
    directory: &RunDirectory,
    event_count: u64,
    request: &PreviewRequest,
) -> Result<DetailContent, Box<dyn Error>> {
    let mut reader = directory.open()?;
    reader.truncate_events(event_count);
    read_preview(&reader, request)
}

/// Returns the run's changes to the file at `path`, or the reason why they are not available.
pub fn load_file_diff(reader: &RunReader, path: &str) -> DetailContent {
    let request = PreviewRequest {
        path: path.into(),
        seq: reader.event_count() - 1,
        mode: PreviewMode::Diff,
    };
    read_preview(reader, &request)
        .unwrap_or_else(|error| build_notice(path, format_error_chain(&*error)))
}

fn read_preview(
    reader: &RunReader,
    request: &PreviewRequest,
) -> Result<DetailContent, Box<dyn Error>> {
    let versions = FileVersions::from_run(reader, &request.path, Some(request.seq))?;
    let diff = if request.mode == PreviewMode::Diff { versions.format_diff()? } else { Vec::new() };
    // A file that was created and then deleted has an empty diff, so its content is shown instead.
    let is_diff = !diff.is_empty();
    let (version_name, bytes) = match request.mode {
        PreviewMode::Original => ("original", versions.read_original()?),
        _ if is_diff => ("diff", diff),
        _ => ("content", versions.read_content()?),
    };

    let mut content = DetailContent::new(format!("{}: {version_name}", request.path));
    if request.mode != PreviewMode::Original
        && let Some(staleness) = versions.describe_staleness()
    {
        content.add_styled_field("stale", staleness, theme::ERROR);
    }
    add_file_lines(&mut content, &bytes, is_diff);
    Ok(content)
}

fn add_file_lines(content: &mut DetailContent, bytes: &[u8], is_diff: bool) {
    if bytes.contains(&0) {
        content.add_styled_field("", "Binary file. Use `alibi cat` to print it.", theme::DIM);
        return;
    }
    let text = escape_bytes(&bytes[..bytes.len().min(MAX_PREVIEW_BYTES)]);
    let header_line_count = if is_diff { DIFF_HEADER_LINE_COUNT } else { 0 };
    for line in text.lines().skip(header_line_count).take(MAX_PREVIEW_LINE_COUNT) {
        let style = match line.chars().next().filter(|_| is_diff) {
            Some('+') => theme::SUCCESS,
            Some('-') => theme::ERROR,
            Some('@') => theme::DIM,
            _ => theme::PLAIN,
        };
        content.add_styled_field("", line, style);
    }
    if bytes.len() > MAX_PREVIEW_BYTES || text.lines().nth(MAX_PREVIEW_LINE_COUNT).is_some() {
        content.add_styled_field("", "… truncated. Use `alibi cat` to print it all.", theme::DIM);
    }
}

fn build_notice(path: &str, text: impl Into<String>) -> DetailContent {
    let mut content = DetailContent::new(path);
    content.add_styled_field("", text, theme::DIM);
    content
}

impl FilesView {
    fn build_request(&self, run: &OpenRun, row: FileRow) -> PreviewRequest {
        // The content is constant after `last_seq`, so clamping avoids reloading it.
        let seq = run.playhead.seq.min(row.history.last_seq);
        PreviewRequest { path: row.path, seq, mode: self.mode }
    }
}

impl TabView for FilesView {
    fn format_title(&self, run: &OpenRun) -> String {
        let statistics = &run.lock_index().statistics;
        let (changed_count, read_count) = statistics.count_files();
        let suffix = if statistics.has_more_files { " (list truncated)" } else { "" };
        format!("{} changed, {read_count} read{suffix}", format_count(changed_count, "file"))
    }

    fn count_rows(&self, run: &OpenRun) -> usize {
        let (changed_count, read_count) = run.lock_index().statistics.count_files();
        changed_count + read_count
    }

    fn format_empty_message(&self, _: &OpenRun) -> String {
        "No file has been opened.".into()
    }

    fn build_rows(&self, run: &OpenRun, range: Range<usize>, _: usize) -> Vec<ListRow> {
        let build_row = |FileRow { path, history }| {
            let status = history.find_status_at(run.playhead.seq);
            let status_span = format_status(status);
            let severity =
                history.list_transition_seqs().filter_map(|seq| run.find_event_severity(seq)).max();
            let line = Line::from(vec![
                theme::format_severity_marker(severity),
                format_cell(&status_span.content, STATUS_WIDTH).style(status_span.style),
                format!("{:>5}× ", history.access_count).dim(),
                escape_span(&path),
            ]);
            vec![if status.is_none() { line.dim() } else { line }]
        };
        range.filter_map(|row_index| find_row(run, row_index)).map(build_row).collect()
    }

    fn format_row_texts(&self, run: &OpenRun, range: Range<usize>) -> Vec<String> {
        let format_text = |FileRow { path, history }| {
            let status = format_status(history.find_status_at(run.playhead.seq)).content;
            format!("{status:<STATUS_WIDTH$}{path}")
        };
        range.filter_map(|row_index| find_row(run, row_index)).map(format_text).collect()
    }

    fn poll_jobs(&mut self, _: &OpenRun) {
        if let Some(preview) = take_job_result(&mut self.preview_job) {
            self.preview = Some(preview);
        }
    }

    fn request_details(&mut self, run: &OpenRun, row_index: usize) {
        let Some(row) = find_row(run, row_index) else { return };
        if self.preview_job.is_some() || row.explain_missing_content().is_some() {
            return;
        }
        let request = self.build_request(run, row);
        if self.preview.as_ref().is_some_and(|preview| preview.request == request) {
            return;
        }
        let directory = run.directory().clone();
        let event_count = run.event_count();
        self.preview_job = Some(run.spawner.spawn_oneshot(move || {
            let content = load_preview(&directory, event_count, &request)
                .unwrap_or_else(|error| build_notice(&request.path, format_error_chain(&*error)));
            FilePreview { request, content }
        }));
    }

    fn cycle_file_version(&mut self) {
        self.mode = match self.mode {
            PreviewMode::Diff => PreviewMode::Content,
            PreviewMode::Content => PreviewMode::Original,
            PreviewMode::Original => PreviewMode::Diff,
        };
    }

    fn build_details(&self, run: &OpenRun, row_index: usize) -> DetailContent {
        let Some(row) = find_row(run, row_index) else { return DetailContent::default() };
        if let Some(reason) = row.explain_missing_content() {
            return build_notice(&row.path, reason);
        }
        let request = self.build_request(run, row);
        match &self.preview {
            Some(preview) if preview.request == request => preview.content.clone(),
            // Keep showing the file's previous version, to avoid flicker during playback.
            Some(preview) if preview.request.path == request.path => {
                let mut content = preview.content.clone();
                content.title = format!("{}: reading…", request.path);
                content
            }
            _ => build_notice(&request.path, "Reading…"),
        }
    }

    fn find_row_seq(&self, run: &OpenRun, row_index: usize) -> Option<u64> {
        let index = run.lock_index();
        let (_, history) = index.statistics.get_file(row_index)?;
        history.list_transition_seqs().next()
    }

    /// Returns the file's last status change at or before the playhead, or else its first.
    fn find_effect_seq(&self, run: &OpenRun, row_index: usize) -> Option<u64> {
        let history = find_row(run, row_index)?.history;
        let earlier_seqs =
            history.list_transition_seqs().take_while(|seq| *seq <= run.playhead.seq);
        earlier_seqs.last().or(history.list_transition_seqs().next())
    }

    fn find_evidence(&self, run: &OpenRun, row_index: usize) -> Option<Evidence> {
        let path = find_row(run, row_index)?.path;
        Some(Evidence {
            filter_text: EventFilter::format_path_term(path.trim_end_matches('/')),
            first_seq: self.find_effect_seq(run, row_index)?,
        })
    }

    fn key_hints(&self) -> &'static [KeyHint] {
        &[("Enter", "show events"), ("c", "cause"), ("d", "diff/content/original"), ("z", "zoom")]
    }

    fn detail_percent(&self) -> u16 {
        55
    }
}
