//! GitHub Copilot CLI: `events.jsonl`, and the output of `--output-format json`.

use std::collections::HashSet;

use alibi_schemas::MessageRole;
use serde_json::Value;

use super::FormatParser;
use crate::builder::{CallStatus, TraceBuilder};
use crate::json::{as_list, as_str, extract_text, find_field, parse_directory, parse_timestamp};
use crate::static_regex::compile_static_regex;

/// An event type is `NAMESPACE.NAME`.
const NAMESPACES: [&str; 9] =
    ["abort", "assistant", "instruction", "session", "skill", "subagent", "system", "tool", "user"];
/// Namespaces whose events only copy the calls of other events.
const COPY_NAMESPACES: [&str; 3] = ["hook", "model", "permission"];

#[derive(Default)]
pub struct CopilotParser {
    cwd: Option<String>,
    /// The calls that the model requested, and that have no `tool.execution_start` event yet.
    requested_call_ids: HashSet<String>,
}

impl FormatParser for CopilotParser {
    fn parse_record(&mut self, record: &Value, builder: &mut TraceBuilder) -> bool {
        let event_type = as_str(&record["type"]);
        let namespace = event_type.split('.').next().unwrap_or_default();
        let data = &record["data"];
        let has_only_copies = COPY_NAMESPACES.contains(&namespace);
        let is_event_type = event_type.contains('.') || event_type == "abort";
        if !(is_event_type
            && data.is_object()
            && (has_only_copies || NAMESPACES.contains(&namespace)))
        {
            return false;
        }
        if namespace == "session" {
            let context = data.get("context").unwrap_or(data);
            self.cwd = parse_directory(&context["cwd"]).or(self.cwd.take());
        }
        builder.context.cwd.clone_from(&self.cwd);
        builder.context.time = parse_timestamp(&record["timestamp"]);
        builder.context.has_only_copies = has_only_copies;
        builder.context.is_subagent =
            record["agentId"].is_string() || data["parentToolCallId"].is_string();
        self.parse_event(event_type, data, builder);
        true
    }
}

impl CopilotParser {
    fn parse_event(&mut self, event_type: &str, data: &Value, builder: &mut TraceBuilder) {
        let text = as_str(&data["content"]);
        match event_type {
            "user.message" => builder.add_message(MessageRole::User, text),
            "assistant.message" => {
                builder.turns.select_turn(&data["messageId"]);
                builder.turns.add_message_fields(data);
                builder.add_message(MessageRole::Assistant, text);
                for request in as_list(&data["toolRequests"]) {
                    let call_id = builder.resolve_call_id(&request["toolCallId"]);
                    builder.add_call(&call_id, as_str(&request["name"]), &request["arguments"]);
                    self.requested_call_ids.insert(call_id);
                }
                builder.turns.add_usage(data);
            }
            "tool.execution_start" | "tool.user_requested" => {
                let call_id = builder.resolve_call_id(&data["toolCallId"]);
                if !self.requested_call_ids.remove(&call_id) {
                    builder.add_call(&call_id, as_str(&data["toolName"]), &data["arguments"]);
                }
            }
            "tool.execution_complete" => parse_result(data, builder),
            // In autopilot mode the final message is the input of the `task_complete` tool, not
            // text from the model.
            "session.task_complete" | "session.error" => {
                let message = as_str(find_field(data, &["summary", "message"]));
                builder.add_message(MessageRole::System, message);
            }
            "session.compaction_complete" if data["success"] != false => builder.add_compaction(),
            "system.notification" => {
                let notification = &data["kind"];
                if let Some(status) = CallStatus::from_exit_code_field(&notification["exitCode"])
                    && let Some(call_id) =
                        builder.find_session_call_id(as_str(&notification["shellId"]))
                {
                    builder.update_unknown_status(&call_id, status);
                }
            }
            _ => {}
        }
    }
}

fn parse_result(data: &Value, builder: &mut TraceBuilder) {
    let call_id = as_str(&data["toolCallId"]);
    let result = data["result"].get("content").unwrap_or(&data["result"]);
    let output = extract_text(result) + as_str(&data["error"]["message"]);
    let is_shell_call = builder
        .find_call(call_id)
        .is_some_and(|call| call.command.is_some() || call.continues.is_some());
    let status = match data["success"].as_bool() {
        // The shell tool reports success for any exit code.
        Some(true) if is_shell_call => parse_trailer(call_id, &output, builder),
        success => CallStatus { exit_code: None, success },
    };
    builder.add_result(call_id, status, output);
}

/// Parses the last line of `output`, which has the exit code, or the id of a running shell.
fn parse_trailer(call_id: &str, output: &str, builder: &mut TraceBuilder) -> CallStatus {
    let last_line = output.trim_end().lines().next_back().unwrap_or_default();
    if let Some(captures) =
        compile_static_regex!(r"<[^<]*exit code (-?[0-9]+)>$").captures(last_line)
    {
        return CallStatus::from_exit_code_prefix(&captures[1]).unwrap_or(CallStatus::UNKNOWN);
    }
    let shell_id_pattern = compile_static_regex!(r"^<.*?(?:shellId|sessionId): ([0-9A-Za-z_-]+)");
    if let Some(captures) = shell_id_pattern.captures(last_line) {
        builder.register_session(&captures[1], call_id);
    }
    CallStatus::UNKNOWN
}
