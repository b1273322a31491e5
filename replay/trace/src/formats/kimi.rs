//! The `wire.jsonl` files of Kimi Code, and of its predecessor Kimi CLI.

use alibi_schemas::{MessageRole, Timestamp};
use indexmap::IndexMap;
use serde_json::Value;

use super::FormatParser;
use crate::builder::{CallDeduplication, CallStatus, TraceBuilder};
use crate::json::{
    as_list, as_str, extract_text, find_field, parse_directory, parse_embedded_json,
    parse_timestamp,
};
use crate::model_api::parse_role;

/// The roles of the records in Kimi CLI's `context.jsonl` that are not chat messages.
const METADATA_ROLES: [&str; 3] = ["_checkpoint", "_system_prompt", "_usage"];

#[derive(Default)]
pub struct KimiCodeParser {
    cwd: Option<String>,
}

impl FormatParser for KimiCodeParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        let record_type = as_str(&record["type"]);
        let time = &record["time"];
        let is_event = (record_type.contains('.') || record_type == "forked")
            && (time.is_number() || time.is_string());
        if !is_event && !record_type.starts_with("context.append_") {
            return record_type == "metadata" && record["protocol_version"].is_string();
        }
        if matches!(record_type, "profile.bind" | "config.update") {
            let environment = record.get("environmentDisclosure").unwrap_or(record);
            self.cwd = parse_directory(&environment["cwd"]).or(self.cwd.take());
        }
        builder.context.cwd.clone_from(&self.cwd);
        builder.context.time = parse_timestamp(time);
        builder.context.is_subagent = record["agentId"].as_str().is_some_and(|id| id != "main");
        builder.context.deduplication = CallDeduplication::Disabled;
        match record_type {
            "context.append_message" => parse_context_message(&record["message"], builder),
            "context.append_loop_event" => parse_loop_event(&record["event"], builder),
            "context.apply_compaction" => builder.add_compaction(),
            "usage.record" => builder.turns.add_usage(&record["usage"]),
            "task.terminated" => {
                let task = &record["info"];
                if let Some(status) = CallStatus::from_exit_code_field(&task["exitCode"])
                    && let Some(call_id) = builder.find_session_call_id(as_str(&task["taskId"]))
                {
                    builder.update_unknown_status(&call_id, status);
                }
            }
            _ => {}
        }
        true
    }
}

fn parse_context_message(message: &Value, builder: &mut TraceBuilder) {
    let text = extract_text(&message["content"]);
    if let Some(call_id) = message["toolCallId"].as_str() {
        // A message that was migrated from Kimi CLI has no error flag.
        return match message["isError"].as_bool() {
            Some(is_error) => add_result(call_id, text, is_error, builder),
            None => builder.add_result(call_id, CallStatus::UNKNOWN, text),
        };
    }
    let role = parse_role(&message["role"]);
    let is_generated = role == MessageRole::User
        && message["origin"]["kind"].as_str().is_some_and(|kind| kind != "user");
    builder.turns.add_blocks(&message["content"]);
    builder.add_message(if is_generated { MessageRole::System } else { role }, &text);
    for call in as_list(&message["toolCalls"]) {
        let function = call.get("function").unwrap_or(call);
        let call_id = builder.resolve_call_id(&call["id"]);
        builder.add_call(&call_id, as_str(&function["name"]), &function["arguments"]);
    }
}

fn parse_loop_event(event: &Value, builder: &mut TraceBuilder) {
    match as_str(&event["type"]) {
        "content.part" => {
            builder.turns.add_blocks(&event["part"]);
            builder.add_message(MessageRole::Assistant, &extract_text(&event["part"]))
        }
        "tool.call" => {
            let call_id = builder.resolve_call_id(&event["toolCallId"]);
            builder.add_call(&call_id, as_str(&event["name"]), &event["args"]);
        }
        "tool.result" => {
            let result = &event["result"];
            let output = extract_text(&result["output"]);
            add_result(as_str(&event["toolCallId"]), output, result["isError"] == true, builder);
        }
        event_type if event_type.starts_with("step.") => {}
        event_type => builder.count_unknown_record(&format!("{event_type} event")),
    }
}

