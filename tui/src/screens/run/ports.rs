//! Offers to publish the port that a live run listens on, and lists the published ports.

use alibi_schemas::{PortMapping, PortMappingError};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::state::RunScreen;
use crate::action::{Action, PromptField};
use crate::context::AppContext;
use crate::controller::ControllerCommand;
use crate::theme;
use crate::widgets::dialog::Dialog;
use crate::widgets::prompt::Prompt;
use crate::widgets::text::truncate_span;

const PROMPT_HELP: &str = "3000 publishes that port on this machine's loopback.\n\
                           8080:3000 publishes it as 8080, and 0:3000 as any free port.\n\
                           -8080 closes this machine's port 8080.";

pub fn update(screen: &RunScreen, action: Action, context: &mut AppContext) {
    let run = &screen.run;
    if !run.is_live() {
        return context.show_status("this run is not live");
    }
    match action {
        Action::PublishOfferedPort => match screen.offered_port.get() {
            Some(port) => {
                context.send_command(run.directory(), ControllerCommand::PublishOnAnyPort(port));
            }
            None => context.show_status("no unpublished port is listening; O enters a port"),
        },
        Action::SubmitPrompt(_, text) if text.trim().is_empty() => {}
        Action::SubmitPrompt(_, text) => match parse_port_command(text.trim()) {
            Ok(command) => context.send_command(run.directory(), command),
            Err(error) => {
                let prompt = build_prompt(screen, &text).with_error(&error.to_string());
                context.dialog = Some(Dialog::Prompt(prompt));
            }
        },
        _ => context.dialog = Some(Dialog::Prompt(build_prompt(screen, ""))),
    }
}

fn build_prompt(screen: &RunScreen, text: &str) -> Prompt {
    let mut help = PROMPT_HELP.to_owned();
    if let Some(published_ports) = format_published_ports(screen) {
        help = format!("{help}\nPublished: {published_ports}");
    }
    Prompt::new(PromptField::Port, text, &help)
}

fn parse_port_command(text: &str) -> Result<ControllerCommand, PortMappingError> {
    Ok(match text.strip_prefix('-') {
        Some(text) => ControllerCommand::UnpublishPort(text.parse::<PortMapping>()?.host_port),
        None => ControllerCommand::PublishPort(text.parse()?),
    })
}

fn format_published_ports(screen: &RunScreen) -> Option<String> {
    let index = screen.run.lock_index();
    let mappings = index.statistics.ports.list_published_ports().map(|mapping| mapping.to_string());
    mappings.reduce(|list, mapping| format!("{list}, {mapping}"))
}

/// Draws on the bottom border of `pane_area`. A line of its own would resize an attached terminal
/// whenever a server starts.
pub fn render_port_status(screen: &RunScreen, frame: &mut Frame<'_>, pane_area: Rect) {
    let is_live = screen.run.is_live();
    let offered_port = screen.run.lock_index().statistics.ports.find_unpublished_port();
    screen.offered_port.set(offered_port);
    if !is_live || pane_area.is_empty() {
        return;
    }
    let mut line = Line::default();
    if let Some(port) = offered_port {
        let keys = if screen.is_keyboard_attached() { "Ctrl-] o" } else { "o" };
        line.push_span(format!(" port {port} is listening: ").bold());
        line.push_span(keys.cyan().bold());
        line.push_span(" publishes it ".bold());
    }
    let max_width = usize::from(pane_area.width.saturating_sub(4));
    if let Some(published_ports) = format_published_ports(screen) {
        let span = Span::styled(format!(" {published_ports} "), theme::SUCCESS);
        line.push_span(truncate_span(span, max_width.saturating_sub(line.width())));
    }
    let width = line.width().min(max_width) as u16;
    let area = Rect::new(pane_area.x + 2, pane_area.bottom() - 1, width, 1);
    frame.buffer_mut().set_style(area, Style::reset());
    frame.render_widget(line, area);
}
