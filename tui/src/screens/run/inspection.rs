//! Opens the viewers for a row: why the agent acted, what it changed, and what it sent.

use alibi_recorder::{RunDirectory, RunReader};
use alibi_schemas::Finding;
use alibi_schemas::error::format_error_chain;
use alibi_schemas::text::format_count;
use alibi_view::explanation::{Explanation, explain_finding, explain_step};
use alibi_view::{FindingContent, RequestBody, list_uploads};

use super::open_run::OpenRun;
use super::state::RunScreen;
use super::tabs::{RowSubject, load_file_diff};
use crate::action::Action;
use crate::context::AppContext;
use crate::tab::Tab;
use crate::theme;
use crate::widgets::detail::DetailContent;
use crate::widgets::dialog::Dialog;
use crate::widgets::viewer::Viewer;

/// Each diff scans the entire run.
const MAX_DIFF_COUNT: usize = 5;
const MAX_BODY_LINE_COUNT: usize = 5000;
const MAX_LISTED_UPLOAD_COUNT: usize = 50;
/// For each of several uploads.
const MAX_PREVIEW_LINE_COUNT: usize = 12;

/// Returns the selected row's finding or step, or else the last step before its event.
pub fn find_selected_subject(screen: &RunScreen) -> Option<RowSubject> {
    let (run, pane) = (&screen.run, &screen.panes[screen.active_tab]);
    let row_index = pane.list.selected_index();
    pane.view.find_subject(run, row_index).or_else(|| {
        let seq = pane.view.find_effect_seq(run, row_index).unwrap_or(run.playhead.seq);
        let step_count = run.analysis().steps.partition_point(|step| step.seq <= seq);
        Some(RowSubject::Step(step_count.checked_sub(1)?))
    })
}

pub fn explain_subject(run: &OpenRun, subject: RowSubject) -> Explanation<'_> {
    let analysis = run.analysis();
    match subject {
        RowSubject::Finding(index) => {
            explain_finding(&analysis.steps, &analysis.report.findings, index)
        }
        RowSubject::Step(index) => explain_step(&analysis.steps, index),
    }
}

pub fn show_explanation(screen: &RunScreen, context: &mut AppContext) {
    let Some(subject) = find_selected_subject(screen) else {
        return context.show_status(if screen.run.is_loading() {
            "the transcript is still loading"
        } else {
            "the transcript has nothing before this point"
        });
    };
    let mut content = DetailContent::new("Why");
    if let RowSubject::Finding(index) = subject {
        add_finding_heading(&mut content, &screen.run.analysis().report.findings[index]);
    }
    for (heading, text) in explain_subject(&screen.run, subject).list_sections() {
        content.add_section(heading);
        content.add_quotation(text);
    }
    context.dialog = Some(Dialog::Viewer(Viewer::new(content, "W", Action::OpenSelection)));
}

fn add_finding_heading(content: &mut DetailContent, finding: &Finding) {
    let Finding { severity, verdict, summary, .. } = finding;
    let style = theme::get_severity_style(*severity).not_bold();
    content.add_styled_field("", format!("{severity} {verdict}: {summary}"), style);
}

/// Starts loading the request body and the file diffs of the selected finding. Returns `false` if
/// the row is no finding, or has neither.
pub fn show_finding_content(screen: &mut RunScreen, context: &mut AppContext) -> bool {
    let pane = &screen.panes[screen.active_tab];
    let subject = pane.view.find_subject(&screen.run, pane.list.selected_index());
    let Some(RowSubject::Finding(index)) = subject else { return false };
    let finding = screen.run.analysis().report.findings[index].clone();
    // The Events view reports an event that cannot be read.
    let cited = FindingContent::from_finding(&screen.run.reader(), &finding).unwrap_or_default();
    if cited.is_empty() {
        return false;
    }
    start_viewer_job(screen, context, "", Action::OpenEvents, move |reader| {
        let mut content =
            DetailContent::new(if cited.request.is_some() { "Request" } else { "Changed" });
        add_finding_heading(&mut content, &finding);
        if let Some(body) = &cited.request {
            add_request_body(&mut content, body, MAX_BODY_LINE_COUNT);
        }
        for path in cited.changed_paths.iter().take(MAX_DIFF_COUNT) {
            content.append_section(load_file_diff(reader, path));
        }
        if let omitted_count @ 1.. = cited.changed_paths.len().saturating_sub(MAX_DIFF_COUNT) {
            let note = format_count(omitted_count, "more file");
            content.add_section(format!("The Files view has {note}"));
        }
        Ok(content)
    });
    true
}

pub fn show_uploads(screen: &mut RunScreen, context: &mut AppContext) {
    start_viewer_job(screen, context, "U", Action::SelectTab(Tab::Network), |reader| {
        let (bodies, total_count) = list_uploads(reader, MAX_LISTED_UPLOAD_COUNT)?;
        let mut content = DetailContent::new(format_count(total_count, "upload"));
        if bodies.is_empty() {
            content.add_field("", "No request had a body, other than those to the model.");
        }
        let max_line_count =
            if bodies.len() == 1 { MAX_BODY_LINE_COUNT } else { MAX_PREVIEW_LINE_COUNT };
        for body in &bodies {
            add_request_body(&mut content, body, max_line_count);
        }
        if total_count > bodies.len() {
            content.add_section("The Network view has the other requests");
        }
        Ok(content)
    });
}

fn add_request_body(content: &mut DetailContent, body: &RequestBody, max_line_count: usize) {
    content.add_section(format!("{} (event {})", body.format_title(), body.seq));
    for note in body.list_notes() {
        content.add_styled_field("", note, theme::WARNING);
    }
    content.add_quotation(body.format_lines(max_line_count).join("\n"));
}

fn start_viewer_job(
    screen: &mut RunScreen,
    context: &mut AppContext,
    own_key: &'static str,
    enter_action: Action,
    load_content: impl FnOnce(&RunReader) -> alibi_view::Result<DetailContent> + Send + 'static,
) {
    // A second job would discard the result of the first, which can be an apply.
    if screen.dialog_job.is_some() {
        return context.show_status("the previous command has not finished");
    }
    let (directory, event_count) = (screen.run.directory().clone(), screen.run.event_count());
    context.show_status("reading…");
    screen.dialog_job = Some(context.spawner.spawn_oneshot(move || {
        match open_valid_events(&directory, event_count).and_then(|reader| load_content(&reader)) {
            Ok(content) => Dialog::Viewer(Viewer::new(content, own_key, enter_action)),
            Err(error) => Dialog::from_error(format_error_chain(&error)),
        }
    }));
}

/// Opens only the first `event_count` events, so that corruption after them is not an error.
fn open_valid_events(directory: &RunDirectory, event_count: u64) -> alibi_view::Result<RunReader> {
    let mut reader = directory.open()?;
    reader.truncate_events(event_count);
    Ok(reader)
}