fn add_result(call_id: &str, output: String, is_error: bool, builder: &mut TraceBuilder) {
    let is_shell_call = builder.is_command_call(call_id);
    let task_id = output.lines().find_map(|line| line.strip_prefix("task_id: "));
    let status = if is_error {
        CallStatus::from_last_line(&output, "Command failed with exit code:")
            .filter(|_| is_shell_call)
            .unwrap_or(CallStatus::from_success(false))
    } else if let Some(task_id) = task_id.filter(|_| is_shell_call) {
        builder.register_session(task_id.trim(), call_id);
        CallStatus::UNKNOWN
    } else {
        CallStatus::from_success(true)
    };
    builder.add_result(call_id, status, output);
}

/// A call whose arguments can continue in later `ToolCallPart` events.
struct PartialCall {
    id: String,
    tool: String,
    arguments: String,
    time: Option<Timestamp>,
}

#[derive(Default)]
pub struct KimiCliParser {
    /// The latest call of each agent. The key is the id of the call that started a subagent, and
    /// is empty for the main agent.
    partial_calls: IndexMap<String, PartialCall>,
}

impl FormatParser for KimiCliParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        let mut event = &record["message"];
        if !event["type"].is_string() || !event["payload"].is_object() {
            return METADATA_ROLES.contains(&as_str(&record["role"]));
        }
        let mut parent_id = "";
        while event["type"] == "SubagentEvent" {
            let id_field =
                find_field(&event["payload"], &["parent_tool_call_id", "task_tool_call_id"]);
            // The parent's call precedes the items of its subagent.
            self.flush_call(parent_id, builder);
            parent_id = id_field.as_str().unwrap_or("subagent");
            event = &event["payload"]["event"];
        }
        builder.context.time = parse_timestamp(&record["timestamp"]);
        builder.context.is_subagent = !parent_id.is_empty();
        self.parse_event(event, parent_id, builder);
        true
    }

    /// A call with incomplete arguments is not added, so it is reported as unread.
    fn flush_items(&mut self, builder: &mut TraceBuilder) {
        for (parent_id, call) in self.partial_calls.drain(..) {
            if call.is_complete() {
                call.add_to_trace(&parent_id, builder);
            }
        }
    }
}

impl KimiCliParser {
    fn parse_event(&mut self, event: &Value, parent_id: &str, builder: &mut TraceBuilder) {
        let payload = &event["payload"];
        match as_str(&event["type"]) {
            "ToolCall" => {
                self.flush_call(parent_id, builder);
                let function = &payload["function"];
                let call = PartialCall {
                    id: builder.resolve_call_id(&payload["id"]),
                    tool: as_str(&function["name"]).into(),
                    arguments: as_str(&function["arguments"]).into(),
                    time: builder.context.time,
                };
                self.partial_calls.insert(parent_id.into(), call);
            }
            "ToolCallPart" => {
                if let Some(call) = self.partial_calls.get_mut(parent_id) {
                    call.arguments += as_str(&payload["arguments_part"]);
                }
            }
            "ToolResult" => {
                let call_id = as_str(&payload["tool_call_id"]);
                if self.partial_calls.get(parent_id).is_some_and(|call| call.id == call_id) {
                    self.flush_call(parent_id, builder);
                }
                let result = &payload["return_value"];
                let texts = [extract_text(&result["output"]), extract_text(&result["message"])];
                add_result(call_id, texts.join("\n"), result["is_error"] == true, builder);
            }
            "TurnBegin" | "SteerInput" => {
                self.flush_call(parent_id, builder);
                builder.add_message(MessageRole::User, &extract_text(&payload["user_input"]));
            }
            "ContentPart" => {
                builder.turns.add_blocks(payload);
                builder.add_message(MessageRole::Assistant, &extract_text(payload));
            }
            "StatusUpdate" => builder.turns.add_usage(&payload["token_usage"]),
            "StepBegin" | "StepInterrupted" | "TurnEnd" => self.flush_call(parent_id, builder),
            "CompactionEnd" => builder.add_compaction(),
            _ => {}
        }
    }

    fn flush_call(&mut self, parent_id: &str, builder: &mut TraceBuilder) {
        if let Some(call) = self.partial_calls.swap_remove(parent_id) {
            call.add_to_trace(parent_id, builder);
        }
    }
}

impl PartialCall {
    fn is_complete(&self) -> bool {
        parse_embedded_json(&self.arguments.as_str().into()).is_object()
    }

    fn add_to_trace(self, parent_id: &str, builder: &mut TraceBuilder) {
        let record_context = std::mem::take(&mut builder.context);
        builder.context.time = self.time;
        builder.context.is_subagent = !parent_id.is_empty();
        builder.context.deduplication = CallDeduplication::Disabled;
        builder.add_call(&self.id, &self.tool, &self.arguments.into());
        builder.context = record_context;
    }
}
