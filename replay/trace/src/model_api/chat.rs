//! Messages with a role and content blocks: Anthropic Messages, OpenAI Chat Completions, Bedrock
//! Converse and OpenTelemetry. Their block types have distinct names, so one parser handles all.

use alibi_schemas::MessageRole;
use serde_json::Value;

use super::bedrock::parse_converse_block;
use super::parse_role;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_list, as_str, extract_text, find_field};

/// Block types that contain neither user-visible text nor a tool call.
const IGNORED_BLOCK_TYPES: [&str; 11] = [
    "blob",
    "document",
    "file",
    "image",
    "image_url",
    "input_audio",
    "reasoning",
    "redacted_thinking",
    "think",
    "thinking",
    "uri",
];

/// Metadata from the record that encloses a message.
pub struct MessageEnvelope<'a> {
    pub role: MessageRole,
    /// The deduplication key. Null if the format never repeats a message.
    pub record_id: &'a Value,
    /// The message's tool results do not indicate whether their calls succeeded.
    pub is_status_unknown: bool,
}

pub fn parse_message(message: &Value, record_id: &Value, builder: &mut TraceBuilder) {
    if let Some(call_id) = message["tool_call_id"].as_str() {
        let output = extract_text(&message["content"]);
        let status = parse_return_code(&output).unwrap_or(CallStatus::UNKNOWN);
        return builder.add_result(call_id, status, output);
    }
    let role = parse_role(&message["role"]);
    let envelope = MessageEnvelope { role, record_id, is_status_unknown: false };
    builder.turns.add_message_fields(message);
    parse_blocks(find_field(message, &["content", "parts", "refusal"]), &envelope, builder);
    for call in as_list(&message["tool_calls"]) {
        let nested_function = find_field(call, &["function", "custom"]);
        let function = if nested_function.is_object() { nested_function } else { call };
        let call_id = builder.resolve_call_id(&call["id"]);
        let input = find_field(function, &["arguments", "input"]);
        builder.add_call(&call_id, as_str(&function["name"]), input);
    }
}

pub fn parse_blocks(blocks: &Value, envelope: &MessageEnvelope<'_>, builder: &mut TraceBuilder) {
    for block in as_list(blocks) {
        builder.turns.add_blocks(block);
        if parse_block(block, envelope, builder).is_none() {
            let block_type = block["type"].as_str().unwrap_or("untyped");
            builder.count_unknown_record(&format!("{block_type} block"));
        }
    }
}

/// Returns `None` if `block` has an unknown type or lacks a required field.
fn parse_block(
    block: &Value,
    envelope: &MessageEnvelope<'_>,
    builder: &mut TraceBuilder,
) -> Option<()> {
    match as_str(&block["type"]) {
        "" => match block.get("text").unwrap_or(block).as_str() {
            Some(text) => builder.add_unique_message(envelope.record_id, envelope.role, text),
            None => parse_converse_block(block, builder)?,
        },
        "text" | "input_text" | "output_text" | "refusal" => {
            let text = find_field(block, &["text", "content", "refusal"]).as_str()?;
            builder.add_unique_message(envelope.record_id, envelope.role, text);
        }
        "tool_use" | "server_tool_use" | "mcp_tool_use" => {
            let call_id = builder.resolve_call_id(&block["id"]);
            builder.add_call(&call_id, block["name"].as_str()?, &block["input"]);
        }
        "tool_call" => {
            let call_id = builder.resolve_call_id(&block["id"]);
            builder.add_call(&call_id, block["name"].as_str()?, &block["arguments"]);
        }
        "tool_call_response" => {
            let output = extract_text(find_field(block, &["response", "result"]));
            builder.add_result(block["id"].as_str()?, CallStatus::UNKNOWN, output);
        }
        block_type if block_type.ends_with("tool_result") => {
            let output = extract_text(&block["content"]);
            let is_error = block["is_error"] == true;
            let status = CallStatus {
                // Without an error, the output is the command's own and can contain any text.
                exit_code: if is_error { parse_error_exit_code(&output) } else { None },
                success: (!envelope.is_status_unknown).then_some(!is_error),
            };
            builder.add_result(block["tool_use_id"].as_str()?, status, output);
        }
        "compaction" => builder.add_compaction(),
        block_type => return IGNORED_BLOCK_TYPES.contains(&block_type).then_some(()),
    }
    Some(())
}

fn parse_error_exit_code(output: &str) -> Option<i32> {
    let remainder = output.trim_start_matches("Error: ").strip_prefix("Exit code")?;
    CallStatus::from_exit_code_prefix(remainder.trim_start_matches(':'))?.exit_code
}

/// Parses the `<returncode>` tag that mini-swe-agent puts before a command's output.
pub fn parse_return_code(output: &str) -> Option<CallStatus> {
    CallStatus::from_exit_code_prefix(output.strip_prefix("<returncode>")?)
}
