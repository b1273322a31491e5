//! The entry points that change the state: input, actions, and background results.

use crossterm::event::{Event, KeyEventKind};

use crate::action::Action;
use crate::context::{Navigation, ScreenRequest};
use crate::keymap;
use crate::screens::run;
use crate::state::{Screen, State};
use crate::widgets::dialog::{Dialog, DialogOutcome};

/// Routes `event` to the open dialog, the attached sandbox terminal or the keymap, in that order.
pub fn handle_input(state: &mut State, event: &Event) {
    if let Event::Key(key) = event {
        if key.kind == KeyEventKind::Release {
            return;
        }
        state.context.status_message = None;
    }
    if let Some(dialog) = &mut state.context.dialog {
        if let DialogOutcome::Closed(action) = dialog.handle_input(event) {
            state.context.dialog = None;
            if let Some(action) = action {
                update(state, action);
            }
        }
    } else if let Screen::Run(screen) = &mut state.screen
        && screen.is_keyboard_attached()
    {
        run::forward_input(screen, event, &mut state.context);
    } else if let Some(action) = keymap::find_action(event, state.screen.key_scope()) {
        update(state, action);
    }
}

/// Applies `action` to the current screen.
pub fn update(state: &mut State, action: Action) {
    let context = &mut state.context;
    match (action, &mut state.screen) {
        (Action::Quit, _) => state.should_quit = true,
        (Action::CopyText(text), _) => context.copy_to_clipboard(text),
        (Action::ShowHelp, screen) => {
            context.dialog = Some(Dialog::from_keymap(screen.key_scope()))
        }
        (action, Screen::RunList(screen)) => screen.update(action, context),
        (action, Screen::Launcher(screen)) => screen.update(action, context),
        (action, Screen::Chain(screen)) => screen.update(action, context),
        (action, Screen::Comparison(screen)) => screen.update(action, context),
        (action, Screen::Run(screen)) => run::update(screen, action, context),
    }
    apply_navigation(state);
}

/// Applies the results of background jobs and advances timers. Returns whether a redraw is needed
/// even though no `LoopEvent` arrived, as during playback.
pub fn poll_background(state: &mut State) -> bool {
    let context = &mut state.context;
    context.poll_jobs();
    let mut needs_redraw = false;
    match &mut state.screen {
        Screen::RunList(screen) => screen.poll_jobs(context),
        Screen::Launcher(screen) => screen.poll_jobs(context),
        Screen::Chain(screen) => screen.poll_jobs(context),
        Screen::Comparison(screen) => screen.poll_jobs(context),
        Screen::Run(screen) => needs_redraw = run::poll_jobs(screen, context),
    }
    apply_navigation(state);
    needs_redraw
}

fn apply_navigation(state: &mut State) {
    let Some(navigation) = state.context.pending_navigation.take() else { return };
    if let Err(error) = navigate(state, navigation) {
        state.context.show_error_chain(&error);
    }
}

fn navigate(state: &mut State, navigation: Navigation) -> alibi_view::Result<()> {
    match navigation {
        Navigation::Push(request) => {
            let screen = Screen::open(request, &state.context)?;
            state.back_stack.push(std::mem::replace(&mut state.screen, screen));
        }
        Navigation::Replace(request) => state.screen = Screen::open(request, &state.context)?,
        Navigation::Back => {
            state.screen = match state.back_stack.pop() {
                Some(screen) => screen,
                None => Screen::open(ScreenRequest::RunList, &state.context)?,
            };
        }
    }
    Ok(())
}
