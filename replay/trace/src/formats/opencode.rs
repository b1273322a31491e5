//! OpenCode. Its export, server events, `run --format json` output and databases all contain the
//! same sessions, messages and parts, in different envelopes.

use std::collections::{HashMap, HashSet};

use alibi_schemas::{MessageRole, Timestamp};
use serde_json::Value;

use super::FormatParser;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_list, as_str, extract_text, find_field, parse_directory, parse_timestamp};
use crate::model_api::parse_role;

const IGNORED_PART_TYPES: [&str; 6] = ["agent", "file", "patch", "retry", "snapshot", "subtask"];
const IGNORED_EVENT_PREFIXES: [&str; 8] = [
    "file.",
    "lsp.",
    "message.part.delta",
    "message.part.removed",
    "message.removed",
    "server.",
    "session.",
    "todo.",
];

#[derive(Default)]
pub struct OpenCodeParser {
    messages_by_id: HashMap<String, MessageInfo>,
    sessions_by_id: HashMap<String, SessionInfo>,
    /// A migrated database also retains the version 1 parts of these messages, which are skipped.
    v2_message_ids: HashSet<String>,
}

struct SessionInfo {
    cwd: Option<String>,
    is_subagent: bool,
}

struct MessageInfo {
    role: MessageRole,
    time: Option<Timestamp>,
    cwd: Option<String>,
    is_subagent: bool,
}

impl FormatParser for OpenCodeParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        let record_type = as_str(&record["type"]);
        let properties = record.get("properties").unwrap_or(record);
        let info = &properties["info"];
        let part = properties.get("part").unwrap_or(record);
        if info["role"].is_string() && info["sessionID"].is_string() {
            self.store_message_info(info);
            for part in as_list(&record["parts"]) {
                self.parse_part(part, &info["id"], false, builder);
            }
        } else if record_type.starts_with("session.") && info.is_object()
            || info["projectID"].is_string()
        {
            let session = SessionInfo {
                cwd: parse_directory(&info["directory"]),
                is_subagent: info["parentID"].is_string(),
            };
            self.sessions_by_id.insert(as_str(&info["id"]).into(), session);
        } else if as_str(&record["id"]).starts_with("msg_")
            && !record_type.is_empty()
            && record["time"].is_object()
        {
            self.parse_v2_message(record, builder);
        } else if part["messageID"].is_string() && part["type"].is_string() {
            self.parse_part(part, &part["messageID"], !properties["delta"].is_null(), builder);
        } else if record_type == "error" && record["sessionID"].is_string() {
            builder.add_message(MessageRole::System, as_str(&record["error"]["data"]["message"]));
        } else {
            return record["properties"].is_object()
                && IGNORED_EVENT_PREFIXES.iter().any(|prefix| record_type.starts_with(prefix));
        }
        true
    }
}

impl OpenCodeParser {
    fn store_message_info(&mut self, info: &Value) {
        let session = self.sessions_by_id.get(as_str(&info["sessionID"]));
        let is_summary = info["summary"] == true;
        let message = MessageInfo {
            role: if is_summary { MessageRole::System } else { parse_role(&info["role"]) },
            time: parse_timestamp(&info["time"]["created"]),
            cwd: parse_directory(&info["path"]["cwd"]),
            is_subagent: session.is_some_and(|session| session.is_subagent),
        };
        self.messages_by_id.insert(as_str(&info["id"]).into(), message);
    }

    /// Parses a message of OpenCode 2, which embeds its parts.
    fn parse_v2_message(&mut self, message: &Value, builder: &mut TraceBuilder) {
        let message_id = &message["id"];
        self.v2_message_ids.insert(as_str(message_id).into());
        if let Some(session) = self.sessions_by_id.get(as_str(&message["sessionID"])) {
            builder.context.cwd = session.cwd.clone();
            builder.context.is_subagent = session.is_subagent;
        }
        builder.context.time = parse_timestamp(&message["time"]["created"]);
        match as_str(&message["type"]) {
            "user" | "synthetic" | "system" | "skill" => {
                let role = parse_role(&message["type"]);
                builder.add_unique_message(message_id, role, as_str(&message["text"]));
            }
            "assistant" => parse_v2_assistant_parts(message, builder),
            // A shell command that the user entered.
            "shell" => {
                let call_id = as_str(message_id);
                builder.add_call(call_id, "shell", &message["command"]);
                let status = CallStatus::from_exit_code_field(&message["exit"]);
                let output = extract_text(&message["output"]["output"]);
                builder.add_result(call_id, status.unwrap_or(CallStatus::UNKNOWN), output);
            }
            "compaction" if message["status"] != "failed" && builder.mark_seen(message_id) => {
                builder.add_compaction();
            }
            "compaction" | "idle" => {}
            message_type if message_type.ends_with("-switched") => {}
            message_type => builder.count_unknown_record(&format!("{message_type} message")),
        }
    }

