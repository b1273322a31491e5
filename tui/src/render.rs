//! Draws one frame from the state.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Color;

use crate::screens::run;
use crate::state::{Screen, State};
use crate::widgets::chrome::{self, KeyHint};
use crate::widgets::text;

const GLOBAL_HINTS: &[KeyHint] = &[("?", "help"), ("q", "quit")];

pub fn render(state: &State, frame: &mut Frame<'_>) {
    let context = &state.context;
    let [body, footer] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
    match &state.screen {
        Screen::RunList(screen) => screen.render(frame, body, context),
        Screen::Launcher(screen) => screen.render(frame, body),
        Screen::Chain(screen) => screen.render(frame, body),
        Screen::Comparison(screen) => screen.render(frame, body),
        Screen::Run(screen) => run::render(screen, frame, body),
    }

    if let Some(dialog) = &context.dialog {
        dialog.render(frame, body, footer);
    } else if let Some(message) = &context.status_message {
        text::render_line(frame, footer, message.clone());
    } else {
        let (hints, pinned_hints) = list_key_hints(&state.screen);
        chrome::render_key_hints(frame, footer, &hints, pinned_hints);
    }

    if !state.has_color {
        for cell in &mut frame.buffer_mut().content {
            cell.set_fg(Color::Reset).set_bg(Color::Reset);
        }
    }
}

/// Returns the screen's hints in priority order, and the hints that are always shown.
fn list_key_hints(screen: &Screen) -> (Vec<KeyHint>, &'static [KeyHint]) {
    match screen {
        Screen::RunList(screen) => (screen.list_key_hints(), GLOBAL_HINTS),
        Screen::Launcher(screen) => (screen.list_key_hints(), GLOBAL_HINTS),
        Screen::Chain(screen) => (screen.list_key_hints(), GLOBAL_HINTS),
        Screen::Comparison(screen) => (screen.list_key_hints(), GLOBAL_HINTS),
        // `?` and `q` go to the sandbox while the keyboard is attached.
        Screen::Run(screen) if screen.is_keyboard_attached() => (run::list_key_hints(screen), &[]),
        Screen::Run(screen) => (run::list_key_hints(screen), GLOBAL_HINTS),
    }
}
