//! Qwen Code session files: Gemini API contents in an envelope like Claude Code's. Its `stream-json`
//! output has Claude Code's format.

use alibi_schemas::MessageRole;
use serde_json::Value;

use super::FormatParser;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_str, extract_text, parse_directory, parse_timestamp};
use crate::model_api::gemini::parse_content;

pub struct QwenParser;

impl FormatParser for QwenParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        let message = &record["message"];
        let has_parts = message["parts"].is_array();
        if !record["sessionId"].is_string() || !has_parts && record["systemPayload"].is_null() {
            return false;
        }
        builder.context.cwd = parse_directory(&record["cwd"]);
        builder.context.time = parse_timestamp(&record["timestamp"]);
        builder.context.is_subagent = record["isSidechain"] == true;
        let subtype = as_str(&record["subtype"]);
        // A branch of a session starts with copies of its records.
        if record["uuid"].is_string() && !builder.mark_seen((&record["uuid"], message)) {
            return true;
        }
        match as_str(&record["type"]) {
            // Telemetry, and snapshots of the history.
            "system" => {
                builder.context.has_only_copies = true;
                if subtype == "chat_compression" {
                    builder.add_compaction();
                }
            }
            "user" if matches!(subtype, "notification" | "cron" | "agent_message") => {
                builder.add_message(MessageRole::System, &extract_text(&message["parts"]));
            }
            _ if has_parts => {
                parse_cancellation(&record["toolCallResult"], builder);
                parse_content(message, builder);
                builder.turns.add_usage(&record["usageMetadata"]);
            }
            _ => return false,
        }
        true
    }
}

/// The function response of a cancelled call does not always indicate an error.
fn parse_cancellation(result: &Value, builder: &mut TraceBuilder) {
    if result["status"] == "cancelled"
        && let Some(call_id) = result["callId"].as_str()
    {
        let output = extract_text(&result["resultDisplay"]);
        builder.add_result(call_id, CallStatus::from_success(false), output);
    }
}
