//! Claude Code session files, and its `stream-json` output, which differs only in the envelope.
//!
//! Records are deduplicated: a subagent's records can be both in its own file and nested in its
//! parent's file, and a resumed session repeats the earlier session.

use alibi_schemas::MessageRole;
use serde_json::Value;

use super::FormatParser;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{
    as_list, as_str, extract_text, find_field, find_tag_content, parse_directory, parse_timestamp,
};
use crate::model_api::chat::{MessageEnvelope, parse_blocks};

/// Record types that contain no message, or only a duplicate of one.
const METADATA_RECORD_TYPES: [&str; 26] = [
    "agent-name",
    "ai-title",
    "api-request",
    "api-request-blob",
    "api-request-route",
    "api-request-shape",
    "atis-latch",
    "attachment",
    "call-started",
    "cost-state",
    "custom-title",
    "file-history-snapshot",
    "last-prompt",
    "mode",
    "permission-mode",
    "pr-link",
    "progress",
    "queue-operation",
    "session-owner",
    "rate_limit_event",
    "result",
    "stream_event",
    "summary",
    "system",
    "tools-used",
    "worktree-state",
];

#[derive(Default)]
pub struct ClaudeParser {
    has_recognised_record: bool,
    /// The working directory from the `init` record, the only record of a stream that has one.
    initial_cwd: Option<String>,
}

impl FormatParser for ClaudeParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        let is_nested = record["data"]["type"] == "agent_progress";
        let payload = if is_nested { &record["data"]["message"] } else { record };
        let record_type = as_str(&payload["type"]);
        let content = &payload["message"]["content"];
        let is_message = matches!(record_type, "user" | "assistant")
            && (content.is_string() || content.is_array());
        let has_id =
            find_field(record, &["sessionId", "session_id", "messageId", "leafUuid"]).is_string();
        let is_metadata = METADATA_RECORD_TYPES.contains(&record_type)
            && (has_id || self.has_recognised_record || payload["subtype"] == "compact_boundary");
        if !is_message && !is_metadata {
            return false;
        }
        self.has_recognised_record = true;
        let cwd = parse_directory(&record["cwd"]);
        if record["subtype"] == "init" {
            self.initial_cwd.clone_from(&cwd);
        }
        builder.context.cwd = cwd.or_else(|| self.initial_cwd.clone());
        builder.context.time = parse_timestamp(&payload["timestamp"]);
        builder.context.is_subagent =
            is_nested || record["isSidechain"] == true || record["parent_tool_use_id"].is_string();
        // These records log requests, including those that are not part of the conversation.
        builder.context.has_only_copies = record_type.starts_with("api-request");
        if is_message {
            parse_message(payload, builder);
        } else {
            parse_metadata(payload, builder);
        }
        true
    }
}

fn parse_message(record: &Value, builder: &mut TraceBuilder) {
    let content = &record["message"]["content"];
    let role = match as_str(&record["type"]) {
        "assistant" if record["message"]["model"] == "<synthetic>" => MessageRole::System,
        "assistant" => MessageRole::Assistant,
        _ if parse_task_notification(content, builder) => MessageRole::System,
        _ if record["isMeta"] == true || record["isCompactSummary"] == true => MessageRole::System,
        _ => MessageRole::User,
    };
    let result_details = find_field(record, &["toolUseResult", "tool_use_result"]);
    let task_id = result_details["backgroundTaskId"].as_str();
    let is_status_unknown = result_details["interrupted"] == true
        || task_id.is_some()
        // A non-zero exit code that the tool does not treat as an error, such as grep's 1.
        || result_details["returnCodeInterpretation"].is_string();
    let envelope = MessageEnvelope { role, record_id: &record["uuid"], is_status_unknown };
    // Each content block of a response is a record of its own, with the same message id.
    builder.turns.select_turn(&record["message"]["id"]);
    parse_blocks(content, &envelope, builder);
    builder.turns.add_usage(&record["message"]["usage"]);
    if let Some(task_id) = task_id
        && let Some(call_id) =
            as_list(content).iter().find_map(|block| block["tool_use_id"].as_str())
    {
        builder.register_session(task_id, call_id);
    }
}

fn parse_metadata(record: &Value, builder: &mut TraceBuilder) {
    match as_str(&record["subtype"]) {
        "compact_boundary" if record["uuid"].is_null() || builder.mark_seen(&record["uuid"]) => {
            builder.add_compaction();
        }
        "task_notification" => {
            record_task_exit(as_str(&record["task_id"]), as_str(&record["summary"]), builder);
        }
        _ => {
            let content = record["attachment"].get("prompt").unwrap_or(&record["content"]);
            parse_task_notification(content, builder);
        }
    }
}

/// Returns `true` if `content` is the notification that a background task has exited.
fn parse_task_notification(content: &Value, builder: &mut TraceBuilder) -> bool {
    let text = extract_text(content);
    let Some(body) = text.strip_prefix("<task-notification>") else { return false };
    let task_id = find_tag_content(body, "task-id").unwrap_or_default();
    let summary = find_tag_content(body, "summary").unwrap_or_default();
    record_task_exit(task_id, summary, builder);
    true
}

fn record_task_exit(task_id: &str, summary: &str, builder: &mut TraceBuilder) {
    // `summary` starts with a quoted description from the model, which can contain any text.
    if let Some(suffix) = summary.rsplit('"').next()
        && let Some((_, exit_code_text)) = suffix.split_once("exit code")
        && let Some(status) = CallStatus::from_exit_code_prefix(exit_code_text)
        && let Some(call_id) = builder.find_session_call_id(task_id)
    {
        builder.update_unknown_status(&call_id, status);
    }
}
