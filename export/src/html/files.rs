//! The changed files, each with its diff.

use alibi_schemas::FileChangeKind;
use indexmap::IndexMap;
use maud::html;

use super::content::{format_path, render_diff, render_line_counts};
use super::text::{render_omission_note, render_option_note};
use super::writer::PageWriter;
use crate::context::ExportContext;
use crate::error::Result;
use crate::file_diff::FileDiffer;

const MAX_FILE_COUNT: usize = 2000;
const MAX_DIFF_LINE_COUNT: usize = 2000;
/// Diffs are expanded until they have this number of lines in total.
const MAX_EXPANDED_LINE_COUNT: usize = 600;

/// `files` has the sandbox's paths.
pub fn write_changed_files(
    page: &mut PageWriter<'_>,
    context: &ExportContext,
    files: &IndexMap<String, FileChangeKind>,
    differ: &mut FileDiffer<'_>,
) -> Result<()> {
    page.write_markup(html! {
        @if files.is_empty() {
            p.note { "None." }
        } @else if !context.blobs.content {
            (render_option_note("the files' diffs", "content"))
        }
        @if !context.run().has_results() {
            p.note { "The run has no final results, so these are the last versions that were recorded." }
        }
    })?;
    let mut remaining_line_count = MAX_EXPANDED_LINE_COUNT;
    for (path, kind) in files.iter().take(MAX_FILE_COUNT) {
        let diff = differ.compute_diff(path, MAX_DIFF_LINE_COUNT)?;
        let line_count = diff.hunks.iter().map(Vec::len).sum();
        let is_open = (1..=remaining_line_count).contains(&line_count);
        remaining_line_count -= if is_open { line_count } else { 0 };
        let title = html! {
            span class={ "badge " (kind) } { (kind) } " " code { (format_path(path)) } " " (render_line_counts(&diff))
        };
        let content = page.limit_content(render_diff(&diff));
        page.write_markup(html! {
            @if content.0.is_empty() {
                p.item.panel.title { (title) }
            } @else {
                details.item.panel open[is_open] { summary { (title) } (content) }
            }
        })?;
    }
    let omitted_count = files.len().saturating_sub(MAX_FILE_COUNT);
    page.write_markup(render_omission_note(omitted_count, "other file", "alibi patch RUN"))
}
