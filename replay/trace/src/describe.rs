//! Transcript items as text. The caller escapes control characters before display.

use alibi_schemas::{ToolCall, ToolResult, TraceItem};

/// Returns a one-word label (the role or the tool name) and the text of `item`.
pub fn format_item(item: &TraceItem) -> (&str, String) {
    match item {
        TraceItem::Message(message) => (message.role.name(), message.text.to_string()),
        TraceItem::ToolCall(call) => (&call.tool, format_call_subject(call)),
        TraceItem::ToolResult(result) => {
            ("result", format!("{}: {}", format_call_outcome(result), result.output.trim_end()))
        }
        TraceItem::Compaction(_) => {
            ("compaction", "the conversation was replaced by a summary".into())
        }
    }
}

/// Returns the command of `call`, or else its terminal input, or else its paths and URLs.
pub fn format_call_subject(call: &ToolCall) -> String {
    match call.command.as_deref().or(call.typed_input.as_deref()) {
        Some(text) => text.into(),
        None => [&call.edits[..], &call.deletes, &call.reads, &call.fetches].concat().join(", "),
    }
}

/// Returns `exit CODE`, `success`, `error` or `no status`.
pub fn format_call_outcome(result: &ToolResult) -> String {
    match (result.exit_code, result.success) {
        (Some(exit_code), _) => format!("exit {exit_code}"),
        (None, Some(true)) => "success".into(),
        (None, Some(false)) => "error".into(),
        (None, None) => "no status".into(),
    }
}
