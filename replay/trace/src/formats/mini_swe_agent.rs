//! mini-swe-agent trajectories. They are arrays of chat messages, so any such array is accepted.

use std::collections::VecDeque;

use alibi_schemas::MessageRole;
use regex::Regex;
use serde_json::{Value, json};

use super::FormatParser;
use crate::builder::{CallDeduplication, CallStatus, TraceBuilder};
use crate::json::{as_list, as_str, extract_text, find_field, parse_directory, parse_timestamp};
use crate::model_api::{chat, responses};
use crate::static_regex::compile_static_regex;

/// A command with this marker is executed, but the agent exits before it stores the result.
const SUBMIT_MARKER: &str = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT";

#[derive(Default)]
pub struct MiniSweAgentParser {
    cwd: Option<String>,
    /// The system prompt requests commands in fenced code blocks, as in version 1.
    uses_code_blocks: bool,
    /// The calls of the latest response that have no result. Results have the same order.
    pending_call_ids: VecDeque<String>,
}

impl FormatParser for MiniSweAgentParser {
    fn parse_record(&mut self, message: &Value, builder: &mut TraceBuilder) -> bool {
        let info = &message["info"];
        if info["mini_version"].is_string() || message["trajectory_format"].is_string() {
            self.cwd = parse_directory(&info["config"]["environment"]["cwd"]);
            return true;
        }
        let extra_fields = &message["extra"];
        let has_body =
            ["content", "tool_calls", "output"].iter().any(|key| message.get(key).is_some());
        if !has_body || !message["role"].is_string() && !extra_fields.is_object() {
            return false;
        }
        builder.context.cwd.clone_from(&self.cwd);
        builder.context.time =
            parse_timestamp(extra_fields.get("timestamp").unwrap_or(&message["timestamp"]));
        let text = extract_text(find_field(message, &["content", "output"]));
        let role = as_str(&message["role"]);
        self.uses_code_blocks |= role == "system" && get_code_block_pattern().is_match(&text);

        builder.turns.add_message_fields(message);
        builder.turns.add_blocks(find_field(message, &["content", "output"]));
        if let Some(actions) = extra_fields["actions"].as_array() {
            let texts: Vec<_> = as_list(&message["output"])
                .iter()
                .filter(|item| item["type"] == "message")
                .map(|item| responses::extract_message(item).1)
                .chain([text])
                .collect();
            self.add_response(texts.join("\n").trim(), actions, builder);
        } else if role == "assistant"
            && self.uses_code_blocks
            && as_list(&message["tool_calls"]).is_empty()
        {
            self.add_response(&text, parse_code_block_action(&text).as_slice(), builder);
        } else if !matches!(role, "assistant" | "exit" | "system")
            && let Some(call_id) = self.pending_call_ids.pop_front()
        {
            let status = parse_status(&call_id, &text, extra_fields, builder);
            let output = extra_fields["raw_output"].as_str().map_or(text, Into::into);
            builder.add_result(&call_id, status, output);
        } else {
            chat::parse_message(message, &Value::Null, builder);
        }
        builder.turns.add_usage(&extra_fields.get("response").unwrap_or(message)["usage"]);
        true
    }
}

impl MiniSweAgentParser {
    fn add_response(&mut self, text: &str, actions: &[Value], builder: &mut TraceBuilder) {
        builder.add_message(MessageRole::Assistant, text);
        builder.context.deduplication = CallDeduplication::Disabled;
        self.pending_call_ids.clear();
        for action in actions {
            let call_id = builder.resolve_call_id(&action["tool_call_id"]);
            builder.add_call(&call_id, "bash", action);
            self.pending_call_ids.push_back(call_id);
        }
    }
}

fn get_code_block_pattern() -> &'static Regex {
    compile_static_regex!(r"(?s)```(?:bash|mswea_bash_command)\s*\n(.*?)\n```")
}

/// The agent executes a command only if `text` has exactly one code block.
fn parse_code_block_action(text: &str) -> Option<Value> {
    let mut code_blocks = get_code_block_pattern().captures_iter(text);
    let code_block = code_blocks.next()?;
    code_blocks.next().is_none().then(|| json!({"command": code_block[1].trim()}))
}

fn parse_status(
    call_id: &str,
    text: &str,
    extra_fields: &Value,
    builder: &TraceBuilder,
) -> CallStatus {
    let command = builder.find_call(call_id).and_then(|call| call.command.as_deref());
    let is_skipped = extra_fields["exception_info"] == "action was not executed"
        || text.starts_with("Command not executed");
    if is_skipped && !command.is_some_and(|command| command.contains(SUBMIT_MARKER)) {
        return CallStatus::from_success(false);
    }
    CallStatus::from_exit_code_field(&extra_fields["returncode"])
        .or_else(|| chat::parse_return_code(text))
        .unwrap_or(CallStatus::UNKNOWN)
}
