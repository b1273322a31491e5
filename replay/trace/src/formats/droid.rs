//! Factory's Droid: session files, and the output of `droid exec --output-format stream-json`.

use alibi_schemas::MessageRole;
use serde_json::Value;

use super::FormatParser;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_list, as_str, extract_text, find_field, parse_directory, parse_timestamp};
use crate::model_api::chat::{MessageEnvelope, parse_blocks};
use crate::model_api::parse_role;

const METADATA_RECORD_TYPES: [&str; 3] = ["agent_turn_outcome", "session_end", "todo_state"];

#[derive(Default)]
pub struct DroidParser {
    cwd: Option<String>,
    is_subagent: bool,
}

impl FormatParser for DroidParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        builder.context.cwd.clone_from(&self.cwd);
        builder.context.time = parse_timestamp(&record["timestamp"]);
        builder.context.is_subagent = self.is_subagent;
        match as_str(&record["type"]) {
            "session_start" if record["id"].is_string() => {
                self.cwd = parse_directory(&record["cwd"]);
                self.is_subagent = record["callingSessionId"].is_string();
            }
            "message" if record["message"]["role"].is_string() => parse_message(record, builder),
            "compaction_state" => builder.add_compaction(),
            record_type if METADATA_RECORD_TYPES.contains(&record_type) => {}
            _ if find_field(record, &["session_id", "sessionId"]).is_string() => {
                return parse_stream_event(record, builder).is_some();
            }
            _ => return false,
        }
        true
    }
}

fn parse_message(record: &Value, builder: &mut TraceBuilder) {
    let message = &record["message"];
    for block in as_list(&message["content"]) {
        if block["type"] == "tool_result"
            && let Some(call_id) = block["tool_use_id"].as_str()
        {
            add_result(call_id, &block["content"], block["is_error"] == true, builder);
            continue;
        }
        let is_generated = as_str(&block["text"]).starts_with("<system-reminder>");
        let role = if is_generated { MessageRole::System } else { parse_role(&message["role"]) };
        let envelope = MessageEnvelope { role, record_id: &record["id"], is_status_unknown: false };
        parse_blocks(block, &envelope, builder);
    }
}

/// Returns `None` if `event` has another format.
fn parse_stream_event(event: &Value, builder: &mut TraceBuilder) -> Option<()> {
    let call_id = find_field(event, &["toolCallId", "id"]).as_str();
    match as_str(&event["type"]) {
        "message" => builder.add_message(parse_role(&event["role"]), event["text"].as_str()?),
        "reasoning" if event["text"].is_string() => builder.turns.add_blocks(event),
        "tool_call" => {
            builder.add_call(call_id?, event["toolName"].as_str()?, &event["parameters"])
        }
        "tool_result" => {
            add_result(call_id?, event.get("value")?, event["isError"] == true, builder)
        }
        // The final text repeats the last message.
        "completion" if event["finalText"].is_string() => {}
        _ => return None,
    }
    Some(())
}

fn add_result(call_id: &str, content: &Value, is_error: bool, builder: &mut TraceBuilder) {
    let output = extract_text(content.get("stdout").unwrap_or(content));
    let status = if builder.is_command_call(call_id) {
        let parse_failure_header = || {
            let header =
                output.trim_prefix("Error: ").strip_prefix("Command failed (exit code:")?;
            CallStatus::from_exit_code_prefix(header)
        };
        CallStatus::from_exit_code_field(&content["exitCode"])
            .or_else(|| CallStatus::from_last_line(&output, "[Process exited with code"))
            .or_else(parse_failure_header)
            .unwrap_or(CallStatus { exit_code: None, success: is_error.then_some(false) })
    } else {
        // Older versions have no error flag.
        CallStatus::from_success(!is_error && !output.starts_with("Error: "))
    };
    builder.add_result(call_id, status, output);
}
