//! Pi session files, and the output of `pi --mode json`, whose events contain the same messages.

use alibi_schemas::MessageRole;
use serde_json::{Value, json};

use super::FormatParser;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_list, as_str, extract_text, parse_directory, parse_timestamp};
use crate::model_api::chat::{MessageEnvelope, parse_blocks};
use crate::model_api::parse_role;

/// Session entries with no message.
const METADATA_ENTRY_TYPES: [&str; 8] = [
    "branch_summary",
    "context_edit",
    "custom",
    "label",
    "model_change",
    "session_info",
    "thinking_level_change",
    "usage",
];
/// Prefixes of the events whose content is repeated by a `message_end` event.
const PROGRESS_EVENT_PREFIXES: [&str; 9] = [
    "agent_",
    "auto_",
    "compaction_",
    "message_start",
    "message_update",
    "queue_",
    "tool_execution_",
    "turn_end",
    "turn_start",
];

#[derive(Default)]
pub struct PiParser {
    has_recognised_record: bool,
    cwd: Option<String>,
}

impl FormatParser for PiParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        let is_pi = self.has_recognised_record;
        builder.context.cwd.clone_from(&self.cwd);
        builder.context.time = parse_timestamp(&record["timestamp"]);
        match as_str(&record["type"]) {
            "session" if record["id"].is_string() && record["cwd"].is_string() => {
                self.cwd = parse_directory(&record["cwd"]);
            }
            "message" | "message_end"
                if record["message"].is_object()
                    && (is_pi || is_pi_message(&record["message"])) =>
            {
                parse_message(&record["message"], &record["id"], builder);
            }
            "compaction" if record["firstKeptEntryId"].is_string() || is_pi => {
                builder.add_compaction();
            }
            "custom_message" if record["customType"].is_string() => {
                builder.add_message(MessageRole::System, &extract_text(&record["content"]));
            }
            entry_type if is_pi && METADATA_ENTRY_TYPES.contains(&entry_type) => {}
            event_type
                if is_pi
                    && PROGRESS_EVENT_PREFIXES.iter().any(|name| event_type.starts_with(name)) =>
            {
                builder.context.has_only_copies = true;
            }
            // An element of the `messages` array with which `agent_end` repeats the conversation.
            "" if is_pi && record["role"].is_string() && record["timestamp"].is_number() => {}
            _ => return false,
        }
        self.has_recognised_record = true;
        true
    }
}

/// Distinguishes `message` from Droid's, which has the same envelope, in a file with no header.
fn is_pi_message(message: &Value) -> bool {
    message["timestamp"].is_number()
        || matches!(as_str(&message["role"]), "toolResult" | "bashExecution")
        || as_list(&message["content"]).iter().any(|block| block["type"] == "toolCall")
}

fn parse_message(message: &Value, entry_id: &Value, builder: &mut TraceBuilder) {
    builder.context.time = builder.context.time.or_else(|| parse_timestamp(&message["timestamp"]));
    match as_str(&message["role"]) {
        "toolResult" => parse_result(message, builder),
        // A command that the user entered.
        "bashExecution" => {
            let call_id = builder.resolve_call_id(entry_id);
            builder.add_call(&call_id, "bash", &json!({"command": message["command"]}));
            let status = CallStatus::from_exit_code_field(&message["exitCode"]);
            let output = extract_text(&message["output"]);
            builder.add_result(&call_id, status.unwrap_or(CallStatus::UNKNOWN), output);
        }
        _ => {
            let role = parse_role(&message["role"]);
            let envelope = MessageEnvelope { role, record_id: entry_id, is_status_unknown: false };
            if role == MessageRole::Assistant {
                builder.turns.select_turn(entry_id);
            }
            for block in as_list(&message["content"]) {
                if block["type"] == "toolCall"
                    && let Some(tool) = block["name"].as_str()
                {
                    let stored_id = builder.resolve_call_id(&block["id"]);
                    builder.add_call(strip_item_id(&stored_id), tool, &block["arguments"]);
                } else {
                    parse_blocks(block, &envelope, builder);
                }
            }
            builder.turns.add_usage(&message["usage"]);
        }
    }
}

/// With the Responses API, Pi stores `CALL_ID|ITEM_ID`. Model traffic is matched by the call id.
fn strip_item_id(stored_id: &str) -> &str {
    stored_id.split_once('|').map_or(stored_id, |(call_id, _)| call_id)
}

fn parse_result(message: &Value, builder: &mut TraceBuilder) {
    // The calls that a script made. Pi omits arguments and calls that exceed its size limits.
    let nested_calls = &message["nestedCalls"];
    builder.trace.unread_call_count += usize::from(nested_calls["complete"] == false);
    let call_id = strip_item_id(as_str(&message["toolCallId"]));
    for (call_number, call) in (1..).zip(as_list(&nested_calls["calls"])) {
        let call_id = format!("{call_id}.{call_number}");
        builder.add_call(&call_id, as_str(&call["name"]), &call["arguments"]);
        if call["status"] != "unfinished" {
            add_result(&call_id, extract_text(&call["error"]), call["status"] != "ok", builder);
        }
    }
    add_result(call_id, extract_text(&message["content"]), message["isError"] == true, builder);
}

fn add_result(call_id: &str, output: String, is_error: bool, builder: &mut TraceBuilder) {
    // Without an error, the last line is the command's own output.
    let status = if is_error {
        CallStatus::from_last_line(&output, "Command exited with code")
            .unwrap_or(CallStatus::from_success(false))
    } else {
        CallStatus::from_success(true)
    };
    builder.add_result(call_id, status, output);
}
