//! The actions that start a new run at the cursor: a shell, or a retry with a new instruction.

use alibi_view::TranscriptStep;

use super::inspection::explain_subject;
use super::state::RunScreen;
use super::tabs::RowSubject;
use crate::action::{Action, PromptField};
use crate::context::{AppContext, Navigation, ScreenRequest};
use crate::controller::{RewindRequest, RewindTarget};
use crate::jobs::take_job_result;
use crate::widgets::dialog::Dialog;
use crate::widgets::prompt::Prompt;

pub fn update(screen: &mut RunScreen, action: Action, context: &mut AppContext) {
    match action {
        _ if screen.run.is_live() => context.show_status("a run can be retried when it has ended"),
        Action::SubmitPrompt(_, instruction) if !instruction.trim().is_empty() => {
            if let Some(target) = screen.retry_target.take() {
                let request = RewindRequest { target, instruction: Some(instruction) };
                start_rewind_job(screen, request, context);
            }
        }
        Action::SubmitPrompt(..) => context.show_status("no instruction, so no retry"),
        _ => {
            let target = find_rewind_target(screen);
            let help_text = format!(
                "The agent's next instruction. A new run starts {target}, with the files and \
                 the conversation as they were then."
            );
            context.dialog = Some(Dialog::Prompt(Prompt::new(PromptField::Retry, "", &help_text)));
            screen.retry_target = Some(target);
        }
    }
}

pub fn open_shell_at_cursor(screen: &mut RunScreen, context: &mut AppContext) {
    let request = RewindRequest { target: find_rewind_target(screen), instruction: None };
    start_rewind_job(screen, request, context);
}

/// Returns the point just before the selected call, message or finding, or else the playhead.
fn find_rewind_target(screen: &RunScreen) -> RewindTarget {
    let (run, pane) = (&screen.run, &screen.panes[screen.active_tab]);
    let row_index = pane.list.selected_index();
    let Some(subject) = pane.view.find_subject(run, row_index) else {
        return RewindTarget::Event(run.playhead.seq);
    };
    let step = match subject {
        // A response has at most one message between its reasoning and its first call.
        RowSubject::Step(index) if run.analysis().steps[index].reasoning.is_some() => {
            run.analysis().steps[index + 1..].iter().take(2).find(|step| step.as_call().is_some())
        }
        _ => explain_subject(run, subject).step,
    };
    match step.and_then(TranscriptStep::as_call) {
        Some(call) => RewindTarget::Call(call.id.clone()),
        None => {
            let seq = step.map(|step| step.seq).or_else(|| pane.find_selected_seq(run));
            RewindTarget::Event(seq.map_or(run.playhead.seq, |seq| seq.saturating_sub(1)))
        }
    }
}

fn start_rewind_job(screen: &mut RunScreen, request: RewindRequest, context: &mut AppContext) {
    context.show_status(format!("preparing a run that starts {}…", request.target));
    let controller = context.controller.clone();
    let directory = screen.run.directory().clone();
    let load_source = move || controller.load_rewind_source(&directory, &request);
    screen.rewind_job = Some(context.spawner.spawn_oneshot(load_source));
}

/// Opens the launcher when the source of the new run has loaded.
pub fn poll_job(screen: &mut RunScreen, context: &mut AppContext) {
    let Some(result) = take_job_result(&mut screen.rewind_job) else { return };
    context.status_message = None;
    match result {
        Ok(source) => context.navigate(Navigation::Push(ScreenRequest::Rewind(source.into()))),
        Err(message) => context.show_error(message),
    }
}
