//! Goose. Its database, session files and JSON export all contain the same messages.

use alibi_schemas::MessageRole;
use serde_json::Value;

use super::FormatParser;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_list, as_str, extract_text, parse_directory, parse_timestamp};
use crate::model_api::parse_role;

const IGNORED_BLOCK_TYPES: [&str; 7] = [
    "actionRequired",
    "contextLengthExceeded",
    "document",
    "error",
    "image",
    "systemNotification",
    "toolConfirmationRequest",
];

#[derive(Default)]
pub struct GooseParser {
    cwd: Option<String>,
    is_subagent: bool,
}

impl FormatParser for GooseParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        let message = record.get("message").unwrap_or(record);
        let is_message = message["created"].is_number()
            && message["role"].is_string()
            && message["content"].is_array();
        let is_header = record["working_dir"].is_string() && record["type"].is_null();
        // A database row has the fields of both a message and its session.
        if is_header {
            self.cwd = parse_directory(&record["working_dir"]);
            self.is_subagent = record["session_type"] == "sub_agent";
        }
        if is_message {
            builder.context.cwd.clone_from(&self.cwd);
            builder.context.time = parse_timestamp(&message["created"]);
            builder.context.is_subagent = self.is_subagent;
            parse_message(message, builder);
        }
        is_header || is_message
    }
}

fn parse_message(message: &Value, builder: &mut TraceBuilder) {
    let is_generated = message["metadata"]["userVisible"] == false;
    let role = if is_generated { MessageRole::System } else { parse_role(&message["role"]) };
    for block in as_list(&message["content"]) {
        match as_str(&block["type"]) {
            "text" => builder.add_message(role, as_str(&block["text"])),
            "toolRequest" | "frontendToolRequest" => {
                // A call that Goose could not parse has an error instead of a value.
                let call = &block["toolCall"]["value"];
                let call_id = builder.resolve_call_id(&block["id"]);
                let tool = call["name"].as_str().unwrap_or("invalid");
                builder.add_call(&call_id, tool, &call["arguments"]);
            }
            "reasoning" | "redactedThinking" | "thinking" => builder.turns.add_blocks(block),
            "toolResponse" => parse_result(as_str(&block["id"]), &block["toolResult"], builder),
            block_type if IGNORED_BLOCK_TYPES.contains(&block_type) => {}
            block_type => builder.count_unknown_record(&format!("{block_type} block")),
        }
    }
}

fn parse_result(call_id: &str, result: &Value, builder: &mut TraceBuilder) {
    let value = &result["value"];
    // Older versions store the output twice: once for the model and once for the user.
    let blocks = as_list(value.get("content").unwrap_or(value)).iter().filter(|block| {
        block["annotations"]["audience"]
            .as_array()
            .is_none_or(|audience| audience.iter().any(|role| role == "assistant"))
    });
    let output = blocks.map(extract_text).collect::<Vec<_>>().join("\n") + as_str(&result["error"]);
    let is_error = result["status"] == "error" || value["isError"] == true;
    let status = match CallStatus::from_exit_code_field(&value["structuredContent"]["exit_code"]) {
        _ if !builder.is_command_call(call_id) => CallStatus::from_success(!is_error),
        Some(status) => status,
        None if is_error => CallStatus::from_last_line(&output, "Command exited with code")
            .unwrap_or(CallStatus::from_success(false)),
        // Older versions report success for any exit code.
        None => CallStatus::UNKNOWN,
    };
    builder.add_result(call_id, status, output);
}
