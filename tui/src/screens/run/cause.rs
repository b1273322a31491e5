//! The menu that shows what caused an event: the tool call, each program, and the event itself.

use alibi_schemas::{Event, EventKind, EventSource, TraceItem};
use alibi_view::{AnalyzedRun, describe};
use ratatui::text::{Line, Span};

use crate::action::Action;
use crate::theme;
use crate::widgets::dialog::{Dialog, MenuItem};
use crate::widgets::list::ListState;
use crate::widgets::text::{escape_span, format_cell};

const MAX_INDENT_DEPTH: usize = 12;
const LABEL_WIDTH: usize = 11;

pub fn build_cause_dialog(run: &AnalyzedRun, event: &Event) -> Dialog {
    // The process model contains only the sandbox's processes.
    let exec_chain = match event.source {
        EventSource::Host => Vec::new(),
        _ => run.analysis.model.list_exec_chain(event),
    };
    let is_event_in_chain = matches!(event.kind, EventKind::Exec(_)) && !exec_chain.is_empty();
    let mut entries: Vec<_> = exec_chain
        .into_iter()
        .map(|(seq, pid, command)| (seq, format!("pid {pid}"), command))
        .collect();
    if !is_event_in_chain {
        let label = describe::format_event_label(event).into();
        entries.push((event.seq, label, describe::format_event_detail(&event.kind)));
    }

    let mut items = vec![build_tool_call_item(run, event)];
    for (depth, (seq, label, text)) in entries.into_iter().enumerate() {
        let branch = match depth {
            0 => String::new(),
            _ => format!("{}└ ", "  ".repeat((depth - 1).min(MAX_INDENT_DEPTH))),
        };
        let spans =
            vec![format_label(&label), Span::styled(branch, theme::DIM), escape_span(&text)];
        items.push((Line::from(spans), Action::JumpToEvent(seq)));
    }
    Dialog::Menu { title: "Cause of this event", items, list: ListState::default() }
}

fn build_tool_call_item(run: &AnalyzedRun, event: &Event) -> MenuItem {
    let call_id = run.diff.find_call_id(&run.analysis.model, event);
    let call = run.transcript.entries.iter().find_map(|entry| match &entry.item {
        TraceItem::ToolCall(call) if Some(&*call.id) == call_id => Some((entry.seq, call)),
        _ => None,
    });
    let description = match call {
        Some((_, call)) => {
            let subject = describe::format_call_subject(call);
            escape_span(&format!("{}: {subject}", call.tool)).style(theme::ACCENT)
        }
        None => Span::styled("none: no tool call explains this", theme::WARNING),
    };
    let seq = call.and_then(|(seq, _)| seq).unwrap_or(event.seq);
    (Line::from(vec![format_label("tool call"), description]), Action::JumpToEvent(seq))
}

fn format_label(label: &str) -> Span<'static> {
    format_cell(label, LABEL_WIDTH).style(theme::DIM)
}
