//! The actions that move within and between tabs: evidence, causes, filters, search and export.

use std::io::{self, Write};

use alibi_schemas::error::format_error_chain;
use alibi_view::EventFilter;
use ratatui::layout::Position;

use super::cause::build_cause_dialog;
use super::inspection::show_finding_content;
use super::row_scan::{RowScan, ScanOutcome};
use super::seek::seek_to_pointer;
use super::state::{HistoryEntry, RunScreen};
use super::tabs::Evidence;
use crate::action::{Action, Direction, Motion, PromptField};
use crate::context::{AppContext, Navigation};
use crate::export::{EXPORT_HELP, create_export_file};
use crate::tab::Tab;
use crate::widgets::dialog::Dialog;
use crate::widgets::prompt::Prompt;

const SEARCH_HELP: &str = "Case-insensitive text to find in this view. n: next match; N: previous";

pub fn update(screen: &mut RunScreen, action: Action, context: &mut AppContext) {
    let pane = &mut screen.panes[screen.active_tab];
    match action {
        Action::MoveSelection(motion) if screen.is_zoomed => pane.detail_pane.apply_motion(motion),
        Action::MoveSelection(motion) => pane.move_selection(motion, &mut screen.run),
        Action::ScrollDetails(line_count) => pane.detail_pane.scroll_by(line_count),
        Action::ScrollWheel(position, line_count) if pane.detail_pane.contains(position) => {
            pane.detail_pane.scroll_by(line_count);
        }
        Action::ScrollWheel(_, line_count) => {
            pane.move_selection(Motion::Lines(line_count), &mut screen.run);
        }
        Action::Click(position) => handle_click(screen, position, context),
        Action::SelectTab(tab) => screen.select_tab(tab),
        Action::CycleTab(offset) => screen.select_tab(screen.active_tab.cycle_by(offset)),
        Action::ToggleZoom => {
            screen.is_zoomed = !screen.is_zoomed && pane.view.detail_percent() > 0
        }
        Action::CycleFileVersion => pane.view.cycle_file_version(),
        Action::CopyDetails => {
            context.copy_to_clipboard(pane.build_details(&screen.run).to_plain_text());
        }
        Action::OpenSelection => open_selection(screen, context),
        Action::OpenEvents => open_events(screen, context),
        Action::JumpToEvent(seq) => show_evidence(screen, &Evidence::from_position(seq)),
        Action::ShowCause => show_cause(screen, context),
        Action::SearchAgain(direction) => start_search(screen, direction, context),
        Action::OpenPrompt(field) => open_prompt(screen, field, context),
        Action::SubmitPrompt(field, text) => submit_prompt(screen, field, text, context),
        Action::GoBack => go_back(screen, context),
        _ => {}
    }
}

fn handle_click(screen: &mut RunScreen, position: Position, context: &mut AppContext) {
    let tab_areas = &screen.layout.get_mut().tab_areas;
    if let Some(&(tab, _)) = tab_areas.iter().find(|(_, area)| area.contains(position)) {
        return screen.select_tab(tab);
    }
    let pane = &mut screen.panes[screen.active_tab];
    match pane.list.find_row_at(position).filter(|_| !screen.is_zoomed) {
        Some(row_index) if row_index == pane.list.selected_index() => {
            open_selection(screen, context);
        }
        Some(row_index) => pane.select_row(row_index, &mut screen.run),
        None => seek_to_pointer(screen, position),
    }
}

fn open_selection(screen: &mut RunScreen, context: &mut AppContext) {
    if !show_finding_content(screen, context) {
        open_events(screen, context);
    }
}

fn open_events(screen: &mut RunScreen, context: &mut AppContext) {
    let pane = &screen.panes[screen.active_tab];
    let evidence = pane.view.find_evidence(&screen.run, pane.list.selected_index());
    match (evidence, pane.find_selected_seq(&screen.run)) {
        (Some(evidence), _) => show_evidence(screen, &evidence),
        (None, Some(_)) if screen.active_tab.lists_events() => show_cause(screen, context),
        (None, Some(seq)) => show_evidence(screen, &Evidence::from_position(seq)),
        (None, None) => context.show_status("this row has no associated event"),
    }
}

/// Opens the Events tab on `evidence`, and pushes the current location onto the history.
fn show_evidence(screen: &mut RunScreen, evidence: &Evidence) {
    let playhead = &mut screen.run.playhead;
    let events_view = &mut screen.panes[Tab::Events].view;
    screen.history.push(HistoryEntry {
        tab: screen.active_tab,
        filter_text: events_view.filter_text().into(),
        seq: (!playhead.is_following()).then_some(playhead.seq),
    });
    // Some paths and call ids cannot be expressed as a filter. Show all events instead.
    if events_view.set_filter(&evidence.filter_text).is_err() {
        events_view.clear_filter();
    }
    playhead.jump_to(evidence.first_seq);
    screen.select_tab(Tab::Events);
}

