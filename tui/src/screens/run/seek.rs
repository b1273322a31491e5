//! The actions that move the playhead.

use std::time::Duration;

use alibi_schemas::{Severity, Timestamp, TraceItem};
use alibi_view::{TranscriptStep, describe, list_serious_findings};
use ratatui::layout::Position;

use super::state::RunScreen;
use super::tabs::format_finding_line;
use crate::action::{Action, Direction, PromptField, StepUnit};
use crate::context::AppContext;
use crate::tab::Tab;
use crate::widgets::dialog::Dialog;
use crate::widgets::prompt::Prompt;

const SEEK_HELP: &str = "An event number, such as 120, or a time, such as 1:30, 90s or 50%";

enum SeekTarget {
    Event(u64),
    /// The time since the run started.
    Elapsed(Duration),
}

pub fn update(screen: &mut RunScreen, action: Action, context: &mut AppContext) {
    let is_live = screen.run.is_live();
    let playhead = &mut screen.run.playhead;
    match action {
        Action::TogglePlayback if is_live || !playhead.is_following() => playhead.toggle_playback(),
        Action::TogglePlayback | Action::ReplayFromStart => {
            playhead.jump_to(0);
            playhead.toggle_playback();
        }
        Action::ChangeSpeed(exponent_delta) => playhead.change_speed(exponent_delta),
        Action::ToggleSkipIdle => {
            playhead.skips_idle = !playhead.skips_idle;
            context.show_status(if playhead.skips_idle {
                "idle periods are shortened to 1 second"
            } else {
                "idle periods are played in full"
            });
        }
        Action::Drag(position) => seek_to_pointer(screen, position),
        Action::Step(unit, direction) => step_playhead(screen, unit, direction, context),
        Action::OpenPrompt(field) => {
            context.dialog = Some(Dialog::Prompt(Prompt::new(field, "", SEEK_HELP)));
        }
        Action::SubmitPrompt(_, text) => seek_to_target(screen, &text, context),
        _ => {}
    }
}

/// Seeks to the time under `position`, if it is on the timeline.
pub fn seek_to_pointer(screen: &mut RunScreen, position: Position) {
    if let Some(time) = screen.layout.get_mut().time_scale.find_time_at(position) {
        screen.run.seek_to_time(time);
    }
}

fn seek_to_target(screen: &mut RunScreen, text: &str, context: &mut AppContext) {
    let run = &mut screen.run;
    match parse_seek_target(text.trim(), run.duration()) {
        Some(SeekTarget::Event(seq)) => run.playhead.jump_to(seq.min(run.event_count() - 1)),
        Some(SeekTarget::Elapsed(elapsed)) => {
            run.seek_to_time(run.start_time().saturating_add(elapsed));
        }
        None => {
            let prompt = Prompt::new(PromptField::Seek, text, SEEK_HELP)
                .with_error("invalid event number or time");
            context.dialog = Some(Dialog::Prompt(prompt));
        }
    }
}

/// Parses an event number (`120`) or a time since the start (`1:30`, `90s`, `50%`).
fn parse_seek_target(text: &str, run_duration: Duration) -> Option<SeekTarget> {
    let parse_number = |text: &str| text.trim().parse::<f64>().ok();
    let seconds = if let Some(percent) = text.strip_suffix('%') {
        run_duration.as_secs_f64() * parse_number(percent)? / 100.0
    } else if text.contains([':', 's']) {
        let mut components = text.trim_end_matches('s').split(':');
        components
            .try_fold(0.0, |total, component| Some(total * 60.0 + parse_number(component)?))?
    } else {
        return text.parse().ok().map(SeekTarget::Event);
    };
    Duration::try_from_secs_f64(seconds).ok().map(SeekTarget::Elapsed)
}

fn step_playhead(
    screen: &mut RunScreen,
    unit: StepUnit,
    direction: Direction,
    context: &mut AppContext,
) {
    let run = &mut screen.run;
    match unit {
        StepUnit::TimelineColumn => {
            let column_duration = screen.layout.get_mut().time_scale.column_duration();
            let column_nanos = column_duration.as_nanos().max(1) as i64;
            let delta_nanos = match direction {
                Direction::Forward => column_nanos,
                Direction::Backward => -column_nanos,
            };
            run.seek_to_time(Timestamp(run.compute_playhead_time().0.saturating_add(delta_nanos)));
        }
        StepUnit::Event => {
            let seq = match direction {
                Direction::Forward => (run.playhead.seq + 1).min(run.event_count() - 1),
                Direction::Backward => run.playhead.seq.saturating_sub(1),
            };
            run.playhead.jump_to(seq);
        }
        // Several Story rows can share one `seq`, so this tab steps by row.
        StepUnit::ToolCall | StepUnit::Finding if screen.active_tab == Tab::Story => {
            step_story_row(screen, unit, direction, context);
        }
        StepUnit::ToolCall => step_to_tool_call(screen, direction, context),
        StepUnit::Finding => step_to_finding(screen, direction, context),
    }
}

fn step_story_row(
    screen: &mut RunScreen,
    unit: StepUnit,
    direction: Direction,
    context: &mut AppContext,
) {
    let analysis = screen.run.analysis();
    let is_candidate = |step: &TranscriptStep| match unit {
        StepUnit::ToolCall => matches!(step.item, Some(TraceItem::ToolCall(_))),
        _ => (step.finding_indexes.first())
            .is_some_and(|index| analysis.report.findings[*index].severity >= Severity::Medium),
    };
    let candidates = analysis.steps.iter().enumerate().filter(|(_, step)| is_candidate(step));
    let pane = &mut screen.panes[Tab::Story];
    match find_adjacent(candidates, pane.list.selected_index(), direction) {
        Some((row_index, _)) => pane.select_row(row_index, &mut screen.run),
        None if unit == StepUnit::ToolCall => context.show_status("this run has no tool calls"),
        None => context.show_status("this run has no medium or high findings"),
    }
}

fn step_to_tool_call(screen: &mut RunScreen, direction: Direction, context: &mut AppContext) {
    let run = &mut screen.run;
    let calls = run.analysis().steps.iter().filter_map(|step| match &step.item {
        Some(item @ TraceItem::ToolCall(_)) => Some((step.seq, item)),
        _ => None,
    });
    let Some((seq, item)) = find_adjacent(calls, run.playhead.seq, direction) else {
        return context.show_status("this run has no tool calls");
    };
    let (tool_name, subject) = describe::format_item(item);
    context.show_status(format!("{tool_name}: {subject}"));
    run.playhead.jump_to(seq);
}

fn step_to_finding(screen: &mut RunScreen, direction: Direction, context: &mut AppContext) {
    let run = &mut screen.run;
    let findings = list_serious_findings(&run.analysis().report)
        .filter_map(|finding| Some((*finding.events.first()?, finding)));
    let Some((seq, finding)) = find_adjacent(findings, run.playhead.seq, direction) else {
        return context.show_status("this run has no medium or high findings");
    };
    context.status_message = Some(format_finding_line(finding));
    run.playhead.jump_to(seq);
}

/// Returns the candidate whose key is next after `current_key` in `direction`, wrapping around.
fn find_adjacent<K: Ord + Copy, T>(
    candidates: impl Iterator<Item = (K, T)>,
    current_key: K,
    direction: Direction,
) -> Option<(K, T)> {
    match direction {
        Direction::Forward => candidates.min_by_key(|(key, _)| (*key <= current_key, *key)),
        Direction::Backward => candidates.max_by_key(|(key, _)| (*key < current_key, *key)),
    }
}
