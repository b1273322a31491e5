//! The Agent Trajectory Interchange Format, version 1.

use alibi_schemas::MessageRole;
use serde_json::Value;

use super::FormatParser;
use super::openhands::add_openhands_call;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_list, as_str, extract_text, parse_timestamp};
use crate::model_api::parse_role;

/// Substrings that indicate a tool call embedded in message text, in an agent-specific syntax.
const INLINE_CALL_MARKERS: [&str; 3] = ["<function=", "\"keystrokes\"", "<keystrokes"];

pub struct AtifParser;

impl FormatParser for AtifParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        if as_str(&record["schema_version"]).starts_with("ATIF") {
            // Top-level steps are separate records, so any steps in this record are a subagent's.
            builder.context.is_subagent = true;
            parse_trajectory(record, builder);
        } else if record["step_id"].is_number() && record["source"].is_string() {
            parse_step(record, builder);
        } else {
            return false;
        }
        true
    }
}

fn parse_trajectory(trajectory: &Value, builder: &mut TraceBuilder) {
    for step in as_list(&trajectory["steps"]) {
        parse_step(step, builder);
    }
    for subagent_trajectory in as_list(&trajectory["subagent_trajectories"]) {
        parse_trajectory(subagent_trajectory, builder);
    }
}

fn parse_step(step: &Value, builder: &mut TraceBuilder) {
    // A copied step was executed in an earlier trajectory.
    if step["is_copied_context"] == true {
        builder.context.has_only_copies = true;
        return;
    }
    builder.context.time = parse_timestamp(&step["timestamp"]);
    if step["extra"]["context_management"]["type"] == "compaction" {
        builder.add_compaction();
    }
    let role = parse_role(&step["source"]);
    let text = extract_text(&step["message"]);
    builder.turns.close_turn();
    builder.turns.add_message_fields(step);
    builder.add_message(role, &text);

    let mut call_ids = Vec::new();
    for call in as_list(&step["tool_calls"]) {
        let call_id = builder.resolve_call_id(&call["tool_call_id"]);
        add_openhands_call(&call_id, as_str(&call["function_name"]), &call["arguments"], builder);
        call_ids.push(call_id);
    }
    builder.turns.add_usage(&step["metrics"]);
    let has_inline_call = INLINE_CALL_MARKERS.iter().any(|marker| text.contains(marker));
    if role == MessageRole::Assistant && call_ids.is_empty() && has_inline_call {
        builder.count_unknown_record("call written in a message's text");
    }
    let default_call_id = match &call_ids[..] {
        [call_id] => Some(call_id.as_str()),
        _ => None,
    };
    for result in as_list(&step["observation"]["results"]) {
        let output = extract_text(&result["content"]);
        match result["source_call_id"].as_str().or(default_call_id) {
            Some(call_id) => {
                let status = CallStatus::from_exit_code_field(&result["extra"]["exit_code"]);
                builder.add_result(call_id, status.unwrap_or(CallStatus::UNKNOWN), output);
            }
            None => builder.add_message(MessageRole::System, &output),
        }
    }
}
