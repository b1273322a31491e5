//! Renders a file's diff and a request's body, which several sections show.

use alibi_schemas::WORKSPACE;
use alibi_view::RequestBody;
use maud::{Markup, html};

use super::text::{render_omission_note, sanitize_long_text, sanitize_text};
use crate::file_diff::{DiffLine, FileDiff};

const MAX_BODY_LINE_COUNT: usize = 200;
const MAX_BODY_LENGTH: usize = 20_000;

pub fn format_path(path: &str) -> String {
    sanitize_text(
        path.strip_prefix(WORKSPACE).and_then(|path| path.strip_prefix('/')).unwrap_or(path),
    )
}

pub fn render_line_counts(diff: &FileDiff) -> Markup {
    html! {
        span.counts {
            @if diff.added_count > 0 { span.added { "+" (diff.added_count) } " " }
            @if diff.removed_count > 0 { span.removed { "−" (diff.removed_count) } }
        }
    }
}

pub fn render_diff(diff: &FileDiff) -> Markup {
    html! {
        @for note in &diff.notes { p.note { (sanitize_text(note)) } }
        @if !diff.hunks.is_empty() {
            table.diff {
                @for hunk in &diff.hunks {
                    tbody { @for line in hunk { (render_diff_line(line)) } }
                }
            }
        }
        (render_omission_note(diff.omitted_line_count, "later line", "alibi cat RUN PATH --diff"))
    }
}

fn render_diff_line(line: &DiffLine) -> Markup {
    let (class, sign) = match (line.old_number, line.new_number) {
        (None, _) => (Some("insertion"), '+'),
        (_, None) => (Some("deletion"), '-'),
        _ => (None, ' '),
    };
    // A changed line ending would otherwise be invisible, and a lone carriage return is escaped.
    let has_carriage_return = class.is_some() && line.text.ends_with("\r\n");
    html! {
        tr class=[class] {
            td { @if let Some(number) = line.old_number { (number) } }
            td { @if let Some(number) = line.new_number { (number) } }
            td { (sign) (sanitize_text(&line.text)) @if has_carriage_return { span.muted { "␍" } } }
        }
    }
}

/// `request` has no content if the export omits bodies.
pub fn render_request_body(request: &RequestBody) -> Markup {
    let mut lines = request.format_lines(MAX_BODY_LINE_COUNT + 1);
    let has_more_lines = lines.len() > MAX_BODY_LINE_COUNT;
    lines.truncate(MAX_BODY_LINE_COUNT);
    let text = lines.join("\n");
    html! {
        ul.notes { @for note in request.list_notes() { li { (sanitize_text(&note)) } } }
        @if !text.is_empty() { pre { (sanitize_long_text(&text, MAX_BODY_LENGTH)) } }
        @if has_more_lines || text.chars().count() > MAX_BODY_LENGTH {
            p.note {
                "This page has only the start of the body. "
                code { "alibi cat RUN --request " (request.seq) } " prints all that is stored."
            }
        }
    }
}
