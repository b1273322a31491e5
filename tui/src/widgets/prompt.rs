//! A single-line text editor with a help pane.

use alibi_schemas::text::escape_control_characters;
use crossterm::event::Event;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use tui_input::backend::crossterm::to_input_request;
use tui_input::{Input, InputRequest};

use super::detail::DetailContent;
use super::text::escape_span;
use crate::action::{Action, PromptField};
use crate::keymap::format_key_name;
use crate::theme;

const PROMPT_PREFIX: &str = " > ";

pub struct Prompt {
    field: PromptField,
    input: Input,
    help: DetailContent,
}

impl Prompt {
    pub fn new(field: PromptField, initial_text: &str, help_text: &str) -> Self {
        let mut help = DetailContent::new(<&str>::from(field));
        help.add_fields("", help_text.lines());
        Self { field, input: initial_text.into(), help }
    }

    /// Adds the reason why the previous submission was rejected.
    pub fn with_error(mut self, message: &str) -> Self {
        self.help.add_styled_field("", format!("! {message}"), theme::ERROR);
        self
    }

    pub fn help(&self) -> &DetailContent {
        &self.help
    }

    pub fn to_submit_action(&self) -> Action {
        Action::SubmitPrompt(self.field, self.input.value().into())
    }

    pub fn handle_input(&mut self, event: &Event) {
        let key_name = event.as_key_event().map_or_default(|key| format_key_name(&key));
        match (event, &*key_name) {
            (Event::Paste(text), _) => {
                for character in text.trim_end_matches(['\r', '\n']).chars() {
                    self.input.handle(InputRequest::InsertChar(character));
                }
            }
            // Ctrl-U and Ctrl-W behave as in a shell. tui-input's defaults delete the entire line,
            // and stop at the punctuation inside a path or a filter term.
            (_, "^u") => {
                self.input.handle(InputRequest::DeleteFromStart);
            }
            (_, "^w") => {
                self.delete_backward_while(char::is_whitespace);
                self.delete_backward_while(|character| character != ' ');
            }
            _ => {
                if let Some(request) = to_input_request(event) {
                    self.input.handle(request);
                }
            }
        }
    }

    fn delete_backward_while(&mut self, predicate: impl Fn(char) -> bool) {
        while self.split_at_cursor().0.ends_with(&predicate) {
            self.input.handle(InputRequest::DeletePrevChar);
        }
    }

    fn split_at_cursor(&self) -> (&str, &str) {
        let text = self.input.value();
        let cursor = text.char_indices().nth(self.input.cursor());
        text.split_at(cursor.map_or(text.len(), |(offset, _)| offset))
    }

    /// Renders the input line, scrolled so that the cursor is visible. `Input::visual_scroll` does
    /// not apply, because escaping changes the text's width.
    pub fn render_input(&self, frame: &mut Frame<'_>, area: Rect) {
        let (before_cursor, after_cursor) = self.split_at_cursor();
        let escaped_text = escape_control_characters(before_cursor);
        let mut visible_text = &*escaped_text;
        while Span::raw(visible_text).width() + PROMPT_PREFIX.len() >= area.width.into()
            && !visible_text.is_empty()
        {
            visible_text =
                &visible_text[visible_text.ceil_char_boundary(visible_text.len() / 8 + 1)..];
        }
        let line = Line::from(vec![PROMPT_PREFIX.cyan().bold(), visible_text.into()]);
        frame.set_cursor_position((area.x + line.width() as u16, area.y));
        frame.render_widget(line + escape_span(after_cursor), area);
    }
}

#[cfg(test)]
mod tests {
    use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

    use super::*;

    #[test]
    fn editing_keys_behave_as_in_a_shell() {
        let control_key =
            |character| Event::Key(KeyEvent::new(KeyCode::Char(character), KeyModifiers::CONTROL));
        let left_key = Event::Key(KeyCode::Left.into());
        for (events, expected) in [
            (vec![control_key('w')], "kind:exec "),
            (vec![control_key('w'), control_key('w')], ""),
            (vec![left_key.clone(), control_key('u')], "本"),
            (vec![left_key, Event::Paste("x\r\n".into())], "kind:exec path:/a/日x本"),
            (vec![control_key('a'), Event::Key(KeyCode::Delete.into())], "ind:exec path:/a/日本"),
        ] {
            let mut prompt = Prompt::new(PromptField::Filter, "kind:exec path:/a/日本", "");
            for event in &events {
                prompt.handle_input(event);
            }
            assert_eq!(prompt.input.value(), expected);
        }
    }
}
