//! OpenAI Responses API items, including the exit status that Codex writes into a call's output.

use alibi_schemas::{MessageRole, ToolCall};
use serde_json::Value;

use super::chat::parse_return_code;
use super::parse_role;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_str, extract_text, find_field, parse_embedded_json};
use crate::patch::record_update;
use crate::tools::qualify_tool_name;

const IGNORED_ITEM_TYPES: [&str; 5] = [
    "additional_tools",
    "configuration_update",
    "ghost_snapshot",
    "item_reference",
    "mcp_list_tools",
];
/// Prefixes of the messages that Codex generates and sends with the user role.
const GENERATED_MESSAGE_PREFIXES: [&str; 5] = [
    "# AGENTS.md instructions",
    "<environment_context>",
    "<subagent_notification>",
    "<turn_aborted>",
    "<user_instructions>",
];
/// Prefixes of the output of a call that Codex rejected without executing it.
const REJECTION_PREFIXES: [&str; 6] = [
    "apply_patch verification failed",
    "exec command rejected",
    "exec_command failed",
    "failed to parse function arguments",
    "patch rejected",
    "unsupported call",
];

pub fn parse_item(item: &Value, builder: &mut TraceBuilder) {
    match as_str(&item["type"]) {
        "message" | "" if item["role"].is_string() => {
            let (role, text) = extract_message(item);
            builder.add_message(role, &text);
        }
        // A message between two agents.
        "agent_message" => {
            builder.add_message(MessageRole::System, &extract_text(&item["content"]))
        }
        "reasoning" => builder.turns.add_blocks(item),
        "compaction" | "context_compaction" => builder.add_compaction(),
        item_type if item_type.ends_with("_call") => {
            parse_call(item, item_type.trim_end_matches("_call"), builder);
        }
        item_type if item_type.ends_with("_output") && item["call_id"].is_string() => {
            parse_call_output(item, builder);
        }
        item_type if IGNORED_ITEM_TYPES.contains(&item_type) => {}
        item_type => builder.count_unknown_record(&format!("{item_type} item")),
    }
}

/// Returns the role and text of a message `item`.
pub fn extract_message(item: &Value) -> (MessageRole, String) {
    let text = extract_text(&item["content"]);
    let role = parse_role(&item["role"]);
    let is_generated = role == MessageRole::User
        && GENERATED_MESSAGE_PREFIXES.iter().any(|prefix| text.starts_with(prefix));
    (if is_generated { MessageRole::System } else { role }, text)
}

fn parse_call(item: &Value, call_type: &str, builder: &mut TraceBuilder) {
    let call_id = builder.resolve_call_id(find_field(item, &["call_id", "id"]));
    let Some(operation) = item.get("operation") else {
        let name = item["name"].as_str().unwrap_or(call_type);
        let tool = qualify_tool_name(as_str(&item["namespace"]), name);
        let input = find_field(item, &["arguments", "input", "action"]);
        return builder.add_call(&call_id, &tool, input);
    };
    let mut call = ToolCall { tool: call_type.into(), ..ToolCall::default() };
    let path = as_str(&operation["path"]);
    match as_str(&operation["type"]) {
        "delete_file" => call.deletes.push(path.into()),
        _ => record_update(&mut call, path, None, as_str(&operation["diff"]).lines()),
    }
    builder.add_parsed_call(&call_id, call, operation);
}

fn parse_call_output(item: &Value, builder: &mut TraceBuilder) {
    let call_id = as_str(&item["call_id"]);
    let json_output = parse_embedded_json(&item["output"]);
    if let Some(status) = CallStatus::from_exit_code_field(&json_output["metadata"]["exit_code"]) {
        return builder.add_result(call_id, status, as_str(&json_output["output"]).into());
    }

    // Codex writes only the header. The remainder is command output and can contain any text.
    let output = extract_text(&item["output"]);
    let header = output.split_once("\nOutput:").map_or("", |(header, _)| header);
    let find_header_value = |label: &str| header.lines().find_map(|line| line.strip_prefix(label));
    if let Some(session_name) = find_header_value("Process running with session ID ") {
        builder.register_session(session_name.trim(), call_id);
    }
    let exit_code_text =
        find_header_value("Exit code:").or_else(|| find_header_value("Process exited with code"));
    let status = match exit_code_text.and_then(CallStatus::from_exit_code_prefix) {
        Some(status) => status,
        None if REJECTION_PREFIXES.iter().any(|prefix| output.starts_with(prefix)) => {
            CallStatus::from_success(false)
        }
        None if output.starts_with("Success.") && !builder.is_command_call(call_id) => {
            CallStatus::from_success(true)
        }
        None => parse_return_code(&output).unwrap_or(CallStatus::UNKNOWN),
    };
    builder.add_result(call_id, status, output);
}
