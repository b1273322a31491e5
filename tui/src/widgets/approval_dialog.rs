//! The dialog that asks for a decision on a held request.

use std::time::{Duration, Instant, SystemTime};

use alibi_schemas::approval::ApprovalDecision;
use alibi_schemas::text::escape_control_characters;
use alibi_view::ApprovalPrompt;
use crossterm::event::Event;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::chrome::{KeyHint, render_key_hints};
use super::detail::{DetailContent, DetailPane};
use super::text::render_line;
use crate::action::Action;
use crate::keymap::{self, KeyScope};
use crate::theme;

/// The dialog accepts a decision only after it has been visible this long with no key pressed, so
/// that keys meant for another screen cannot decide a request.
pub const ARMING_DELAY: Duration = Duration::from_millis(700);
const KEY_HINTS: &[KeyHint] =
    &[("y", "approve once"), ("A", "always"), ("n", "deny"), ("↑↓", "scroll"), ("Esc", "later")];

pub struct ApprovalDialog {
    pub request_id: String,
    pub content: DetailContent,
    expires_at: alibi_schemas::Timestamp,
    pane: DetailPane,
    /// `None` until the first frame.
    armed_at: std::cell::Cell<Option<Instant>>,
}

impl ApprovalDialog {
    pub fn new(prompt: &ApprovalPrompt) -> Self {
        let mut content = DetailContent::new(format!("Approve request {}?", prompt.request.id));
        for (label, text) in prompt.list_fields() {
            let style = match label {
                "request" => theme::BOLD,
                "warning" | "push" => theme::WARNING,
                _ => theme::PLAIN,
            };
            content.add_styled_field(label, escape_control_characters(&text), style);
        }
        Self {
            request_id: prompt.request.id.clone(),
            content,
            expires_at: prompt.expires_at,
            pane: DetailPane::default(),
            armed_at: None.into(),
        }
    }

    fn is_armed(&self) -> bool {
        self.armed_at.get().is_some_and(|time| Instant::now() >= time)
    }

    /// Returns the user's decision, if `event` is one.
    pub fn handle_input(&mut self, event: &Event) -> Option<ApprovalDecision> {
        let key_name = event.as_key_event().map(|key| keymap::format_key_name(&key));
        match (key_name.as_deref(), keymap::find_action(event, KeyScope::Dialog)) {
            (Some(_), _) if !self.is_armed() => self.armed_at.set(None),
            (Some("y"), _) => return Some(ApprovalDecision::Approve),
            (Some("A"), _) => return Some(ApprovalDecision::ApproveAlways),
            (Some("n"), _) => return Some(ApprovalDecision::Deny),
            (_, Some(Action::MoveSelection(motion))) => self.pane.apply_motion(motion),
            (_, Some(Action::ScrollDetails(line_count) | Action::ScrollWheel(_, line_count))) => {
                self.pane.scroll_by(line_count);
            }
            // The user is typing text, whose next letter must not be taken for a decision.
            (Some(_), _) => self.armed_at.set(None),
            (None, _) => {}
        }
        None
    }

    pub fn render(&self, frame: &mut Frame<'_>, area: Rect, footer: Rect) {
        self.armed_at.update(|time| time.or(Some(Instant::now() + ARMING_DELAY)));
        self.pane.render(frame, area, &self.content);
        if self.is_armed() {
            render_key_hints(frame, footer, KEY_HINTS, &[]);
        } else {
            render_line(
                frame,
                footer,
                Span::styled(" keys are ignored for a moment…", theme::DIM).into(),
            );
        }
        let seconds = self.expires_at.duration_since(SystemTime::now().into()).as_secs();
        let countdown = Span::styled(format!(" denied in {seconds} s "), theme::WARNING);
        let bottom_edge = Rect {
            x: area.x + 2,
            y: area.bottom().saturating_sub(1),
            width: countdown.width() as u16,
            height: 1,
        };
        frame.render_widget(countdown, bottom_edge.intersection(area));
    }
}
