//! Gemini API contents, including the exit status that Gemini CLI writes into a function response.

use alibi_schemas::MessageRole;
use serde_json::Value;

use super::parse_role;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_list, as_str, extract_text, find_field, find_tag_content};

/// The labels of the optional lines after a command's output, in their order.
const TRAILER_LABELS: [&str; 4] =
    ["Exit Code:", "Signal:", "Background PIDs:", "Process Group PGID:"];
/// The keys of known parts that are neither a function call nor a function response.
const CONTENT_PART_KEYS: [&str; 4] = ["text", "thoughtSignature", "inlineData", "fileData"];

pub fn parse_content(content: &Value, builder: &mut TraceBuilder) {
    let role = content.get("role").map_or(MessageRole::User, parse_role);
    parse_message_text(&Value::Null, role, &content["parts"], builder);
    for part in as_list(&content["parts"]) {
        if let Some(call) = part.get("functionCall") {
            let call_id = builder.resolve_call_id(&call["id"]);
            builder.add_call(&call_id, as_str(&call["name"]), &call["args"]);
        } else if let Some(response) = part.get("functionResponse") {
            // A client can generate an id for the response to a call that had none.
            let call_id = match response["id"].as_str() {
                Some(call_id) if builder.find_call(call_id).is_some() => Some(call_id.into()),
                _ => builder.pop_pending_call_id(as_str(&response["name"])),
            };
            match call_id {
                Some(call_id) => {
                    parse_function_response(&call_id, &response["response"], false, builder);
                }
                None => {
                    builder.count_unknown_record("functionResponse with no call");
                    builder.trace.unread_call_count += 1;
                }
            }
        } else if CONTENT_PART_KEYS.iter().all(|key| part[key].is_null()) {
            let first_key = part.as_object().and_then(|fields| fields.keys().next());
            let part_type = first_key.map_or("empty", String::as_str);
            builder.count_unknown_record(&format!("{part_type} part"));
        }
    }
}

/// Adds the text of `parts` as a message. A user message with a `<state_snapshot>` summary is the
/// only indication of a compaction.
pub fn parse_message_text(
    record_id: &Value,
    role: MessageRole,
    parts: &Value,
    builder: &mut TraceBuilder,
) {
    builder.turns.add_blocks(parts);
    let text = extract_text(parts);
    let is_summary =
        role == MessageRole::User && find_tag_content(&text, "state_snapshot").is_some();
    if is_summary && builder.mark_seen(&text) {
        builder.add_compaction();
    }
    let role = if is_summary { MessageRole::System } else { role };
    builder.add_unique_message(record_id, role, &text);
}

pub fn parse_function_response(
    call_id: &str,
    response: &Value,
    is_error: bool,
    builder: &mut TraceBuilder,
) {
    let output = extract_text(find_field(response, &["output", "error", "content"]));
    if output.starts_with("<tool_output_masked>") {
        builder.trace.elided_call_ids.insert(call_id.into());
        return;
    }
    let is_error = is_error || !response["error"].is_null();
    // The shell tool reports success if it could start the command, whatever the exit code.
    let status = match builder.is_command_call(call_id).then(|| parse_trailer(&output)) {
        Some(Some(status)) => status,
        Some(None) if !is_error => CallStatus::UNKNOWN,
        _ => CallStatus::from_success(!is_error),
    };
    builder.add_result(call_id, status, output);
}

fn parse_trailer(output: &str) -> Option<CallStatus> {
    let mut lines = output.trim_end().lines().rev().peekable();
    // Qwen Code always writes the last label, and can append advice for the model.
    let last_label = TRAILER_LABELS[TRAILER_LABELS.len() - 1];
    if (output.starts_with("Directory: ") || output.starts_with("Command: "))
        && lines.clone().any(|line| line.starts_with(last_label))
    {
        while lines.next_if(|line| !line.starts_with(last_label)).is_some() {}
    }
    // The output and its trailer can be enclosed in an XML tag.
    lines.next_if(|line| line.starts_with("</"));
    let mut values = [None; TRAILER_LABELS.len()];
    for (label, value) in TRAILER_LABELS.iter().zip(&mut values).rev() {
        *value =
            lines.next_if(|line| line.starts_with(label)).map(|line| line[label.len()..].trim());
    }
    match values {
        [_, Some(signal), ..] if !matches!(signal, "0" | "(none)") => Some(CallStatus::UNKNOWN),
        [Some(exit_code), ..] => {
            Some(CallStatus::from_exit_code_prefix(exit_code).unwrap_or(CallStatus::UNKNOWN))
        }
        // Newer versions omit an exit code of 0.
        [None, .., process_group] => process_group.map(|_| CallStatus::from_success(true)),
    }
}
