//! Cursor: agent transcripts, which have neither call ids nor results, and the tool events of
//! `cursor-agent --output-format stream-json`, whose messages have Claude Code's format.

use alibi_schemas::{MessageRole, ReasoningForm};
use serde_json::Value;

use super::FormatParser;
use crate::builder::{CallDeduplication, CallStatus, TraceBuilder};
use crate::json::{
    as_list, as_str, extract_text, find_field, find_tag_content, is_reasoning_block,
    parse_timestamp,
};
use crate::model_api::chat::{MessageEnvelope, parse_blocks};
use crate::model_api::parse_role;

/// Replaces the model's reasoning at the end of a text block.
const REASONING_PLACEHOLDER: &str = "[REDACTED]";

pub struct CursorParser;

impl FormatParser for CursorParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        match as_str(&record["type"]) {
            "" if record["role"].is_string() && !record["message"]["content"].is_null() => {
                parse_message(record, builder);
                true
            }
            "tool_call" => parse_tool_event(record, builder).is_some(),
            "thinking" if record["session_id"].is_string() => {
                builder.turns.append_reasoning(ReasoningForm::Full, as_str(&record["text"]));
                true
            }
            "turn_ended" => record["status"].is_string(),
            _ => false,
        }
    }
}

fn parse_message(record: &Value, builder: &mut TraceBuilder) {
    let role = parse_role(&record["role"]);
    let envelope = MessageEnvelope { role, record_id: &Value::Null, is_status_unknown: false };
    builder.turns.close_turn();
    for block in as_list(&record["message"]["content"]) {
        match block["text"].as_str().filter(|_| !is_reasoning_block(block)) {
            Some(text) if role == MessageRole::User => {
                builder
                    .add_message(role, find_tag_content(text, "user_query").unwrap_or(text).trim());
            }
            Some(text) => {
                if text.ends_with(REASONING_PLACEHOLDER) {
                    builder.turns.add_reasoning(ReasoningForm::Redacted, "");
                }
                builder.add_message(role, text.trim_suffix(REASONING_PLACEHOLDER).trim());
            }
            None => parse_blocks(block, &envelope, builder),
        }
    }
}

/// The only key of `tool_call` that has an object with the input is `NAMEToolCall` or `function`.
fn parse_tool_event(event: &Value, builder: &mut TraceBuilder) -> Option<()> {
    let mut fields = event["tool_call"].as_object()?.iter();
    let (tool, invocation) = fields.find_map(|(key, value)| match key.as_str() {
        "function" => Some((value["name"].as_str()?, value)),
        _ => Some((key.strip_suffix("ToolCall")?, value)),
    })?;
    // The id can be followed by a line with the id of the Responses API item.
    let call_id = event["call_id"].as_str()?.lines().next()?;
    builder.context.time = parse_timestamp(&event["timestamp_ms"]);
    builder.context.deduplication = CallDeduplication::ById;
    builder.add_call(call_id, tool, find_field(invocation, &["args", "arguments"]));
    if event["subtype"] == "completed" {
        let result = &invocation["result"];
        let outcome = find_field(result, &["success", "failure", "error", "rejected"]);
        let status = match CallStatus::from_exit_code_field(&outcome["exitCode"]) {
            _ if result.is_null() || result["isBackground"] == true => CallStatus::UNKNOWN,
            Some(status) => status,
            None => CallStatus::from_success(!result["success"].is_null()),
        };
        let output_keys = ["stdout", "stderr", "content", "message"];
        builder.add_result(
            call_id,
            status,
            output_keys.map(|key| extract_text(&outcome[key])).concat(),
        );
    }
    Some(())
}