/// Undoes the innermost of: a pending job, zoom, an evidence jump, a filter, and the screen itself.
fn go_back(screen: &mut RunScreen, context: &mut AppContext) {
    let view = &mut screen.panes[screen.active_tab].view;
    if screen.row_scan.is_some() || screen.dialog_job.is_some() || screen.rewind_job.is_some() {
        screen.rewind_job = None;
        screen.row_scan = None;
        screen.dialog_job = None;
        context.show_status("cancelled");
    } else if screen.is_zoomed {
        screen.is_zoomed = false;
    } else if let Some(HistoryEntry { tab, filter_text, seq }) = screen.history.pop() {
        // `set_filter` cannot fail, because the filter was active before.
        let _ = screen.panes[Tab::Events].view.set_filter(&filter_text);
        match seq {
            Some(seq) => screen.run.playhead.jump_to(seq),
            None => screen.run.follow_latest_event(),
        }
        screen.select_tab(tab);
    } else if !view.filter_text().is_empty() {
        view.clear_filter();
    } else {
        context.navigate(Navigation::Back);
    }
}

fn show_cause(screen: &mut RunScreen, context: &mut AppContext) {
    let pane = &screen.panes[screen.active_tab];
    let seq = pane.view.find_effect_seq(&screen.run, pane.list.selected_index());
    let event = seq.and_then(|seq| screen.run.read_event(seq));
    let Some(event) = event.filter(|event| event.process.is_some()) else {
        return context.show_status("this row has no associated process");
    };
    let follower = screen.run.follower().clone();
    context.show_status("finding the cause…");
    screen.dialog_job = Some(context.spawner.spawn_oneshot(move || {
        follower
            .with_analyzed_run(|run| build_cause_dialog(run, &event))
            .unwrap_or_else(|error| Dialog::from_error(format_error_chain(&error)))
    }));
}

fn open_prompt(screen: &mut RunScreen, field: PromptField, context: &mut AppContext) {
    let prompt = match field {
        PromptField::Filter => {
            if screen.active_tab != Tab::Network {
                screen.select_tab(Tab::Events);
            }
            Prompt::new(
                field,
                screen.panes[screen.active_tab].view.filter_text(),
                EventFilter::HELP,
            )
        }
        PromptField::Export => {
            let tab_name = screen.active_tab.name().to_lowercase();
            let file_name = format!("{}-{tab_name}.txt", screen.run.summary().label());
            Prompt::new(field, &file_name, EXPORT_HELP)
        }
        _ => Prompt::new(field, "", SEARCH_HELP),
    };
    context.dialog = Some(Dialog::Prompt(prompt));
}

fn submit_prompt(
    screen: &mut RunScreen,
    field: PromptField,
    text: String,
    context: &mut AppContext,
) {
    let (help_text, error_message) = match field {
        PromptField::Filter => {
            // A new filter invalidates the row indexes of a scan of this tab.
            screen.row_scan.take_if(|scan| scan.tab == screen.active_tab);
            let result = screen.panes[screen.active_tab].view.set_filter(&text);
            (EventFilter::HELP, result.err().map(|error| format_error_chain(&error)))
        }
        PromptField::Export => {
            let result = start_export(screen, &text, context);
            (EXPORT_HELP, result.err().map(|error| format_error_chain(&error)))
        }
        _ => {
            screen.search_text = text;
            return start_search(screen, Direction::Forward, context);
        }
    };
    if let Some(message) = error_message {
        let prompt = Prompt::new(field, &text, help_text).with_error(&message);
        context.dialog = Some(Dialog::Prompt(prompt));
    }
}

fn start_export(screen: &mut RunScreen, path: &str, context: &mut AppContext) -> io::Result<()> {
    let pane = &screen.panes[screen.active_tab];
    if pane.view.is_loading(&screen.run) {
        return Err(io::Error::other("this view is still loading; try again when it has finished"));
    }
    let mut file = create_export_file(path)?;
    if screen.active_tab == Tab::Terminal {
        file.write_all(pane.build_details(&screen.run).to_plain_text().as_bytes())?;
        file.flush()?;
        context.show_status(format!("wrote {path}"));
    } else {
        let row_count = pane.view.count_rows(&screen.run);
        screen.row_scan = Some(RowScan::new_export(screen.active_tab, file, row_count));
    }
    Ok(())
}

fn start_search(screen: &mut RunScreen, direction: Direction, context: &mut AppContext) {
    if screen.search_text.is_empty() {
        return context.show_status("press / to start a search");
    }
    if screen.row_scan.as_ref().is_some_and(RowScan::is_export) {
        return context.show_status("cannot search while an export is in progress");
    }
    let pane = &screen.panes[screen.active_tab];
    screen.row_scan = Some(RowScan::new_search(
        screen.active_tab,
        &screen.search_text,
        pane.list.selected_index(),
        pane.view.count_rows(&screen.run),
        direction,
    ));
}

/// Processes one batch of the search or export in progress.
pub fn advance_row_scan(screen: &mut RunScreen, context: &mut AppContext) {
    let Some(scan) = &mut screen.row_scan else { return };
    let pane = &mut screen.panes[scan.tab];
    match scan.process_batch(&*pane.view, &screen.run) {
        Ok(ScanOutcome::Pending) => return,
        Ok(ScanOutcome::Match(row_index)) => pane.select_row(row_index, &mut screen.run),
        Ok(ScanOutcome::Finished(message)) => context.show_status(message),
        Err(error) => context.show_error_chain(&error),
    }
    screen.row_scan = None;
}