    fn parse_part(
        &self,
        part: &Value,
        message_id: &Value,
        is_delta: bool,
        builder: &mut TraceBuilder,
    ) {
        if self.v2_message_ids.contains(as_str(message_id)) {
            return;
        }
        let message = self.messages_by_id.get(as_str(message_id));
        let time_range = part["state"].get("time").unwrap_or(&part["time"]);
        builder.context.time =
            parse_timestamp(&time_range["start"]).or(message.and_then(|message| message.time));
        builder.context.cwd = message.and_then(|message| message.cwd.clone());
        builder.context.is_subagent = message.is_some_and(|message| message.is_subagent);
        match as_str(&part["type"]) {
            "text" => {
                // Only assistant text has a time range, and its `end` is null during streaming.
                let has_time_range = time_range.is_object();
                let role = match message {
                    _ if part["synthetic"] == true => MessageRole::System,
                    Some(message) => message.role,
                    None if has_time_range => MessageRole::Assistant,
                    None => MessageRole::User,
                };
                let is_streaming =
                    role != MessageRole::User && has_time_range && time_range["end"].is_null();
                if !is_delta && !is_streaming {
                    builder.add_unique_message(&part["id"], role, as_str(&part["text"]));
                }
            }
            "tool" => parse_tool_part(part, builder),
            "reasoning" => {
                let is_streaming = time_range.is_object() && time_range["end"].is_null();
                if !is_delta && !is_streaming && builder.mark_seen((&part["id"], &part["text"])) {
                    builder.turns.add_blocks(part);
                }
            }
            "step-start" => builder.turns.select_turn(&part["id"]),
            "step-finish" => {
                if builder.mark_seen((&part["id"], &part["tokens"])) {
                    builder.turns.add_usage(&part["tokens"]);
                }
            }
            "compaction" => {
                if builder.mark_seen(&part["id"]) {
                    builder.add_compaction();
                }
            }
            part_type if IGNORED_PART_TYPES.contains(&part_type) => {}
            part_type => builder.count_unknown_record(&format!("{part_type} part")),
        }
    }
}

fn parse_v2_assistant_parts(message: &Value, builder: &mut TraceBuilder) {
    let message_time = parse_timestamp(&message["time"]["created"]);
    let is_complete = !find_field(&message["time"], &["streamed", "completed"]).is_null();
    builder.turns.select_turn(&message["id"]);
    builder.turns.add_usage(&message["tokens"]);
    for part in as_list(&message["content"]) {
        builder.context.time = parse_timestamp(&part["time"]["created"]).or(message_time);
        match as_str(&part["type"]) {
            "text" if is_complete => {
                let text = as_str(&part["text"]);
                builder.add_unique_message(&message["id"], MessageRole::Assistant, text);
            }
            "reasoning" if is_complete => builder.turns.add_blocks(part),
            "text" | "reasoning" => {}
            "tool" => parse_tool_part(part, builder),
            part_type => builder.count_unknown_record(&format!("{part_type} part")),
        }
    }
}

fn parse_tool_part(part: &Value, builder: &mut TraceBuilder) {
    let state = &part["state"];
    let state_name = as_str(&state["status"]);
    // In these states the tool input is incomplete.
    if matches!(state_name, "pending" | "streaming") {
        return;
    }
    let call_id = builder.resolve_call_id(find_field(part, &["callID", "id"]));
    builder.add_call(&call_id, as_str(find_field(part, &["tool", "name"])), &state["input"]);
    let status = match (state_name, CallStatus::from_exit_code_field(&state["metadata"]["exit"])) {
        ("running", _) => return,
        (_, Some(status)) => status,
        // A completed command without an exit code was killed or timed out.
        ("completed", None) if builder.is_command_call(&call_id) => CallStatus::UNKNOWN,
        _ => CallStatus::from_success(state_name == "completed"),
    };
    builder.context.time =
        parse_timestamp(state["time"].get("end").unwrap_or(&part["time"]["completed"]));
    let output = find_field(state, &["output", "content", "error"]);
    builder.add_result(&call_id, status, extract_text(output.get("message").unwrap_or(output)));
}
