//! The actions that control a live run: typing, pausing, killing and adding network rules.

use crossterm::event::Event;

use super::key_encoding::{DETACH_KEY, ESCAPE_KEY, encode_input};
use super::state::{KeyboardAttachment, RunScreen};
use crate::action::Action;
use crate::context::AppContext;
use crate::controller::ControllerCommand;
use crate::tab::Tab;
use crate::widgets::chrome::KeyHint;
use crate::widgets::dialog::Dialog;

const RULE_WARNING: &str = "The sandbox chose this host and path, and could send any data that it \
                            can read there. The rule applies until this run ends, and is signed \
                            and recorded.";

pub fn update(screen: &mut RunScreen, action: Action, context: &mut AppContext) {
    let run = &screen.run;
    if !run.is_live() {
        return context.show_status("this run is not live");
    }
    match action {
        Action::TogglePause => {
            let command =
                if run.is_paused() { ControllerCommand::Resume } else { ControllerCommand::Pause };
            context.send_command(run.directory(), command);
        }
        Action::ConfirmKill => context.dialog = Some(Dialog::confirm_kill(run.summary().label())),
        Action::SendCommand(command) => context.send_command(run.directory(), command),
        Action::SuggestRule => suggest_rule(screen, context),
        Action::AttachKeyboard if !screen.has_terminal() => {
            context.show_status("this run has no terminal: its standard input is a pipe");
        }
        Action::AttachKeyboard => {
            screen.attachment = Some(KeyboardAttachment::default());
            screen.run.follow_latest_event();
            screen.select_tab(Tab::Terminal);
        }
        _ => {}
    }
}

/// Prompts the user to confirm the rule that would allow the selected request.
fn suggest_rule(screen: &mut RunScreen, context: &mut AppContext) {
    let selected_seq = screen.panes[screen.active_tab].find_selected_seq(&screen.run);
    let Some(seq) = selected_seq.filter(|_| screen.active_tab.lists_events()) else {
        screen.select_tab(Tab::Network);
        return context.show_status("select a denied request, and press a again");
    };
    let controller = context.controller.clone();
    let directory = screen.run.directory().clone();
    let build_dialog = move || match controller.suggest_rule(&directory, seq) {
        Ok(rule) => {
            let text = format!("{rule}\n\n{RULE_WARNING}");
            Dialog::confirm_command("Add this rule?", &text, ControllerCommand::AddRule(rule))
        }
        Err(message) => Dialog::from_error(message),
    };
    screen.dialog_job = Some(context.spawner.spawn_oneshot(build_dialog));
}

/// Sends `event` to the sandbox's terminal, or detaches the keyboard if it is Ctrl-].
pub fn forward_input(screen: &mut RunScreen, event: &Event, context: &mut AppContext) {
    let bytes = encode_input(event, screen.run.lock_index().terminal_history.latest_screen());
    // The keyboard stays attached after the run ends, so that keys meant for the sandbox do not
    // trigger TUI actions.
    let is_live = screen.run.is_live();
    if bytes == DETACH_KEY || !is_live && bytes == ESCAPE_KEY {
        let attachment = screen.attachment.take();
        context.status_message = attachment.and_then(|attachment| attachment.deferred_message);
    } else if is_live && let Some(attachment) = &mut screen.attachment {
        attachment.pending_input.extend(bytes);
        sync_attached_terminal(screen, context);
    }
}

/// Resizes the sandbox's terminal to fit this viewer, and sends it the pending keys.
pub fn sync_attached_terminal(screen: &mut RunScreen, context: &AppContext) {
    if let Some(size) = screen.find_pending_resize()
        && let Some(attachment) = &mut screen.attachment
    {
        attachment.terminal_size = Some(size);
        context.send_command(screen.run.directory(), ControllerCommand::Resize(size));
    }
    if screen.has_terminal()
        && let Some(attachment) = &mut screen.attachment
        && !attachment.pending_input.is_empty()
    {
        let bytes = std::mem::take(&mut attachment.pending_input);
        context.send_command(screen.run.directory(), ControllerCommand::SendInput(bytes));
    }
}

pub fn list_key_hints(screen: &RunScreen) -> Vec<KeyHint> {
    let mut hints = Vec::new();
    if !screen.run.is_live() {
        // An interactive session ends on this view.
        if screen.active_tab == Tab::Terminal {
            hints.extend([("A", "apply"), ("C", "continue")]);
        }
        return hints;
    }
    if screen.run.held_request_count() > 0 {
        hints.push(("w", "decide the waiting request"));
    }
    if screen.active_tab == Tab::Network {
        hints.push(("a", "allow"));
    }
    if screen.has_terminal() {
        hints.push(("i", "type"));
    }
    hints.push(("p", if screen.run.is_paused() { "resume" } else { "pause" }));
    hints.push(("x", "kill"));
    hints.extend([("A", "apply"), ("S", "sync"), ("!", "shell")]);
    hints
}
