//! A full-screen text about the selected row: a diff, a request body, or an explanation.

use crossterm::event::Event;
use ratatui::Frame;
use ratatui::layout::Rect;

use super::chrome::{KeyHint, render_key_hints};
use super::detail::{DetailContent, DetailPane};
use crate::action::{Action, PromptField};
use crate::controller::WorkspaceCommand;
use crate::keymap::{self, KeyScope};

/// The keys that close the viewer, and act on the row below it.
const ROW_HINTS: [KeyHint; 6] = [
    ("↑↓", "scroll"),
    ("W", "why"),
    ("U", "uploads"),
    ("Enter", "evidence"),
    ("R", "retry"),
    ("y", "copy"),
];

pub struct Viewer {
    content: DetailContent,
    pane: DetailPane,
    /// The key that opened the viewer. The footer omits it.
    own_key: &'static str,
    enter_action: Action,
}

impl Viewer {
    pub fn new(content: DetailContent, own_key: &'static str, enter_action: Action) -> Self {
        Self { content, pane: DetailPane::default(), own_key, enter_action }
    }

    /// Returns an action for the screen below, if `event` closes the viewer with one.
    pub fn handle_input(&mut self, event: &Event) -> Option<Action> {
        match keymap::find_action(event, KeyScope::Run)? {
            Action::MoveSelection(motion) => self.pane.apply_motion(motion),
            Action::ScrollDetails(line_count) | Action::ScrollWheel(_, line_count) => {
                self.pane.scroll_by(line_count);
            }
            Action::OpenSelection => return Some(self.enter_action.clone()),
            Action::CopyDetails => return Some(Action::CopyText(self.content.to_plain_text())),
            action @ (Action::ShowExplanation
            | Action::ShowUploads
            | Action::ShowCause
            | Action::ShowHelp
            | Action::SelectTab(_)
            | Action::OpenPrompt(PromptField::Retry)
            | Action::RunWorkspaceCommand(WorkspaceCommand::Shell)
            | Action::Quit) => return Some(action),
            _ => {}
        }
        None
    }

    pub fn render(&self, frame: &mut Frame<'_>, area: Rect, footer: Rect) {
        self.pane.render(frame, area, &self.content);
        let mut hints = ROW_HINTS.to_vec();
        hints.retain(|(key, _)| *key != self.own_key);
        render_key_hints(frame, footer, &hints, &[("Esc", "back")]);
    }
}
