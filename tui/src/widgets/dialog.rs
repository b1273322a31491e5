//! Modal dialogs: help, errors, confirmations, menus and prompts.

use alibi_schemas::Verdict;
use crossterm::event::Event;
use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::text::Line;
use ratatui::widgets::Clear;

use super::approval_dialog::ApprovalDialog;
use super::chrome::{KeyHint, render_border, render_key_hints, split_title_and_body};
use super::detail::{DetailContent, DetailPane};
use super::list::ListState;
use super::prompt::Prompt;
use super::viewer::Viewer;
use crate::action::Action;
use crate::controller::ControllerCommand;
use crate::keymap::{self, KeyScope};
use crate::theme;

const MESSAGE_WIDTH: u16 = 72;
const MIN_MENU_WIDTH: u16 = 36;
/// A dialog that would leave fewer free columns than this takes the full width.
const MIN_TOTAL_MARGIN: u16 = 12;
/// Taller than any terminal. It bounds the work of measuring a dialog.
const MAX_LINE_COUNT: usize = 500;

/// A line of a menu, and the action that selecting it triggers.
pub type MenuItem = (Line<'static>, Action);

pub enum Dialog {
    /// Scrollable text. With a `confirm_action`, it is a yes/no question.
    Message {
        content: DetailContent,
        pane: DetailPane,
        confirm_action: Option<Action>,
    },
    Menu {
        title: &'static str,
        items: Vec<MenuItem>,
        list: ListState,
    },
    Prompt(Prompt),
    Viewer(Viewer),
    Approval(Box<ApprovalDialog>),
}

pub enum DialogOutcome {
    StillOpen,
    /// The dialog closed, optionally with an action for the screen below it.
    Closed(Option<Action>),
}

impl Dialog {
    fn from_content(content: DetailContent, confirm_action: Option<Action>) -> Self {
        Self::Message { content, pane: DetailPane::default(), confirm_action }
    }

    /// Creates the help dialog for `scope`.
    pub fn from_keymap(scope: KeyScope) -> Self {
        let mut help = DetailContent::new("Help");
        for (heading, bindings) in keymap::list_binding_groups(scope) {
            help.add_styled_field("", *heading, theme::ACCENT.bold());
            for (keys, description, _) in *bindings {
                help.add_field("", format!("  {keys:<18}{description}"));
            }
        }
        let mouse_help = "The mouse selects, scrolls and seeks. Hold Shift to select text.";
        help.add_styled_field("", mouse_help, theme::DIM);
        if scope != KeyScope::Launcher {
            help.add_styled_field("", "Verdicts", theme::ACCENT.bold());
            for verdict in Verdict::ALL {
                help.add_field(verdict.name(), verdict.description());
            }
        }
        Self::from_content(help, None)
    }

    pub fn from_error(message: String) -> Self {
        let mut content = DetailContent::new("Error");
        content.add_field("", message);
        Self::from_content(content, None)
    }

    /// Shows a command's output. With a `confirm_action`, it is a yes/no question.
    pub fn from_report(title: &str, report: &str, confirm_action: Option<Action>) -> Self {
        let mut content = DetailContent::new(title);
        content.add_field("", report);
        Self::from_content(content, confirm_action)
    }

    /// Creates a question that sends `command` if the user confirms it.
    pub fn confirm_command(title: &str, text: &str, command: ControllerCommand) -> Self {
        let mut content = DetailContent::new(title);
        content.add_field("", text);
        Self::from_content(content, Some(Action::SendCommand(command)))
    }

    pub fn confirm_kill(run_label: &str) -> Self {
        let text = "This kills all of the run's processes. Its results are kept, and its recording \
                    is sealed.";
        Self::confirm_command(&format!("Kill {run_label}?"), text, ControllerCommand::Kill)
    }

    pub fn handle_input(&mut self, event: &Event) -> DialogOutcome {
        let key_name = event.as_key_event().map_or_default(|key| keymap::format_key_name(&key));
        let action = keymap::find_action(event, KeyScope::Dialog);
        match (self, &*key_name, action) {
            (_, "Esc" | "^c", _) => return DialogOutcome::Closed(None),
            (Self::Approval(dialog), ..) => {
                if let Some(decision) = dialog.handle_input(event) {
                    let command = ControllerCommand::Decide(dialog.request_id.clone(), decision);
                    return DialogOutcome::Closed(Some(Action::SendCommand(command)));
                }
            }
            (Self::Viewer(_), "Backspace", _) => return DialogOutcome::Closed(None),
            (Self::Viewer(viewer), ..) => {
                if let Some(action) = viewer.handle_input(event) {
                    return DialogOutcome::Closed(Some(action));
                }
            }
            (Self::Prompt(prompt), "Enter", _) => {
                return DialogOutcome::Closed(Some(prompt.to_submit_action()));
            }
            (Self::Prompt(prompt), ..) => prompt.handle_input(event),
            (Self::Message { confirm_action, .. }, "y", _) => {
                return DialogOutcome::Closed(confirm_action.take());
            }
            (Self::Message { pane, .. }, _, Some(Action::MoveSelection(motion))) => {
                pane.apply_motion(motion);
            }
            (
                Self::Message { pane, .. },
                _,
                Some(Action::ScrollDetails(line_count) | Action::ScrollWheel(_, line_count)),
            ) => pane.scroll_by(line_count),
            (Self::Menu { items, list, .. }, _, Some(Action::MoveSelection(motion))) => {
                list.move_selection(motion, items.len());
            }
            (Self::Menu { items, list, .. }, _, Some(Action::OpenSelection)) => {
                return select_menu_item(items, Some(list.selected_index()));
            }
            (Self::Menu { items, list, .. }, _, Some(Action::Click(position))) => {
                return select_menu_item(items, list.find_row_at(position));
            }
            // Other non-key events, such as a resize, are ignored. Any other key dismisses it.
            (_, "", _) => {}
            _ => return DialogOutcome::Closed(None),
        }
        DialogOutcome::StillOpen
    }

    pub fn render(&self, frame: &mut Frame<'_>, body: Rect, footer: Rect) {
        let fit_width =
            |width: u16| if width + MIN_TOTAL_MARGIN > body.width { body.width } else { width };
        let center_area =
            |width, height| body.centered(Constraint::Length(width), Constraint::Length(height));
        match self {
            Self::Message { content, pane, confirm_action } => {
                let width = fit_width(MESSAGE_WIDTH);
                let area = center_area(width, content.measure_pane_height(width, MAX_LINE_COUNT));
                render_backdrop(frame, area);
                pane.render(frame, area, content);
                let hints: &[KeyHint] = match confirm_action {
                    Some(_) => &[("y", "yes"), ("n", "no")],
                    None => &[("↑↓", "scroll"), ("Esc", "close")],
                };
                render_key_hints(frame, footer, hints, &[]);
            }
            // It covers the title bar's row and the full width, which the sandbox's terminal pane
            // cannot, so the sandbox cannot draw a copy of it.
            Self::Approval(dialog) => {
                let height = dialog.content.measure_pane_height(body.width, MAX_LINE_COUNT);
                let area = Rect { height: height.min(body.height), ..body };
                render_backdrop(frame, area);
                dialog.render(frame, area, footer);
            }
            Self::Menu { title, items, list } => {
                let item_width = items.iter().map(|(line, _)| line.width()).max().unwrap_or(0);
                let width = fit_width((item_width as u16).max(MIN_MENU_WIDTH) + 4);
                let area = center_area(width, items.len().min(MAX_LINE_COUNT) as u16 + 2);
                render_backdrop(frame, area);
                let inner = render_border(frame, area, title, "");
                list.render(frame, inner, items.len(), |range| {
                    items[range].iter().map(|(line, _)| vec![line.clone()]).collect()
                });
                let hints = [("↑↓", "move"), ("Enter", "go to event"), ("Esc", "close")];
                render_key_hints(frame, footer, &hints, &[]);
            }
            // The title bar stays visible, so that the viewer cannot be taken for an approval.
            Self::Viewer(viewer) => {
                let [_, area] = split_title_and_body(body);
                frame.render_widget(Clear, area);
                viewer.render(frame, area, footer);
            }
            Self::Prompt(prompt) => {
                let help = prompt.help();
                let height = help.measure_pane_height(body.width, MAX_LINE_COUNT).min(body.height);
                let area = Rect { y: body.bottom() - height, height, ..body };
                render_backdrop(frame, area);
                DetailPane::default().render(frame, area, help);
                prompt.render_input(frame, footer);
            }
        }
    }
}

fn select_menu_item(items: &[MenuItem], index: Option<usize>) -> DialogOutcome {
    let item = index.and_then(|index| items.get(index));
    DialogOutcome::Closed(item.map(|(_, action)| action.clone()))
}

/// Dims everything above the footer, and clears `dialog_area`.
fn render_backdrop(frame: &mut Frame<'_>, dialog_area: Rect) {
    let buffer = frame.buffer_mut();
    let body = Rect { height: buffer.area.height.saturating_sub(1), ..buffer.area };
    buffer.set_style(body, theme::DIM.not_bold());
    frame.render_widget(Clear, dialog_area);
}
